package consumer

import (
	"context"
	"errors"
	"reflect"
	"slices"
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

func (t *term) keepCheckpoints() {
	for retry.Sleep(t.ctx, checkpointEvery) == nil {
		t.writeCheckpoints(t.ctx, false)
	}
}

// writeCheckpoints stores the checkpoints that have changed. One that fails is only older than it might be.
func (t *term) writeCheckpoints(ctx context.Context, clean bool) {
	t.checkpointing.Lock()
	defer t.checkpointing.Unlock()
	if t.handedOver {
		return
	}
	t.handedOver = clean
	var g errgroup.Group
	g.SetLimit(16)
	for p, c := range t.checkpoints() {
		c.Clean = clean
		g.Go(func() error { return t.writeCheckpoint(ctx, p, c) })
	}
	if err := g.Wait(); shaken(err) {
		t.end(err)
	} else if err != nil && t.ctx.Err() == nil && t.metrics.mayLog() {
		t.log.Warn("cannot write a checkpoint; a restart would read more of the log again", "cause", err)
	}
}

// checkpoints says where each partition stands. None passes a message that is not committed.
func (t *term) checkpoints() map[*partition]*fleet.Checkpoint {
	id := t.ID()
	t.mu.Lock()
	defer t.mu.Unlock()
	all := map[*partition]*fleet.Checkpoint{}
	for _, p := range t.partitions {
		if p != nil {
			at := later(p.read, t.reader.at)
			all[p] = &fleet.Checkpoint{
				Seq: at.seq, Time: at.time, Log: t.st.LogID, Bucket: t.st.Snapshots.ID, Summaries: t.st.Sessions.ID,
				Worker: id, Survey: p.survey, Trimmed: p.trimmed,
			}
		}
	}
	for _, s := range t.slots {
		c := all[s.partition]
		if s.behind {
			c.Behind = append(c.Behind, s.id)
			continue
		}
		if len(s.mail) > 0 && s.mail[0].Seq <= c.Seq {
			c.Seq, c.Time = s.mail[0].Seq-1, s.mail[0].Time
		}
		due := s.deadline.UnixMilli()
		if s.visit || s.visiting || s.erasing || !s.summaryDue.IsZero() {
			due = 1
		} else if s.deadline.IsZero() {
			continue
		}
		if c.Due == nil {
			c.Due = map[string]int64{}
		}
		c.Due[s.id] = due
	}
	return all
}

func (t *term) writeCheckpoint(ctx context.Context, p *partition, c *fleet.Checkpoint) error {
	slices.Sort(c.Behind)
	value := jsonx.Must(c)
	if len(value) > maxCheckpointBytes {
		c.Due, c.Survey = nil, true
		value = jsonx.Must(c)
	}
	if len(value) > maxCheckpointBytes {
		return errors.New("too many sessions are set aside to list them")
	}
	t.mu.Lock()
	failing := !t.failingSince.IsZero() // then even an unchanged one is written, to learn whether the bucket is at fault
	t.mu.Unlock()
	if !failing && reflect.DeepEqual(*c, p.stored) {
		return nil
	}
	if err := t.intact(); err != nil {
		return err
	}
	key := subjects.CheckpointKey(p.number)
	revision, err := t.st.Snapshots.Update(ctx, key, value, p.revision)
	if errors.Is(err, store.ErrConflict) {
		// Another owner wrote. Either checkpoint is safe, so this one only must not hold a later one back.
		other, current, err := fleet.ReadCheckpoint(ctx, t.st, p.number)
		if err != nil {
			return err
		}
		if p.stored, p.revision = other, current; other.Bucket == c.Bucket && other.Log == c.Log && other.Seq > c.Seq {
			return nil
		}
		revision, err = t.st.Snapshots.Update(ctx, key, value, current)
		if err != nil {
			return ignore(err, store.ErrConflict)
		}
	} else if err != nil {
		return err
	}
	p.stored, p.revision = *c, revision
	t.mu.Lock()
	defer t.mu.Unlock()
	t.wrote()
	return nil
}

func ignore(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}
