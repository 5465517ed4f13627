package consumer

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/worker/fleet"
)

// partition is one that the worker owns.
type partition struct {
	ctx     context.Context
	release context.CancelFunc

	// These are as in fleet.Checkpoint, and the run's lock guards them.
	trimmed *fleet.Trimmed
	survey  bool
	// The last owner may have died while committing any message through this sequence.
	crashedThrough uint64

	start fleet.Checkpoint // what the scheduler goes on from
	// The checkpoint as last read or written. Once the partition is owned, only writeCheckpoints uses these.
	stored   fleet.Checkpoint
	revision uint64
}

func (r *workerRun) owned() map[int]*partition {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.partitions)
}

// followShare keeps one reader on the partitions that the fleet gives this worker.
func (r *workerRun) followShare(ctx context.Context) error {
	stopReader := func() {}
	defer func() { stopReader() }()
	for {
		if share := r.assigned(); share != nil {
			if !slices.Equal(share, slices.Sorted(maps.Keys(r.owned()))) {
				gained, err := r.readCheckpoints(ctx, share)
				if err != nil {
					return err
				}
				stopReader()
				stopReader = r.startReader(ctx, share, r.assign(share, gained))
				r.metrics.rebalances.Inc()
				r.log.Info("took its share of the partitions", "partitions", len(share), "new", len(gained))
			}
			r.update(func(*fleet.Heartbeat) { r.checked = time.Now() })
		}
		select {
		case <-r.reassigned:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// readCheckpoints returns the partitions in share that are not the worker's yet.
func (r *workerRun) readCheckpoints(ctx context.Context, share []int) (map[int]*partition, error) {
	owned, gained := r.owned(), map[int]*partition{}
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(32)
	var reported sync.Once
	for _, number := range share {
		if owned[number] != nil {
			continue
		}
		p := &partition{}
		gained[number] = p
		g.Go(func() (err error) {
			if p.stored, p.revision, err = fleet.ReadCheckpoint(ctx, r.bucket, number); err != nil {
				return err
			}
			loss, err := r.findStart(ctx, number, p)
			if loss != "" {
				reported.Do(func() {
					r.metrics.rewinds.Inc()
					r.log.Error(loss+"; the snapshots keep what they hold, and new events are applied", "checkpoint", p.stored.Seq)
				})
			}
			return err
		})
	}
	return gained, g.Wait()
}

// findStart checks a partition's checkpoint against the streams, and says what the log has lost, if anything.
func (r *workerRun) findStart(ctx context.Context, number int, p *partition) (loss string, err error) {
	c := p.stored
	if c.Bucket != r.bucket.ID { // there is none, or a worker of the previous bucket wrote it late
		return "", nil
	}
	p.survey = c.Survey || c.Summaries != r.st.Sessions.ID || c.Offers != r.st.Offers.ID
	if c.Log != r.st.LogID {
		p.start = fleet.Checkpoint{Due: c.Due, Behind: c.Behind}
		return "the log was recreated", nil
	}
	at, log, err := eventlog.Locate(ctx, r.st, "", envelope.Position{Seq: c.Seq})
	if ignore(err, store.ErrRewound) != nil {
		return "", err
	}
	if p.start, p.trimmed = c, c.Trimmed; !c.Clean {
		p.crashedThrough = log.State.LastSeq
	}
	if err == nil && !at.Time.After(c.Time) {
		return "", nil
	}
	// What is older than the checkpoint survived, and was read. What is newer was written after the loss.
	next, err := r.st.Get(ctx, r.st.NS.LogStream(), store.Query{Since: c.Time.Add(time.Nanosecond), Next: ">"})
	if errors.Is(err, store.ErrNotFound) {
		next.Seq, err = log.State.LastSeq+1, nil
	}
	p.start.Seq = min(c.Seq, next.Seq-1)
	return "the log lost its newest messages", err
}

// assign makes share the run's partitions, and returns the sequence to read on from. No reader may be running.
func (r *workerRun) assign(share []int, gained map[int]*partition) (after uint64) {
	r.locked(func() {
		for number, p := range r.partitions {
			if !slices.Contains(share, number) {
				p.release()
				delete(r.partitions, number)
			}
		}
		starts := map[int]fleet.Checkpoint{}
		for number, p := range gained {
			p.ctx, p.release = context.WithCancel(r.ctx)
			r.partitions[number], starts[number] = p, p.start
		}
		after = r.scheduler.Assign(share, starts).Seq
		r.readAt, r.readOutage = after, nil
	})
	return after
}
