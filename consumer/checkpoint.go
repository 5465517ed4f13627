package consumer

import (
	"context"
	"errors"
	"reflect"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/worker/fleet"
	"github.com/agentfold/agentfold/subjects"
)

const (
	checkpointEvery = time.Second
	// maxCheckpointBytes keeps a checkpoint cheap to write every second, and far below a message's limit.
	maxCheckpointBytes = 64 << 10
)

func (r *workerRun) runCheckpoints(ctx context.Context) {
	for retry.Sleep(ctx, checkpointEvery) == nil {
		r.writeCheckpoints(ctx, false)
	}
}

// writeCheckpoints stores the checkpoints that have changed. A failure only leaves an older one in place. Calls must not
// overlap.
func (r *workerRun) writeCheckpoints(ctx context.Context, clean bool) {
	id, owned := r.ID(), map[int]*partition{}
	r.mu.Lock()
	checkpoints := r.scheduler.Checkpoints()
	for number, c := range checkpoints {
		p := r.partitions[number]
		owned[number], c.Survey, c.Trimmed = p, p.survey, p.trimmed
	}
	r.mu.Unlock()
	var g errgroup.Group
	g.SetLimit(16)
	for number, c := range checkpoints {
		c.Log, c.Bucket, c.Summaries, c.Worker, c.Clean = r.st.LogID, r.bucket.ID, r.st.Sessions.ID, id, clean
		c.Offers = r.st.Offers.ID
		g.Go(func() error { return r.writeCheckpoint(ctx, number, owned[number], c) })
	}
	if err := g.Wait(); isStreamReset(err) {
		r.end(err)
	} else if ignore(err, context.Canceled) != nil && r.metrics.mayLog() {
		r.log.Warn("cannot write a checkpoint; a restart would read more of the log again", "cause", err)
	}
}

func (r *workerRun) writeCheckpoint(ctx context.Context, number int, p *partition, c *fleet.Checkpoint) error {
	value := jsonx.Must(c)
	if len(value) > maxCheckpointBytes {
		c.Due, c.Survey = nil, true
		value = jsonx.Must(c)
	}
	if len(value) > maxCheckpointBytes {
		return errors.New("too many sessions are quarantined to list them")
	}
	// While commits fail, even an unchanged checkpoint is written, to learn whether the whole bucket is at fault.
	if failing, _ := r.health.status(); !failing && reflect.DeepEqual(*c, p.stored) {
		return nil
	}
	if err := r.checkConnection(); err != nil {
		return err
	}
	key := subjects.CheckpointKey(number)
	revision, err := r.bucket.Update(ctx, key, value, p.revision)
	if errors.Is(err, store.ErrConflict) {
		// Another owner wrote. Either checkpoint is safe, so the one that is further on stays.
		var other fleet.Checkpoint
		if other, revision, err = fleet.ReadCheckpoint(ctx, r.bucket, number); err != nil {
			return err
		}
		if p.stored, p.revision = other, revision; other.Bucket == c.Bucket && other.Log == c.Log && other.Seq > c.Seq {
			return nil
		}
		revision, err = r.bucket.Update(ctx, key, value, revision)
	}
	if err != nil {
		return ignore(err, store.ErrConflict)
	}
	p.stored, p.revision = *c, revision
	r.health.wrote()
	return nil
}

func ignore(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}
