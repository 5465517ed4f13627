package store

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/retry"
)

// Reader says what Follow reads and whom it tells. The callbacks run one at a time on Follow's goroutine, and an error
// from one ends Follow with that error. All but Handle may be nil.
type Reader struct {
	Stream      string
	Filters     []string          // stored subjects; none reads everything, which is fastest
	After       envelope.Position // the zero value is the stream's start
	StreamID    string            // the ID of the stream that After belongs to, if it is known
	HeadersOnly bool
	// Scoped makes only the calls that a permission can hold to the one filter. The reader then cannot check its
	// position, so it ignores After and starts from the beginning after every interruption: Handle must skip repeats.
	Scoped bool
	// Since, for a Scoped reader, leaves out what was stored before it.
	Since time.Time
	// Heartbeat is how often an idle server says that it is there; after three silent periods the reader starts a new
	// consumer. The default is half a second.
	Heartbeat time.Duration

	// Handle gets each message once, in order. It may keep the Record's fields, but not the Record. While it blocks, the
	// server sends at most 32 MiB ahead.
	Handle func(*Record) error
	// CaughtUp is called once, when nothing is pending for the first time.
	CaughtUp func() error
	// Idle is called at every heartbeat with nothing pending. Its position has also passed what the filters leave out.
	Idle func(envelope.Position) error
	// Trimmed says that the stream's messages through a sequence were removed before the reader had passed them all.
	// Whether any matched the filters cannot be known. Reading goes on.
	Trimmed func(through uint64) error
	// Interrupted says that reading has stalled and why. Follow keeps trying.
	Interrupted func(error)
}

// errLost means that a consumer can no longer be trusted, and a new one has to go on from the reader's position.
var errLost = errors.New("the consumer was lost")

// callbackError keeps a caller's error apart from the reader's own, whatever it wraps.
type callbackError struct{ error }

func fromCallback(err error) error {
	if err != nil {
		return callbackError{err}
	}
	return nil
}

// Follow reads a stream in order until ctx ends or a callback fails, through any outage. It returns ErrRewound if the
// stream does not continue from its position, and ErrNotSetUp if the stream is gone.
//
// It uses an unacknowledged memory consumer and replaces that whenever it may have lost a message. The client library's ordered consumer is
// the same idea, but often never resumes when its server stays dead.
func (s *Store) Follow(ctx context.Context, r Reader) error { return s.follow(ctx, r, true) }

// Stop is what a callback returns to end a scan or a read early, which is then no failure.
var Stop = errors.New("read far enough") //nolint:staticcheck // it is a signal, like fs.SkipAll

// Scan reads as Follow does, until nothing is pending. It gives up with ErrUnavailable during a long outage.
func (s *Store) Scan(ctx context.Context, r Reader) error {
	r.CaughtUp = func() error { return Stop }
	if err := s.follow(ctx, r, false); !errors.Is(err, Stop) {
		return err
	}
	return nil
}

func (s *Store) follow(ctx context.Context, r Reader, forever bool) error {
	r.Heartbeat = max(cmp.Or(r.Heartbeat, 500*time.Millisecond), 100*time.Millisecond)
	f := &follower{Reader: r, store: s, at: r.After}
	for {
		err := f.read(ctx)
		if failed, ok := errors.AsType[callbackError](err); ok {
			return failed.error
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if !errors.Is(err, errLost) && (!forever || !errors.Is(err, ErrUnavailable)) {
			return err
		}
		// At the limit of consumers a new reader is refused, and one that has been reading waits for a place.
		_, atLimit := errors.AsType[consumerLimitError](err)
		if atLimit && !f.started {
			return err
		}
		if r.Interrupted != nil {
			r.Interrupted(err)
		}
		if atLimit {
			_ = retry.Sleep(ctx, r.Heartbeat) // the next read returns the context's error
		}
	}
}

// follower is the state of one Follow, which outlives its consumers.
type follower struct {
	Reader
	store *Store

	at       envelope.Position // everything through here has been handled
	started  bool              // it has had a consumer
	caughtUp bool
	target   uint64 // a consumer on a replica has not caught up before it gets here, whatever it has pending

	trimmed     uint64    // as last reported
	trimChecked time.Time // when FirstSeq was last asked for

	leaderLast    uint64 // the leader's last sequence at leaderChecked
	leaderChecked time.Time
	replicated    bool
}

// read uses one consumer for as long as it is good.
func (f *follower) read(ctx context.Context) error {
	if err := f.locate(ctx); err != nil {
		return err
	}
	c, err := f.store.consume(ctx, &f.Reader, f.at.Seq+1)
	if err != nil {
		return err
	}
	defer c.close()
	f.started = true
	if c.empty {
		if err := f.reached(f.at.Seq); err != nil {
			return err
		}
	}
	var record Record
	for {
		idle, err := c.next(ctx, &record)
		switch {
		case err != nil:
		case idle:
			err = f.idle(ctx, record.Seq)
		case record.Seq > f.at.Seq:
			err = f.handle(ctx, &record)
		}
		if err != nil {
			return err
		}
	}
}

func (f *follower) locate(ctx context.Context) error {
	if f.Scoped {
		f.at = envelope.Position{}
		return nil
	}
	at, info, err := f.store.Locate(ctx, f.Stream, f.StreamID, f.at)
	if err != nil {
		return err
	}
	f.at, f.StreamID, f.replicated = at, ID(info), info.Config.Replicas > 1
	f.leaderLast, f.leaderChecked = info.State.LastSeq, time.Now()
	if f.replicated && !f.caughtUp && f.CaughtUp != nil {
		f.target = info.State.LastSeq
		if len(f.Filters) == 1 {
			last, err := f.store.Get(ctx, f.Stream, Query{Last: f.Filters[0]})
			if err != nil && !errors.Is(err, ErrNotFound) {
				return err
			}
			f.target = last.Seq
		}
	}
	return f.reportTrim(max(info.State.FirstSeq, 1) - 1)
}

func (f *follower) handle(ctx context.Context, r *Record) error {
	if r.Seq > f.at.Seq+1 {
		if err := f.checkTrim(ctx, r.Seq-1); err != nil {
			return err
		}
	}
	seq, at, pending := r.Seq, r.Time, r.Pending
	if err := f.Handle(r); err != nil {
		return fromCallback(err)
	}
	f.at.Seq, f.at.Time = seq, at
	if pending == 0 {
		return f.reached(seq)
	}
	return nil
}

// reached notes that the consumer had nothing pending at seq.
func (f *follower) reached(seq uint64) error {
	if f.caughtUp || f.CaughtUp == nil || seq < f.target {
		return nil
	}
	f.caughtUp = true
	return fromCallback(f.CaughtUp())
}

// idle handles a heartbeat which says that the consumer has looked at everything through passed.
func (f *follower) idle(ctx context.Context, passed uint64) error {
	// A replica that is cut off from its leader keeps sending heartbeats, and nothing else.
	if f.replicated && time.Since(f.leaderChecked) > 6*f.Heartbeat {
		if passed < f.leaderLast {
			return errLost
		}
		var reply infoReply
		if f.store.apiOnce(ctx, f.Stream, "STREAM.INFO."+f.Stream, nil, &reply, f.Heartbeat) == nil {
			f.leaderLast = reply.State.LastSeq
		}
		f.leaderChecked = time.Now()
	}
	if err := f.reached(passed); err != nil || f.Idle == nil {
		return err
	}
	if passed > f.at.Seq {
		if err := f.checkTrim(ctx, passed); err != nil {
			return err
		}
		r, err := f.store.Get(ctx, f.Stream, Query{Seq: passed})
		if err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
		f.at.Seq, f.at.Time = passed, r.Time
	}
	return fromCallback(f.Idle(f.at))
}

// checkTrim asks whether the messages that the consumer skipped, through a sequence, were trimmed. Filters and purged
// sessions make skips common, so it asks only a few times a second.
func (f *follower) checkTrim(ctx context.Context, skipped uint64) error {
	if f.Trimmed == nil || time.Since(f.trimChecked) < 250*time.Millisecond {
		return nil
	}
	info, err := f.store.Info(ctx, f.Stream)
	if err != nil {
		return err
	}
	f.trimChecked = time.Now()
	return f.reportTrim(min(skipped, max(info.State.FirstSeq, 1)-1))
}

func (f *follower) reportTrim(through uint64) error {
	if f.Trimmed == nil || through <= max(f.at.Seq, f.trimmed) {
		return nil
	}
	f.trimmed = through
	return fromCallback(f.Trimmed(through))
}
