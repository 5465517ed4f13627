package ops

import (
	"context"
	"errors"
	"slices"

	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/worker/fleet"
)

// checkpoints are those of every partition. One that was written for another log or bucket is empty.
type checkpoints []fleet.Checkpoint

func readCheckpoints(ctx context.Context, st *store.Store, logID, bucketID string) (checkpoints, error) {
	all := make(checkpoints, st.Log.Partitions)
	for p := range all {
		c, _, err := fleet.ReadCheckpoint(ctx, st, p)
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
