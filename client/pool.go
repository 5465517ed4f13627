package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/agentfold/agentfold/internal/base/syncx"
	"github.com/agentfold/agentfold/internal/write/pool"
	"github.com/agentfold/agentfold/subjects"
)

const (
	defaultDrain = 25 * time.Second // Kubernetes kills a pod 30 s after SIGTERM
	listenDelay  = 50 * time.Millisecond
)

// Pool describes one replica of a pool of runtimes. The zero value serves every session.
type Pool struct {
	// Prefix limits the pool to a tenant's sessions, as a token's prefix does. Sessions limits it to a list, or adds one.
	Prefix   string
	Sessions []string
	// Concurrency is how many turns this replica runs at once. The default is 16.
	Concurrency int
	// MaxAttempts above 1 runs a turn again if its replica dies or gives it up. Its tools may then run twice.
	MaxAttempts int
	// Drain is how long the turns that are running get to finish once the context has ended. The default is 25 s.
	Drain time.Duration
	// Name and Lease are as in SessionOptions.
	Name  string
	Lease time.Duration
}

// Serve runs handle for each prompt that this replica wins, in any session of the pool. Start any number of replicas: a
// prompt runs on one of them, and a session's turns run one at a time, in order. handle is as for Session.Serve, and must
// not return before the work that it started has ended. If it panics, its turn fails.
//
// When ctx ends, Serve takes no more prompts, lets the running turns finish, and returns ctx's cause. A turn that takes
// longer than Drain has its context cancelled, and is interrupted.
func (c *Client) Serve(ctx context.Context, p Pool, handle func(context.Context, *Turn) error) error {
	if err := checkLease(p.Lease); err != nil {
		return err
	}
	if p.MaxAttempts < 0 || p.Drain < 0 {
		return errors.New("MaxAttempts and Drain cannot be negative; leave them 0 for the defaults")
	}
	for _, session := range p.Sessions {
		if err := subjects.CheckSession(session); err != nil {
			return err
		}
	}
	ctx, release := syncx.Either(ctx, c.life)
	defer release()
	turns, release := syncx.Linger(ctx, cmp.Or(p.Drain, defaultDrain))
	defer release()
	options := pool.Options{
		Scope: subjects.Scope{All: p.Prefix == "" && len(p.Sessions) == 0, Prefix: p.Prefix, Sessions: p.Sessions},
		Name:  p.Name, Lease: p.Lease, MaxAttempts: p.MaxAttempts, Concurrency: p.Concurrency, Early: true,
	}
	guarded, done := c.denials.Guard(ctx, `Subscription to "`+string(c.ns)+".epoch.", "$JS.ACK."+c.ns.OffersStream())
	return done(pool.Serve(guarded, c.names, options, func(claim *pool.Claim) { c.runClaim(turns, claim, handle) }))
}

// runClaim runs one turn in a runtime of its own. Whatever fails here, the lease runs out and the turn is interrupted.
func (c *Client) runClaim(ctx context.Context, claim *pool.Claim, handle func(context.Context, *Turn) error) {
	s, err := c.newSession(claim.Item.SessionID, claim.Runtime)
	s.listener.since, s.listener.delay = claim.Since, listenDelay
	c.claims.Store(s.ID(), claim.Seq)
	defer func() {
		c.claims.CompareAndDelete(s.ID(), claim.Seq)
		s.listener.stop(errTurnEnded)
		// Close waits through an outage, so that a finished turn is not lost, but not for long past the drain.
		ctx, cancel := syncx.Linger(ctx, time.Second)
		defer cancel()
		_ = s.Close(ctx)
	}()
	if err != nil {
		return
	}
	turnCtx, release := syncx.Either(ctx, s.life)
	defer release()
	if turn, err := s.startClaimed(turnCtx, claim); err == nil {
		_ = turn.run(turnCtx, func(ctx context.Context, turn *Turn) (err error) {
			defer func() {
				if cause := recover(); cause != nil { // one session must not take the replica's other turns along
					err = fmt.Errorf("the handler panicked: %v", cause)
				}
			}()
			return handle(ctx, turn)
		})
	}
}
