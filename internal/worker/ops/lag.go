package ops

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/worker/fleet"
	"github.com/agentfold/agentfold/snapshot"
)

// Lag is what the log holds and no snapshot does yet.
type Lag struct {
	Messages uint64  `json:"messages"`
	Events   uint64  `json:"events"`  // a message holds any number
	Seconds  float64 `json:"seconds"` // the age of the oldest
	// Estimated says that Events was worked out from a sample of the messages.
	Estimated bool `json:"estimated,omitempty"`
}

func (l *Lag) add(other Lag) {
	*l = Lag{l.Messages + other.Messages, l.Events + other.Events, max(l.Seconds, other.Seconds), l.Estimated || other.Estimated}
}

func (l *Lag) count(decoder *envelope.Decoder, r store.Record) {
	l.Messages++
	l.Seconds = max(l.Seconds, time.Since(r.Time).Seconds())
	for range decoder.Events(envelope.Message{Data: r.Data}) {
		l.Events++
	}
}

// extrapolate estimates the lag of a number of messages, with l as the sample.
func (l Lag) extrapolate(messages uint64) Lag {
	return Lag{Messages: messages, Events: max(messages, messages*l.Events/max(l.Messages, 1)), Estimated: messages > 0}
}

// coverageOf returns how much of the log a session's stored state holds.
type coverageOf func(ctx context.Context, session string) (snapshot.Coverage, error)

// measureLag adds up the lag that the workers report for their partitions, the log past the checkpoints of the partitions
// that have no worker, and the lag of the quarantined sessions, which neither of those includes.
func (s *fleetStatus) measureLag(ctx context.Context, st *store.Store, log streamStatus, all checkpoints, covered coverageOf) error {
	for p := range st.Log.Partitions {
		if owner(s.Workers, p) == "" {
			s.Unowned = append(s.Unowned, p)
		}
	}
	if log.Missing {
		return nil
	}
	var reported uint64
	for _, w := range s.Workers {
		reported += w.Lag
		s.Lag.Seconds = max(s.Lag.Seconds, w.LagSeconds)
	}
	if reported > 0 {
		const sampled = 64
		records, err := eventlog.Batch(ctx, st, st.Log.AllStored(), log.last-min(log.last, reported, sampled))
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
		var sample Lag
		var decoder envelope.Decoder
		for _, r := range records {
			sample.count(&decoder, r)
		}
		s.Lag.add(sample.extrapolate(reported))
	}

	var mu sync.Mutex
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(8)
	for partition, checkpoint := range all {
		g.Go(func() error {
			lag, err := lagBehind(ctx, st, checkpoint, covered)
			if err == nil && slices.Contains(s.Unowned, partition) {
				var unread Lag
				unread, err = lagAfter(ctx, st, st.Log.Filter(partition), checkpoint.Seq, foldedByHead(ctx, st, covered))
				lag.add(unread)
			}
			mu.Lock()
			defer mu.Unlock()
			s.Lag.add(lag)
			s.SetAside = append(s.SetAside, checkpoint.Behind...)
			return err
		})
	}
	err := g.Wait()
	slices.Sort(s.SetAside)
	return err
}

// lagBehind measures the lag of the sessions that a checkpoint lists as quarantined, up to that checkpoint.
func lagBehind(ctx context.Context, st *store.Store, checkpoint fleet.Checkpoint, covered coverageOf) (sum Lag, err error) {
	for _, id := range checkpoint.Behind {
		at, err := covered(ctx, id)
		if err != nil {
			return sum, err
		}
		lag, err := lagAfter(ctx, st, st.Log.Stored(id), at.Seq, func(r store.Record) (bool, error) { return r.Seq > checkpoint.Seq, nil })
		if err != nil {
			return sum, err
		}
		sum.add(lag)
	}
	return sum, nil
}

// foldedByHead returns a function that tells whether a worker had committed a message past its checkpoint before it died.
// Such messages come soon after the checkpoint, so it reads no more heads after a long run of sessions without one.
func foldedByHead(ctx context.Context, st *store.Store, covered coverageOf) func(store.Record) (bool, error) {
	const longRun = 64
	positions, run := map[string]snapshot.Coverage{}, 0
	return func(r store.Record) (bool, error) {
		position, known := positions[r.Subject]
		if _, session, _, invalid := st.Log.ParseStored(r.Subject); !known && invalid == nil && run < longRun {
			at, err := covered(ctx, session)
			if err != nil {
				return false, err
			}
			position, positions[r.Subject] = at, at
			run++
		}
		folded := position.Covers(envelope.Message{Seq: r.Seq, Time: r.Time})
		if folded {
			run = 0
		}
		return folded, nil
	}
}

// lagAfter measures the messages on a subject after a sequence that are not folded. It counts the first few thousand
// one by one, and takes the rest to be like them.
func lagAfter(ctx context.Context, st *store.Store, subject string, after uint64, folded func(store.Record) (bool, error)) (lag Lag, err error) {
	const batches = 4
	var decoder envelope.Decoder
	for counted := 0; ; {
		records, err := eventlog.Batch(ctx, st, subject, after)
		if errors.Is(err, store.ErrNotFound) {
			return lag, nil
		}
		if err != nil {
			return lag, err
		}
		for _, r := range records {
			if done, err := folded(r); err != nil {
				return lag, err
			} else if !done {
				lag.count(&decoder, r)
			}
		}
		last := records[len(records)-1]
		if after = last.Seq; lag.Messages > 0 {
			counted++
		}
		if counted == batches {
			lag.add(lag.extrapolate(last.Pending))
			return lag, nil
		}
	}
}

// checkpoints are those of every partition. One that was written for another log or bucket is empty.
type checkpoints []fleet.Checkpoint

func readCheckpoints(ctx context.Context, st *store.Store, bucket *store.Bucket, logID, bucketID string) (checkpoints, error) {
	all := make(checkpoints, st.Log.Partitions)
	for p := range all {
		c, _, err := fleet.ReadCheckpoint(ctx, bucket, p)
		if err != nil && !errors.Is(err, store.ErrNotSetUp) {
			return nil, err
		}
		if c.Log == logID && c.Bucket == bucketID {
			all[p] = c
		}
	}
	return all, nil
}

// passed returns the sequence through which the workers have committed all of a session's messages.
func (all checkpoints) passed(st *store.Store, id string) uint64 {
	if c := &all[st.Log.Partition(id)]; !slices.Contains(c.Behind, id) {
		return c.Seq
	}
	return 0
}
