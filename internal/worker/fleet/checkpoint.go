package fleet

import (
	"context"
	"errors"
	"time"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/subjects"
)

// Checkpoint says where the next owner of a partition starts. Each one is complete in itself: every message of the partition
// through Seq is in a snapshot, or belongs to a session in Behind. So any worker's checkpoint is safe to start from.
type Checkpoint struct {
	Seq uint64 `json:"seq"`
	// Time is no earlier than the log time of any message through Seq. A later one there shows that the log lost its
	// tail and used the sequence numbers again.
	Time time.Time `json:"time,omitzero"`
	// The store.ID of the log, of the buckets of snapshots and of summaries, and of the stream of offers. An ID changes when
	// its stream is created again.
	Log       string `json:"log"`
	Bucket    string `json:"bucket"`
	Summaries string `json:"summaries"`
	Offers    string `json:"offers"`

	Worker string `json:"worker"`
	// Clean says that the worker shut down cleanly, and so left no orphaned pages.
	Clean bool `json:"clean,omitempty"`

	// Due lists the sessions that need a worker even if no event comes, with the time in Unix milliseconds: they have
	// a deadline, or a deletion to finish.
	Due map[string]int64 `json:"due,omitempty"`
	// Behind lists the sessions that are quarantined. Each must catch up from the log before it takes a new message.
	Behind []string `json:"behind,omitempty"`
	// Survey tells the owner to look at every session: Due did not fit, or the summaries or offers were lost.
	Survey bool `json:"survey,omitempty"`
	// Trimmed is the last range that the log dropped before the partition had read it.
	Trimmed *Trimmed `json:"trimmed,omitempty"`
}

// Trimmed is a range of log sequences that is gone. There is no way to tell which sessions it held, if any.
type Trimmed struct {
	From    uint64 `json:"from"`
	Through uint64 `json:"through"`
}

// ReadCheckpoint returns a partition's checkpoint and its revision. One that is missing or unreadable is the zero
// Checkpoint, which starts at the log's beginning.
func ReadCheckpoint(ctx context.Context, bucket *store.Bucket, partition int) (Checkpoint, uint64, error) {
	value, revision, err := bucket.Get(ctx, subjects.CheckpointKey(partition))
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return Checkpoint{}, 0, err
	}
	var c Checkpoint
	if jsonx.Unmarshal(value, &c) != nil {
		c = Checkpoint{}
	}
	return c, revision, nil
}
