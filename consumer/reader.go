package consumer

import (
	"context"
	"errors"
	"sync"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/worker/fleet"
)

// startReader passes the partitions' messages after a sequence to the scheduler, until stop is called.
func (r *workerRun) startReader(ctx context.Context, share []int, after uint64) (stop func()) {
	if len(share) == 0 {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	var reader sync.WaitGroup
	reader.Go(func() {
		err := eventlog.Follow(ctx, r.st, share, store.Reader{
			After:       envelope.Position{Seq: after},
			StreamID:    r.st.LogID,
			Handle:      func(record *store.Record) error { return r.receive(ctx, record) },
			Idle:        r.caughtUp,
			Trimmed:     func(through uint64) error { return r.trimmed(ctx, through) },
			Interrupted: r.interrupted,
		})
		if ctx.Err() == nil {
			r.end(err)
		}
	})
	return func() {
		cancel()
		reader.Wait()
	}
}

// receive runs for every message, so it allocates nothing and reads no clock. It blocks while there is no room for
// another message, which is how a slow bucket slows reading down.
func (r *workerRun) receive(ctx context.Context, record *store.Record) (err error) {
	r.mu.Lock()
	skipped := r.scheduler.Receive(record.Subject, envelope.Message{Seq: record.Seq, Time: record.Time, Data: record.Data}, record.Pending+record.Queued)
	r.readAt, r.readOutage = record.Seq, nil
	for err == nil && !r.wake() {
		err = r.room.Wait(ctx, &r.mu)
	}
	r.mu.Unlock()
	if skipped != nil {
		r.metrics.unroutable.Inc()
		if r.metrics.mayLog() {
			r.log.Warn("skipped a message whose subject names no session", "seq", record.Seq, "cause", skipped)
		}
	}
	return err
}

func (r *workerRun) caughtUp(at envelope.Position) error {
	r.locked(func() {
		r.scheduler.Progress(at, true)
		r.readAt, r.readOutage = max(r.readAt, at.Seq), nil
	})
	return nil
}

func (r *workerRun) interrupted(err error) {
	r.log.Warn("reading was interrupted; going on with a new consumer", "cause", err)
	r.locked(func() {
		if r.scheduler.Progress(envelope.Position{}, false); errors.Is(err, store.ErrUnavailable) {
			r.readOutage = err
		}
	})
}

// trimmed handles the news that the log's messages through a sequence were removed before the reader had passed them all.
func (r *workerRun) trimmed(ctx context.Context, through uint64) error {
	var unread map[int]fleet.Trimmed
	if r.locked(func() { unread = r.scheduler.Unread(through) }); len(unread) == 0 {
		return nil
	}
	info, err := eventlog.Info(ctx, r.st)
	if err != nil {
		return err
	}
	earliest := through
	for number, lost := range unread {
		onPurpose, err := eventlog.WasPurged(ctx, r.st, lost.From, through)
		if err != nil {
			return err
		}
		if onPurpose {
			delete(unread, number)
		} else {
			earliest = min(earliest, lost.From)
		}
	}
	if len(unread) > 0 {
		r.metrics.trims.Inc()
		r.log.Error("the log was trimmed past what had been read, so sessions may lack events; raise the stream's limits, or keep a worker running",
			"from", earliest, "through", through)
	}
	r.locked(func() {
		for number, lost := range unread {
			r.partitions[number].trimmed = &lost
		}
		r.scheduler.Progress(envelope.Position{Seq: through, Time: info.State.LastTime}, false)
	})
	return nil
}
