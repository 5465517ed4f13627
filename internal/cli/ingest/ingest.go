// Package ingest is the one pipeline from the text of a file, a pipe or a request body to canonical events. It cuts
// records, tells their format, derives ids, reports bad lines and keeps the input's lease.
package ingest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/projection"
)

// Sink takes events, one call at a time. They are valid only during the call. A *client.Publisher is a Sink; flushing
// it is left to the caller.
type Sink interface {
	Publish(ctx context.Context, events ...*envelope.Event) error
}

// SinkFunc is a Sink that takes one event after another.
type SinkFunc func(*envelope.Event) error

// Publish calls f for each event.
func (f SinkFunc) Publish(_ context.Context, events ...*envelope.Event) error {
	for _, e := range events {
		if err := f(e); err != nil {
			return err
		}
	}
	return nil
}

// DefaultLease is how long a session waits for a publisher that has gone silent.
const DefaultLease = projection.DefaultLease

// Options say how to read an input.
type Options struct {
	// Format is one of Formats. The default is Events.
	Format string
	// Prompt is what the user asked, for an input that does not hold it. It is part of the input's identity.
	Prompt string
	// NewEpoch opens an epoch under a fresh label and stamps it on every event.
	NewEpoch bool
	// Lease, unless zero, is the length of the lease that an adapter's input holds while it has work open.
	Lease time.Duration
	// Growing marks a regular file, whose end need not be its runtime's. If it ends in mid-turn, the lease is left to
	// lapse; for any other input the runtime is declared lost at once.
	Growing bool
	// Vet, if set, sees each event of the format Events with its session id. An error makes its line a bad one.
	Vet func(*envelope.Event) error
	// Unfit, if set, is wrapped by the sink's errors that concern only the events of that call. Their line is a bad one.
	Unfit error
	// OnBadLine, if set, hears of each bad line at once.
	OnBadLine func(BadLine)
}

// Check returns what is wrong with the options, or nil. Run and Follow call it too.
func (o Options) Check() error {
	f, err := lookup(o.Format)
	if err == nil && o.Prompt != "" && f.adapter == nil {
		return fmt.Errorf("the format %q takes no prompt; put a turn.submitted event in the input, or name its format", Events)
	}
	return err
}

// BadLine is a record that could not be read. The sink gets an event.invalid in its place.
type BadLine struct {
	Line  int
	Cause error
}

func (b BadLine) Error() string { return fmt.Sprintf("line %d: %v", b.Line, b.Cause) }

// Result says what became of an input.
type Result struct {
	Events   int // given to the sink for the valid lines
	BadLines int
	// MidTurn reports that the input ended while a turn was open.
	MidTurn bool
	// Waiting counts the last lines of a growing file that only open a run. They are published once more follows.
	Waiting int
}

// Run reads input to its end and gives its events to sink, each as soon as its record is whole. Bad lines are no error:
// see Result.BadLines. With a *FormatError the sink has been given nothing. Run does not interrupt a blocked read when
// ctx ends; input must do that itself.
func Run(ctx context.Context, input io.Reader, sink Sink, options Options) (Result, error) {
	if err := options.Check(); err != nil {
		return Result{}, err
	}
	return run(ctx, input, newOutlet(sink, options), options)
}

func run(ctx context.Context, input io.Reader, out *outlet, options Options) (Result, error) {
	p := newPipeline(out, options)
	stop := out.keepLease(ctx)
	records := newSource(input)
	err := p.readAll(ctx, records)
	stop()

	// The lease must be settled also when the input was cut off, which usually ends ctx too.
	last, cancel := Linger(ctx)
	defer cancel()
	if errors.Is(err, io.EOF) {
		err = p.end(last)
	}
	p.result.MidTurn = p.out.Turn != ""
	if settled := out.endLease(last, p.result.MidTurn || err != nil, options.Growing); err == nil {
		err = settled
	}
	return p.result, err
}

// Linger returns a context that ends five seconds after ctx: the time to send an input's last events.
func Linger(ctx context.Context) (context.Context, context.CancelFunc) {
	last, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(5*time.Second, cancel) })
	return last, func() {
		stop()
		cancel()
	}
}
