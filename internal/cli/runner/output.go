package runner

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/base/syncx"
	"github.com/agentfold/agentfold/internal/write/lease"
	"github.com/agentfold/agentfold/internal/write/pool"
)

var errCutOff = errors.New("its events were not acknowledged for as long as its lease, so its turn may have gone to another replica")

// output publishes an agent's events as those of the runtime that claimed its turn. It stamps them, puts them into that
// turn, and holds the lease. It is an adapter.Sink, and safe for concurrent use.
type output struct {
	ctx     context.Context         // the session's
	lose    context.CancelCauseFunc // ends ctx
	pub     Publisher
	runtime pool.Runtime
	changed chan struct{} // gets a value when work may have ended

	mu      sync.Mutex
	keeper  *lease.Keeper
	count   int64
	thread  string
	turn    string            // the turn that was claimed last
	open    bool              // it has yet to end
	aliases map[string]string // maps the agent's own turn ids to the session's
	durable bool              // the agent has made a request whose answer goes to any replica
	ended   syncx.Signal
}

func newOutput(ctx context.Context, backend Backend, claim *pool.Claim, lose context.CancelCauseFunc) (*output, error) {
	pub, err := backend.Publisher(claim.Item.SessionID)
	if err != nil {
		return nil, err
	}
	o := &output{ctx: ctx, lose: lose, pub: pub, runtime: claim.Runtime, changed: make(chan struct{}, 1), aliases: map[string]string{}}
	o.keeper = lease.NewKeeper(o.runtime.Lease, &o.mu, o.send)
	go o.watchDelivery(ctx)
	return o, nil
}

// watchDelivery gives up the session if the log cannot be reached. The agent must not go on running tools unseen.
func (o *output) watchDelivery(ctx context.Context) {
	for retry.Sleep(ctx, o.runtime.Lease/3) == nil {
		limited, cancel := context.WithTimeout(ctx, o.runtime.Lease*2/3)
		if err := o.pub.Flush(limited); err != nil && limited.Err() != nil {
			o.lose(errCutOff)
		} else if err != nil {
			o.lose(err)
		}
		cancel()
	}
}

// begin starts the turn of a claim that has won.
func (o *output) begin(item *envelope.InboxItem) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for own, claimed := range o.aliases {
		if own != claimed {
			delete(o.aliases, own)
		}
	}
	o.thread, o.turn, o.open, o.aliases[item.TurnID] = item.ThreadID, item.TurnID, true, item.TurnID
	_ = o.send(&envelope.Event{Type: envelope.TurnStarted, TurnID: o.turn}) // a failure ends the session
}

// Publish takes the events of an adapter. Once the session is lost it takes none, so that what a command says while it is
// being stopped does not turn an interrupted turn into a failed one.
func (o *output) Publish(_ context.Context, events ...*envelope.Event) error {
	if o.ctx.Err() != nil {
		return context.Cause(o.ctx)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, e := range events {
		if err := o.add(*e); err != nil && !errors.Is(err, envelope.ErrInvalidEvent) {
			return err
		} else if err != nil { // the other events have been sent, so the adapter must not try them again
			_ = o.send(&envelope.Event{Type: envelope.Invalid, Detail: err.Error()})
		}
	}
	return nil
}

// emit adds an event of the runner's own. A failure ends the session.
func (o *output) emit(e envelope.Event, payload object) {
	e.Payload = jsonx.Must(payload)
	_ = o.Publish(o.ctx, &e)
}

// end ends the claimed turn unless the agent has already ended it, and reports whether it did.
func (o *output) end(eventType string, payload object) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.open && o.add(envelope.Event{Type: eventType, Payload: jsonx.Must(payload)}) == nil
}

func (o *output) add(e envelope.Event) error {
	switch {
	case envelope.IsControl(e.Type) || envelope.IsClaim(e.Type):
		e = envelope.Event{Type: envelope.Invalid, Detail: "an agent may not publish " + e.Type}
	case e.Family() == "lease":
		return nil
	case e.Type == envelope.ActionRequired:
		o.durable = o.durable || jsonx.Value(e.Payload).Object().Get("durable").True()
	case e.Type == envelope.TurnStarted && jsonx.Value(e.Payload).Object().Get("unprompted").True() && e.TurnID != "":
		o.aliases[e.TurnID] = e.TurnID
	}
	if id, known := o.aliases[e.TurnID]; known {
		e.TurnID = id
	} else if o.open && e.TurnID != "" {
		o.aliases[e.TurnID], e.TurnID = o.turn, o.turn
	} else if o.open && e.SubagentID == "" {
		e.TurnID = o.turn
	}
	if e.TurnID == o.turn && e.SubagentID == "" {
		switch e.Type {
		case envelope.TurnSubmitted:
			return nil
		case envelope.TurnStarted:
			if o.open {
				return nil
			}
			o.open = true
		case envelope.TurnCompleted, envelope.TurnFailed, envelope.TurnCanceled, envelope.TurnSuspended:
			o.open = false
			o.ended.Notify()
		}
	}
	if !envelope.IsDelta(e.Type) {
		select {
		case o.changed <- struct{}{}:
		default:
		}
	}
	return o.send(&e)
}

// send stamps an event and queues it. It needs the lock.
func (o *output) send(e *envelope.Event) error {
	e.Epoch, e.RuntimeID, e.Sequence, e.ZeroSequence = o.runtime.Epoch, o.runtime.ID, o.count+1, false
	e.EventID, e.ThreadID = e.RuntimeID+"#"+strconv.FormatInt(e.Sequence, 10), cmp.Or(e.ThreadID, o.thread)
	err := o.pub.Publish(o.ctx, e)
	if err == nil {
		o.count++
		o.keeper.Note(time.Now(), e)
	} else if !errors.Is(err, envelope.ErrInvalidEvent) {
		o.lose(err)
	}
	return err
}

// inTurn reports whether the claimed turn has yet to end.
func (o *output) inTurn() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.open
}

// working reports whether a turn or any background work is open.
func (o *output) working() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.open || o.keeper.Working()
}

func (o *output) madeDurableRequest() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.durable
}

// awaitTurnEnd waits until the log has the end of the claimed turn.
func (o *output) awaitTurnEnd(ctx context.Context) (err error) {
	o.mu.Lock()
	for o.open && err == nil {
		err = o.ended.Wait(ctx, &o.mu)
	}
	o.mu.Unlock()
	return cmp.Or(err, o.pub.Flush(ctx))
}

// close gives up the lease, which interrupts whatever is still open, and waits until the log has all events.
func (o *output) close() error {
	ctx, release := syncx.Linger(o.ctx, time.Second)
	defer release()
	o.mu.Lock()
	last := &envelope.Event{Type: envelope.LeaseReleased}
	if o.keeper.Stop() || o.open {
		last = lease.Renewal(0)
	}
	_ = o.send(last) // Close has the error too
	o.mu.Unlock()
	if err := o.pub.Close(ctx); !errors.Is(err, pool.ErrFenced) { // a successor need not wait for the release
		return err
	}
	return nil
}
