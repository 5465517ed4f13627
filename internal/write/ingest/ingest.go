// Package ingest publishes a file, a pipe or a request body to a session. To adapter.Convert it adds what belongs to one
// publication and not to the input: the lease, a new epoch, and following a file.
package ingest

import (
	"cmp"
	"context"
	"io"
	"time"

	"github.com/agentfold/agentfold/adapter"
	"github.com/agentfold/agentfold/internal/base/syncx"
)

// Options say how to publish an input.
type Options struct {
	adapter.Options
	// NewEpoch opens an epoch under a fresh label and stamps it on every event.
	NewEpoch bool
	// Label, if set, is that label. With Join, it names an epoch that is open and a runtime in it, whose events these are.
	Label string
	Join  bool
	// Lease, unless zero, is the length of the lease that is held while work is open. If the input ends in mid-turn, a
	// Growing one leaves the lease to run out, and any other declares its runtime lost at once.
	Lease time.Duration
}

// Run is adapter.Convert with a lease and an epoch.
func Run(ctx context.Context, input io.Reader, sink adapter.Sink, options Options) (adapter.Result, error) {
	return run(ctx, input, newOutlet(sink, options), options)
}

func run(ctx context.Context, input io.Reader, out *outlet, options Options) (adapter.Result, error) {
	// The last events and the lease must be sent also when the input was cut off, which usually ends ctx too.
	last, cancel := Linger(ctx)
	defer cancel()
	out.begin(last)
	result, err := adapter.Convert(ctx, input, out, options.Options)
	if err == nil {
		err = out.Publish(last) // a new epoch opens even if the input is empty
	}
	return result, cmp.Or(err, out.endLease(result.MidTurn || err != nil, options.Growing))
}

// Linger returns a context that ends five seconds after ctx: the time to send an input's last events.
func Linger(ctx context.Context) (context.Context, context.CancelFunc) {
	return syncx.Linger(ctx, 5*time.Second)
}
