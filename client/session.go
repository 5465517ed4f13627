package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/write/lease"
	"github.com/agentfold/agentfold/internal/write/pool"
	"github.com/agentfold/agentfold/internal/write/publisher"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/subjects"
)

// SessionOptions tunes Open and Join. The zero value is fine.
type SessionOptions struct {
	// Name starts the runtime id, which is unique whatever the name.
	Name string
	// Lease is how long after its last event a runtime with open work is declared lost. The default is 15 s.
	Lease time.Duration
	// Epoch, for Join, is the Epoch of the runtime that sent this one. Without it, Join reads the current one.
	Epoch envelope.Epoch
}

// Session is one runtime's hold on a session. It stamps ids, sequences, times and the epoch on what it publishes, and
// renews a lease while work is open. It is safe for concurrent use, and publishes as a Publisher does.
type Session struct {
	client    *Client
	id        string
	pub       *publisher.Publisher
	runtimeID string
	epoch     envelope.Epoch
	ttl       time.Duration
	nonce     string
	names     atomic.Int64 // of turns, calls, actions and subagents

	life context.Context
	end  context.CancelCauseFunc

	mu        sync.Mutex // guards these, so that sequences are given out in the order of the queue
	stamped   envelope.Event
	counts    struct{ sequence, id int64 }
	keeper    *lease.Keeper
	streaming *Agent // whose delta was the last event
	tenure    tenure

	listener listener
}

// Open starts a new epoch of a session, which need not exist. That fences the runtimes that held it before, and settles
// what they left open. It returns once the log has its request. ctx bounds only the call.
//
// Open does not cut off a turn that another runtime has claimed and still has the lease for. This runtime then stands by,
// and its epoch starts when it wins a prompt or publishes anything.
func (c *Client) Open(ctx context.Context, session string, options ...SessionOptions) (*Session, error) {
	o := lastOf(options)
	if !o.Epoch.IsZero() {
		return nil, errors.New("a session that is opened gets a new epoch; use Join to name one")
	}
	o.Epoch = envelope.EpochLabel(nonce())
	return c.start(ctx, session, o, func(s *Session) error {
		claim := lease.Renewal(s.ttl)
		claim.Type, claim.EventID, claim.Epoch = envelope.SessionClaimed, s.openingID(), s.epoch
		return s.enqueueUnsequenced(claim)
	})
}

// Join adds a runtime, such as a subagent on another machine, to a session's current epoch. It is fenced with that
// epoch. If the session has none, neither has this runtime, and its events belong to whichever epoch comes.
func (c *Client) Join(ctx context.Context, session string, options ...SessionOptions) (s *Session, err error) {
	o := lastOf(options)
	if o.Epoch.IsZero() {
		current, err := c.Epoch(ctx, session)
		if err != nil {
			return nil, err
		}
		o.Epoch = current.Epoch
	}
	return c.start(ctx, session, o, func(s *Session) error {
		s.updateTenure(func(t *tenure) { t.confirmed = true })
		return s.Publish(ctx, lease.Renewal(s.ttl))
	})
}

// lastOf reads an optional argument.
func lastOf[T any](options []T) (o T) {
	for _, o = range options {
	}
	return o
}

// start makes a runtime, and waits until the log has the first event, which enter publishes.
func (c *Client) start(ctx context.Context, session string, o SessionOptions, enter func(*Session) error) (*Session, error) {
	if err := cmp.Or(checkLease(o.Lease), subjects.CheckSession(session)); err != nil {
		return nil, err
	}
	runtime := pool.Runtime{ID: nonce(), Epoch: o.Epoch, Lease: cmp.Or(o.Lease, projection.DefaultLease)}
	if o.Name != "" {
		runtime.ID = o.Name + "-" + runtime.ID
	}
	s, err := c.newSession(session, runtime) // it subscribes first, so that no notice can fall between the two
	if err == nil {
		err = enter(s)
	}
	var seq uint64
	if err == nil {
		seq, err = s.pub.Flush(ctx)
	}
	if err != nil {
		s.end(err)
		_ = s.pub.Close(ctx)
		return nil, err
	}
	s.updateTenure(func(t *tenure) {
		if !t.standby {
			t.enteredAt = max(t.enteredAt, seq)
		}
	})
	return s, nil
}

func checkLease(ttl time.Duration) error {
	if ttl != 0 && ttl < pool.MinLease {
		return fmt.Errorf("the lease is %v; it must be at least %v", ttl, pool.MinLease)
	}
	return nil
}

// newSession returns a runtime that has published nothing, even with an error.
func (c *Client) newSession(session string, runtime pool.Runtime) (*Session, error) {
	pub := c.publishers.New(session, c.transport(session))
	s := &Session{client: c, id: session, pub: pub, runtimeID: runtime.ID, epoch: runtime.Epoch, ttl: runtime.Lease, nonce: nonce()}
	s.listener.asks, s.listener.work = map[string]chan<- InboxItem{}, map[*cancelable]struct{}{}
	s.keeper = lease.NewKeeper(s.ttl, &s.mu, s.renew)
	s.life, s.end = context.WithCancelCause(c.life)
	s.listener.life, s.listener.stop = context.WithCancelCause(s.life)
	pub.OnFailure, pub.MaxLinger = s.end, s.ttl/3 // deltas renew the lease, so they must not wait until it has run out
	stop, err := pool.Notices(c.names, session, s.hearNotice)
	if err == nil {
		context.AfterFunc(s.life, func() {
			pub.Refuse(s.Err())
			stop()
		})
	}
	return s, err
}

// ID returns the session's id.
func (s *Session) ID() string { return s.id }

// RuntimeID returns the id that this runtime's events carry.
func (s *Session) RuntimeID() string { return s.runtimeID }

// Epoch returns the epoch that this runtime's events carry.
func (s *Session) Epoch() envelope.Epoch { return s.epoch }

// Done is closed when the session is fenced, refused by the server, or closed.
func (s *Session) Done() <-chan struct{} { return s.life.Done() }

// Err returns nil until Done is closed, and then the reason, such as ErrFenced.
func (s *Session) Err() error { return context.Cause(s.life) }

// Publish stamps copies of the events and queues them, all or none. It keeps an id or a time that an event has.
func (s *Session) Publish(ctx context.Context, events ...*envelope.Event) error {
	return s.publish(ctx, nil, events...)
}

// publish calls before, if that is not nil, with the lock held and just ahead of the events.
func (s *Session) publish(ctx context.Context, before func() error, events ...*envelope.Event) error {
	prepared, err := s.pub.Prepare(ctx, events...)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if before != nil {
		if err := before(); err != nil {
			return err
		}
	}
	return s.stampAndQueue(true, prepared, events)
}

// Emit publishes one event whose payload is any value that encodes as JSON.
func (s *Session) Emit(ctx context.Context, eventType string, payload any) error {
	return (&Agent{session: s}).Emit(ctx, eventType, payload)
}

// enqueue queues an event that this package has made, and so needs no check. It needs the lock.
func (s *Session) enqueue(e *envelope.Event) error {
	return s.stampAndQueue(false, []*envelope.Event{e}, []*envelope.Event{e})
}

// enqueueUnsequenced queues an event that must open no epoch by force, and so cannot be stamped like the rest.
func (s *Session) enqueueUnsequenced(e *envelope.Event) error {
	e.RuntimeID = s.runtimeID
	return s.pub.Enqueue(1, true, func(int) *envelope.Event { return e })
}

// renew adds no plain renewal during an outage: the events that are waiting renew the lease when they arrive.
func (s *Session) renew(renewal *envelope.Event) error {
	if s.pub.Busy() && !jsonx.Value(renewal.Payload).Object().Get("idle").True() {
		return nil
	}
	return s.enqueue(renewal)
}

// stampAndQueue queues events, and shows the lease keeper whole, which are the same with their large payloads. It needs
// the lock. Events that are refused use up no sequence.
func (s *Session) stampAndQueue(check bool, events, whole []*envelope.Event) error {
	counts, now := s.counts, time.Now()
	err := s.pub.Enqueue(len(events), check, func(i int) *envelope.Event {
		if events[i] == nil {
			return nil
		}
		s.stamped = *events[i]
		if counts.sequence++; s.stamped.EventID == "" {
			counts.id++
		}
		s.stamp(&s.stamped, counts.id, counts.sequence, now)
		return &s.stamped
	})
	if s.stamped.Payload = nil; err == nil {
		s.counts, s.streaming = counts, nil
		s.keeper.Note(now, whole...)
	}
	return err
}

func (s *Session) stamp(e *envelope.Event, id, sequence int64, now time.Time) {
	if e.EventID == "" { // the fold stores ids of this form as one range
		var text [32]byte
		e.EventID = string(strconv.AppendInt(append(append(text[:0], s.nonce...), '#'), id, 10))
	}
	if e.Timestamp.IsZero() {
		e.Timestamp = time.UnixMilli(now.UnixMilli())
	}
	if s.epoch.IsZero() { // an epoch that opens later would restart the sequences under this runtime
		sequence = 0
	}
	e.RuntimeID, e.Epoch, e.Sequence, e.ZeroSequence = s.runtimeID, s.epoch, sequence, false
}

// name returns an id that no other runtime makes.
func (s *Session) name() string { return s.nonce + "-" + strconv.FormatInt(s.names.Add(1), 10) }

// Flush waits until all that was published before the call is acknowledged. It returns ErrFenced if the session is
// known to be fenced, since those events may then change no view.
func (s *Session) Flush(ctx context.Context) error {
	_, err := s.pub.Flush(ctx)
	return s.orFenced(err)
}

// Close gives up the lease and flushes. Work that is still open is settled at once, and the session shows as stale. If
// ctx ends first, the error says how many events were given up.
func (s *Session) Close(ctx context.Context) error {
	closed := fmt.Errorf("session %q is %w", s.ID(), ErrClosed)
	s.mu.Lock()
	// The farewell fails only if the session has ended already, and then the lease runs out.
	switch farewell := (&envelope.Event{Type: envelope.LeaseReleased}); {
	case s.keeper.Stop():
		_ = s.enqueue(lease.Renewal(0))
	case s.counts.sequence > 0:
		_ = s.enqueue(farewell)
	default: // it may be standing by
		farewell.EventID = "close-" + s.nonce
		_ = s.enqueueUnsequenced(farewell)
	}
	s.pub.Refuse(closed)
	s.mu.Unlock()
	err := s.orFenced(s.pub.Close(ctx))
	s.end(closed)
	return err
}

func (s *Session) orFenced(err error) error {
	if cause := s.Err(); err == nil && errors.Is(cause, ErrFenced) {
		return cause
	}
	return err
}
