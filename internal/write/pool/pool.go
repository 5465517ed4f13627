package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/subjects"
)

const (
	// DefaultConcurrency is how many turns a replica runs at once unless it says otherwise.
	DefaultConcurrency = 16
	// headStart is how long an idle runtime that still holds a session gets to claim a prompt before a pool does.
	headStart = 250 * time.Millisecond
	// freshOffer is the age up to which an offer's sequence is trusted. An older one may be of a log that has been replaced.
	freshOffer = 5 * time.Second
	// ClockSkew is how far the clocks of the servers that lead the log and the inboxes may be apart.
	ClockSkew = 10 * time.Minute
)

// Options describe a replica of a pool. Replicas with the same Scope are one pool.
type Options struct {
	Scope       subjects.Scope
	Name        string // starts the id of each claim's runtime
	Lease       time.Duration
	MaxAttempts int
	Concurrency int // for Serve
	// Early lets a claim win as soon as the log has it. Otherwise it also waits until the snapshot has it.
	Early bool
}

// NewRuntime returns a runtime with a new epoch and id, for one claim.
func (o Options) NewRuntime() Runtime {
	label := newLabel()
	return Runtime{ID: strings.TrimPrefix(o.Name+"-"+label, "-"), Epoch: envelope.EpochLabel(label), Lease: o.Lease, MaxAttempts: o.MaxAttempts}
}

// Take waits until it has won a claim in the scope, under a new epoch and runtime id. A claim that has been sent when ctx
// ends is seen through, so Take may return one a moment after that.
func Take(ctx context.Context, st *store.Store, o Options) (*Claim, error) {
	for {
		next, err := nextOffer(ctx, st, o.Scope)
		if err != nil {
			return nil, err
		}
		if claim, err := next.claim(ctx, st, o); claim != nil || err != nil {
			return claim, err
		}
	}
}

// Next waits for a prompt or an answer that is worth a claim, and claims nothing. Until a claim for it has been decided, it
// is offered again after every store.AckWait, so nothing is lost if the caller goes away.
func Next(ctx context.Context, st *store.Store, scope subjects.Scope) (envelope.InboxItem, error) {
	next, err := nextOffer(ctx, st, scope)
	if err != nil {
		return envelope.InboxItem{}, err
	}
	return *next.Item, nil
}

// Serve calls run, on a goroutine of its own, for each claim that it wins, with at most Concurrency at once. When ctx ends
// or taking work fails, it waits for those calls and returns the cause.
func Serve(ctx context.Context, st *store.Store, o Options, run func(*Claim)) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	served := time.Now()
	return FillSlots(ctx, o.Concurrency, func() (job func(), err error) {
		next, err := nextOffer(ctx, st, o.Scope)
		for errors.Is(err, store.ErrNotSetUp) && time.Since(served) > time.Second { // it was there, so a worker will recreate it
			if err = retry.Sleep(ctx, headStart); err == nil {
				next, err = nextOffer(ctx, st, o.Scope)
			}
		}
		return func() {
			if claim, err := next.claim(ctx, st, o); claim != nil {
				run(claim)
			} else if err != nil && !errors.Is(err, store.ErrNotSetUp) {
				fail(err)
			}
		}, err
	})
}

// FillSlots is the loop of Serve, for any source of work. Whenever one of a replica's slots is free, it waits for next, and
// runs that job in the slot. When ctx ends or next fails, it waits for the jobs and returns the cause.
func FillSlots(ctx context.Context, concurrency int, next func() (job func(), err error)) error {
	if concurrency < 0 {
		return errors.New("the concurrency cannot be negative")
	}
	var running sync.WaitGroup
	defer running.Wait()
	for slots := make(chan struct{}, cmp.Or(concurrency, DefaultConcurrency)); ; {
		select {
		case slots <- struct{}{}:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		job, err := next()
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		running.Go(func() {
			defer func() { <-slots }()
			job()
		})
	}
}

// offered is an offer that has been delivered to this replica.
type offered struct {
	envelope.Offer
	delivery *store.Delivery
}

// nextOffer waits for an offer that is worth a claim.
func nextOffer(ctx context.Context, st *store.Store, scope subjects.Scope) (*offered, error) {
	if !scope.All && scope.Prefix == "" && len(scope.Sessions) == 0 {
		return nil, errors.New("the pool's scope holds no session")
	}
	for queue := queueOf(st.NS, scope); ctx.Err() == nil; {
		delivery, err := st.Pull(ctx, queue)
		if err != nil {
			return nil, cmp.Or(context.Cause(ctx), err)
		}
		next := &offered{delivery: delivery}
		switch {
		case jsonx.Unmarshal(delivery.Data, &next.Offer) != nil || next.Item == nil || !scope.Covers(next.SessionID):
			delivery.Ack() // the offer is written again when it has an item
		case next.Held && !delivery.Again:
			delivery.Return(headStart)
		default:
			next.Item.SessionID = next.SessionID
			return next, nil
		}
	}
	return nil, context.Cause(ctx)
}

// claim returns nil and no error if the claim lost. A worker offers the session again after any verdict, if work waits.
func (next *offered) claim(ctx context.Context, st *store.Store, o Options) (*Claim, error) {
	c := &claimant{st: st, runtime: o.NewRuntime(), item: *next.Item}
	if o.Early && !next.delivery.Again && time.Since(next.AsOf.Time).Abs() < freshOffer {
		c.winsAfter = next.AsOf.Seq
	}
	release := next.delivery.Hold()
	claim, err := c.claim(ctx, false)
	release()
	switch {
	case err == nil:
		claim.Since = next.AsOf.Time.Add(-ClockSkew)
	case !Lost(err):
		next.delivery.Return(0)
		return nil, err
	}
	next.delivery.Ack()
	return claim, nil
}

var plainPrefix = regexp.MustCompile(`^([A-Za-z0-9-]{1,32}\.){1,4}$`)

// queueOf names a scope's consumer. That of a prefix such as "acme." is "pool_acme", which a NATS permission can name.
func queueOf(ns subjects.Namespace, scope subjects.Scope) store.Queue {
	q := store.Queue{Stream: ns.OffersStream(), Name: "pool", Filter: filterOf(ns, scope)}
	switch {
	case scope.All:
	case len(scope.Sessions) == 0 && plainPrefix.MatchString(scope.Prefix):
		q.Name += "_" + strings.ReplaceAll(strings.TrimSuffix(scope.Prefix, "."), ".", "_")
	default:
		scope.Sessions = slices.Sorted(slices.Values(scope.Sessions))
		q.Name += fmt.Sprintf("-%x", xxh3.Hash128(jsonx.Must(&scope)).Bytes())
	}
	return q
}

// filterOf returns a subject filter that matches at least a scope's offers. A filter can end only at a dot.
func filterOf(ns subjects.Namespace, scope subjects.Scope) string {
	switch {
	case scope.All:
	case scope.Prefix == "" && len(scope.Sessions) == 1:
		return ns.Offer(scope.Sessions[0])
	case len(scope.Sessions) == 0:
		if tokens := plainTokens.FindString(scope.Prefix); tokens != "" {
			return ns.OfferPrefix() + tokens + ">"
		}
	}
	return ns.OfferPrefix() + ">"
}

var plainTokens = regexp.MustCompile(`^([A-Za-z0-9_-]+\.)+`)

// Backlog is the work that waits for a runtime.
type Backlog struct {
	// Prompts counts the prompts, and the answers to durable requests. Ready is how many can be claimed now: at most one
	// in each session, and none in a session that is busy.
	Prompts int     `json:"prompts"`
	Ready   int     `json:"ready"`
	Seconds float64 `json:"seconds"` // how long the oldest has waited
}

// Waiting returns the backlog of a scope. Its cost is that of the sessions in which something waits.
func Waiting(ctx context.Context, st *store.Store, scope subjects.Scope) (b Backlog, err error) {
	offers := map[string]envelope.Offer{} // one that is written during the scan comes twice
	err = st.Scan(ctx, store.Reader{Stream: st.Offers.Stream, Filters: []string{filterOf(st.NS, scope)}, Handle: func(r *store.Record) error {
		var offer envelope.Offer
		if jsonx.Unmarshal(r.Data, &offer) == nil && scope.Covers(offer.SessionID) {
			if offer.Item != nil {
				offer.Item = new(envelope.InboxItem)
			}
			offers[offer.SessionID] = offer
		}
		return nil
	}})
	for _, offer := range offers {
		if b.Prompts += offer.Waiting; offer.Item != nil {
			b.Ready++
		}
		b.Seconds = max(b.Seconds, time.Since(offer.Since).Seconds())
	}
	return b, err
}
