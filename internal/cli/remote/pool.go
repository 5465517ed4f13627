package remote

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/base/syncx"
	"github.com/agentfold/agentfold/internal/write/pool"
	"github.com/agentfold/agentfold/projection"
)

// Serve is pool.Serve. A scope of all sessions means those of the token.
func (c *Client) Serve(ctx context.Context, o pool.Options, run func(*pool.Claim)) error {
	return pool.FillSlots(ctx, o.Concurrency, func() (job func(), err error) {
		claim, err := c.take(ctx, o)
		return func() { run(claim) }, err
	})
}

// take is pool.Take.
func (c *Client) take(ctx context.Context, o pool.Options) (*pool.Claim, error) {
	// Get one quick answer first. Without it, a gateway that restarts during the first long poll would look like a wrong URL.
	if !c.reached.Load() {
		if err := c.call(ctx, "/v1/me", nil, &struct{}{}); err != nil {
			return nil, err
		}
	}
	for {
		var work struct {
			Item *envelope.InboxItem `json:"item"`
		}
		if err := c.call(ctx, "/v1/work", &o.Scope, &work); err != nil {
			return nil, err
		}
		if work.Item == nil {
			continue
		}
		if claim, err := c.tryClaim(ctx, o.NewRuntime(), *work.Item); !pool.Lost(err) {
			return claim, err
		}
	}
}

// tryClaim is pool.TryClaim.
func (c *Client) tryClaim(caller context.Context, runtime pool.Runtime, item envelope.InboxItem) (*pool.Claim, error) {
	path, err := sessionPath(item.SessionID)
	if err = cmp.Or(context.Cause(caller), err); err != nil {
		return nil, err
	}
	ctx, release := syncx.Linger(caller, pool.VerdictGrace)
	defer release()
	runtime.Lease = cmp.Or(runtime.Lease, projection.DefaultLease)
	request := map[string]any{
		"claimId": rand.Text(), "epoch": runtime.Epoch, "runtimeId": runtime.ID, "leaseMs": runtime.Lease.Milliseconds(),
		"maxAttempts": runtime.MaxAttempts, "serial": runtime.Serial, "item": &item,
	}
	for {
		var won struct {
			AfterSeq uint64 `json:"afterSeq"`
			Since    int64  `json:"since"`
		}
		sent := time.Now()
		switch err := c.call(ctx, path+"/claims", request, &won); {
		case err != nil && ctx.Err() != nil:
			return nil, fmt.Errorf("%w (%w)", context.Cause(caller), pool.ErrUndecided)
		case err != nil:
			return nil, err
		case time.Since(sent) < runtime.Lease: // an older verdict may be void, and repeating the claim renews its lease
			if item.Kind == envelope.InboxPrompt {
				item.Attempt = max(item.Attempt, 1)
			}
			return &pool.Claim{Runtime: runtime, Item: item, Seq: won.AfterSeq, Since: time.UnixMilli(won.Since)}, nil
		}
	}
}

// AwaitClaim is pool.AwaitClaim.
func (c *Client) AwaitClaim(ctx context.Context, runtime pool.Runtime, item envelope.InboxItem) (claim *pool.Claim, err error) {
	err = retry.Backoff{Min: 100 * time.Millisecond, Max: 5 * time.Second}.Do(ctx, func() (again bool, err error) {
		claim, err = c.tryClaim(ctx, runtime, item)
		return errors.Is(err, pool.ErrBusy), err
	})
	return claim, err
}
