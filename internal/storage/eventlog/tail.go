package eventlog

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/storage/store"
)

const (
	// tailTick is how often a tail looks for signs that it may have missed a message. That costs no request of its own.
	tailTick = 500 * time.Millisecond
	// tailRecheck is how often a quiet tail asks for its session's last message while the log moves, with no such sign.
	tailRecheck = 5 * time.Second
	// What a tail queues for a slow caller. Past that it drops messages, and reads them from the log later.
	tailQueueMessages, tailQueueBytes = 8192, 8 << 20
)

// Tail calls fn with each of a session's messages after a sequence, once and in order, until ctx ends or fn fails. It
// calls caughtUp, unless that is nil, once it has delivered what was there at the start. It rides out any outage, and
// returns store.ErrRewound if the log no longer continues from what it has delivered.
//
// The callbacks run one at a time and never after Tail has returned, but fn may run on another goroutine than the caller's.
//
// It needs no consumer. The server repeats each stored message, at most once, with the sequence of the one before it;
// whenever that chain breaks, or may have, the log fills the hole.
func Tail(ctx context.Context, st *store.Store, session string, after uint64, fn func(envelope.Message) error, caughtUp func() error) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	t := &tail{st: st, session: session, fn: fn, at: envelope.Position{Seq: after}}
	t.signs.reconnects = st.Conn.Stats().Reconnects
	// step runs one thing at a time, until the tail ends. Messages are handled on the subscription's own goroutine, which
	// spares each a wake-up of this one.
	var mu sync.Mutex
	step := func(do func() error) {
		mu.Lock()
		defer mu.Unlock()
		if ctx.Err() != nil {
			return
		}
		if err := do(); err != nil && (t.failed || !errors.Is(err, store.ErrUnavailable)) {
			end(err)
		} else if err != nil {
			t.signs = lossSigns{outage: true}
		}
	}
	mu.Lock()
	if err := t.begin(ctx, caughtUp, func(msg *nats.Msg) { step(func() error { return t.receive(ctx, msg) }) }); err != nil {
		end(err)
	}
	mu.Unlock()
	ticker := time.NewTicker(tailTick)
	defer ticker.Stop()
	for check := func() error { return t.check(ctx) }; ctx.Err() == nil; {
		select {
		case <-ticker.C:
			step(check)
		case <-ctx.Done():
		}
	}
	mu.Lock() // fn may be running still
	defer mu.Unlock()
	if t.sub != nil {
		_ = t.sub.Unsubscribe()
	}
	return context.Cause(ctx)
}

// begin subscribes before it reads the log, so that no message falls between the two.
func (t *tail) begin(ctx context.Context, caughtUp func() error, handle nats.MsgHandler) (err error) {
	if t.sub, err = t.st.Conn.Subscribe(t.st.NS.Tail(t.session), handle); err != nil {
		return err
	}
	if err := t.sub.SetPendingLimits(tailQueueMessages, tailQueueBytes); err != nil {
		return err
	}
	if err := t.backfill(ctx); err != nil {
		return err
	}
	// On a cluster the subscription may reach the leader only after the backfill has, so the first tick looks again.
	if t.checked = (time.Time{}); caughtUp == nil {
		return nil
	}
	return caughtUp()
}

// lossSigns are the things that change when a republished message may have been lost.
type lossSigns struct {
	reconnects uint64
	dropped    int
	leader     string
	log        string
	outage     bool
}

type tail struct {
	st      *store.Store
	session string
	sub     *nats.Subscription
	fn      func(envelope.Message) error
	failed  bool // fn has

	at      envelope.Position
	logID   string
	signs   lossSigns
	checked time.Time // when the tail was last known to have everything
	logSeq  uint64    // the whole log's last sequence at the last backfill
}

func (t *tail) deliver(m envelope.Message) error {
	t.at = m.Position()
	err := t.fn(m)
	t.failed = err != nil
	return err
}

func (t *tail) receive(ctx context.Context, msg *nats.Msg) error {
	r, previous, ok := store.Stamped(msg)
	switch {
	case ok && !r.Position().After(t.at):
		return nil // a backfill got there first
	case ok && r.Seq > t.at.Seq && previous == t.at.Seq && t.st.Conn.Stats().Reconnects == t.signs.reconnects:
		t.checked = time.Now()
		return t.deliver(message(t.session, r))
	}
	return t.backfill(ctx)
}

func (t *tail) check(ctx context.Context) error {
	info, err := t.st.RecentLog(ctx, tailTick)
	if err != nil {
		return t.explain(err)
	}
	if t.signsNow(info) == t.signs && (info.State.LastSeq == t.logSeq || time.Since(t.checked) < tailRecheck) {
		return nil
	}
	return t.backfill(ctx)
}

func (t *tail) signsNow(info *jetstream.StreamInfo) lossSigns {
	now := lossSigns{reconnects: t.st.Conn.Stats().Reconnects, log: store.ID(info)}
	now.dropped, _ = t.sub.Dropped()
	if info.Cluster != nil {
		now.leader = info.Cluster.Leader
	}
	return now
}

// backfill makes sure that the log still continues from the tail's position, and reads on from there.
func (t *tail) backfill(ctx context.Context) error {
	reconnects := t.st.Conn.Stats().Reconnects
	at, info, err := Locate(ctx, t.st, t.logID, t.at)
	if err != nil {
		return t.explain(err)
	}
	t.at, t.signs, t.logSeq, t.checked = at, t.signsNow(info), info.State.LastSeq, time.Now()
	t.logID, t.signs.reconnects = store.ID(info), reconnects
	for {
		if err := Read(ctx, t.st, t.session, t.at.Seq, t.deliver); t.failed || !errors.Is(err, ErrRemoved) {
			return err
		}
	}
}

// explain reports a log that was deleted under the tail as rewound.
func (t *tail) explain(err error) error {
	if errors.Is(err, store.ErrNotSetUp) && t.logID != "" {
		return errors.Join(store.ErrRewound, err)
	}
	return err
}
