package sessions

import (
	"context"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
)

// CheckEpoch reports whether an epoch is a session's current one, and whether it has been replaced. latest, if not nil, is
// the sender's latest event of that epoch: the repeat of one that was applied in its time is not fenced.
func CheckEpoch(ctx context.Context, st *store.Store, session string, epoch envelope.Epoch, latest *envelope.Event) (current, fenced bool, err error) {
	verdict, trial := projection.Fenced, false
	fold, err := Current(ctx, st, session, func(o *projection.Outcome) {
		if trial {
			verdict = o.Verdict
		}
	})
	if err != nil {
		return false, false, err
	}
	p := fold.Projector()
	if replaced, err := p.Replaced(epoch); err != nil || !replaced {
		return err == nil && p.Runtime().EpochLabel == epoch, false, err
	}
	if trial = latest != nil; trial {
		err = p.Apply(latest)
	}
	return false, err == nil && verdict == projection.Fenced, err
}
