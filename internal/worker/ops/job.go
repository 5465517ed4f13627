package ops

import (
	"context"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/snapshot"
)

// job is the work on one session.
type job struct {
	*snapshot.Session
	through snapshot.LogPosition // how much of the log it wants
	spill   bool                 // it may write pages to free memory
	// finish is called once the session is folded that far, or as far as the log goes. It returns what is wrong, if anything.
	finish func(context.Context) (*Problem, error)

	id             string
	first          uint64 // the sequence of its first message
	bytes, unsaved int
	spilled        bool
}

// How much of the log a session takes in between two spills: as a rule, and when its lane is short of memory.
const spillBytes, tightSpillBytes = 1 << 20, 64 << 10

func (j *job) apply(ctx context.Context, m envelope.Message, spillAt int) error {
	if err := j.Apply(ctx, m); err != nil {
		return err
	}
	if j.unsaved += len(m.Data); !j.spill || j.unsaved < spillAt {
		return nil
	}
	if !j.spilled {
		if err := j.Replaceable(ctx); err != nil {
			return err
		}
	}
	j.unsaved, j.spilled = 0, true
	return j.Spill(ctx)
}
