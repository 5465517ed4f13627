package consumer

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
)

// position is a place in the log. Its time is no earlier than that of any message through it.
type position struct {
	seq  uint64
	time time.Time
}

func later(a, b position) position {
	if b.seq > a.seq {
		return b
	}
	return a
}

type readerState struct {
	at      position // every message of the owned partitions through here has been handed to its slot
	pending uint64   // as the server last said
	logEnd  uint64   // as the monitor last saw
	// stalled means that pending is out of date: the reader waits for room, or for the server.
	stalled bool
	idleAt  time.Time // when the server last said that nothing is pending
	outage  error
}

// behind reports whether so much is waiting that throughput matters more than delay.
func (r *readerState) behind() bool { return r.pending > 1024 }

// startReader reads the partitions from the lowest of their positions. The function that it returns stops it.
func (t *term) startReader(ctx context.Context, share []int) (stop func()) {
	if len(share) == 0 {
		return func() {}
	}
	t.mu.Lock()
	from := t.partitions[share[0]].read
	for _, number := range share {
		if read := t.partitions[number].read; read.seq < from.seq {
			from = read
		}
	}
	t.reader = readerState{at: from, stalled: true, logEnd: t.reader.logEnd}
	t.mu.Unlock()

	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		err := eventlog.Follow(ctx, t.st, share, store.Reader{
			After:       envelope.Position{Seq: from.seq},
			StreamID:    t.st.LogID,
			Handle:      func(r *store.Record) error { return t.receive(ctx, r) },
			Idle:        t.idle,
			Trimmed:     func(through uint64) error { return t.trimmed(ctx, through) },
			Interrupted: t.interrupted,
		})
		if ctx.Err() == nil {
			t.end(err)
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

// receive hands a message to its session. It runs for every message, so it allocates nothing and reads no clock.
func (t *term) receive(ctx context.Context, r *store.Record) error {
	t.mu.Lock()
	s := t.slots[r.Subject]
	var invalid error
	if s == nil {
		s, invalid = t.slotOf(r.Subject, r.Seq)
	}
	t.reader.at, t.reader.pending = position{r.Seq, r.Time}, r.Pending+r.Queued
	t.reader.stalled, t.reader.outage = false, nil
	if s != nil && r.Seq > s.partition.read.seq && !s.refusing {
		s.mail = append(s.mail, envelope.Message{Session: s.id, Seq: r.Seq, Time: r.Time, Data: r.Data})
		size := mailSize(r.Data)
		s.mailBytes += size
		t.mailBytes += size
		s.notable = s.notable || !s.streaming || !onlyDeltas(r.Data)
		t.place(s)
	}
	full := t.mailBytes > t.mailLimit()
	t.mu.Unlock()
	if invalid != nil {
		t.skipInvalid(r.Seq, invalid)
	}
	if full {
		return t.awaitRoom(ctx)
	}
	return nil
}

// onlyDeltas guesses, without parsing, that a message has nothing but text. A wrong guess costs a commit's interval.
func onlyDeltas(data []byte) bool {
	for line := range bytes.Lines(data) {
		if !bytes.HasPrefix(line, []byte(`{"type":"model.delta"`)) {
			return false
		}
	}
	return true
}

// slotOf makes the slot for a message's subject, unless its partition has passed the message.
func (t *term) slotOf(subject string, seq uint64) (*slot, error) {
	number, session, canonical, err := t.st.Log.ParseStored(subject)
	p := t.partitions[number]
	if p == nil || seq <= p.read.seq {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	s := t.newSlot(p, session, subject)
	s.stray = !canonical
	return s, nil
}

func (t *term) skipInvalid(seq uint64, reason error) {
	t.metrics.unroutable.Inc()
	if t.metrics.mayLog() {
		t.log.Warn("skipped a message whose subject names no session", "seq", seq, "cause", reason)
	}
}

// mailSize counts what holding a message costs beyond its text.
func mailSize(data []byte) int64 { return int64(len(data)) + 192 }

// mailLimit lends mail the room that the sessions do not use: in a rush, the more waits, the fewer commits it takes.
func (t *term) mailLimit() int64 {
	return t.config.MemoryBytes/4 + max(t.config.MemoryBytes-t.stateBytes-int64(len(t.slots))*slotBytes, 0)
}

// awaitRoom blocks the reader until commits have made room: a slow bucket slows reading down. But if one session takes
// much of the room and does not give it back, that session is set aside, so that the others can go on.
func (t *term) awaitRoom(ctx context.Context) error {
	patience := time.NewTicker(time.Second)
	defer patience.Stop()
	for overdue := false; ; {
		t.mu.Lock()
		if overdue {
			t.shedLargest()
		}
		full := t.mailBytes > t.mailLimit()
		t.reader.stalled = full
		t.committable.Signal()
		t.mu.Unlock()
		if !full {
			return nil
		}
		select {
		case <-t.room:
			overdue = false
		case <-patience.C:
			overdue = true
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (t *term) shedLargest() {
	for _, s := range t.slots {
		if s.mailBytes > t.mailLimit()/3 && !s.stray {
			t.setAside(s)
			t.place(s)
		}
	}
}

func (t *term) idle(p envelope.Position) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p.Time.IsZero() { // the message there has been purged
		p.Time = t.reader.at.time
	}
	t.reader = readerState{at: later(t.reader.at, position{p.Seq, p.Time}), logEnd: t.reader.logEnd, idleAt: time.Now()}
	return nil
}

func (t *term) interrupted(err error) {
	t.log.Warn("reading was interrupted; going on with a new consumer", "cause", err)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.reader.stalled = true; errors.Is(err, store.ErrUnavailable) {
		t.reader.outage = err
	}
}
