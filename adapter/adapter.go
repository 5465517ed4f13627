// Package adapter converts what an agent prints into agentfold events. Convert reads a built-in format, or any other
// with an Adapter of your own. It is the code behind "agentfold publish" and "agentfold project", so it gives the same
// events with the same ids.
package adapter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// Adapter translates the records of one input, in order. What it returns must depend only on the records so far, and
// not on a clock or on random numbers, so that converting an input again repeats its events.
type Adapter interface {
	// Opening reports whether other runs could begin with this very record, such as {"type":"start"}. Convert holds such
	// records back until one comes that tells the run apart, and derives their IDs from that one.
	Opening(record Record) bool
	// Translate returns the events of one record, or none for a kind of record that it does not know. Convert sets their
	// RuntimeID, and their EventID if it is empty. An error makes the record a bad line; its events are still published.
	Translate(record Record) ([]envelope.Event, error)
	// End returns the events that the end of the input implies. The id serves as a Record's ID does.
	End(id string) []envelope.Event
}

// Record is one JSON object of an input.
type Record struct {
	// Data is the object's text, which is valid JSON and UTF-8. It is overwritten once its events are published.
	Data []byte
	// ID is a hash of the input up to here. Derive the ids of turns and messages from it. It is empty in Opening.
	ID string

	members jsonx.Object // Data, parsed once for the hash and the built-in adapters
}

// Sink takes events, which are valid only during the call. A *client.Publisher is a Sink. An error that wraps
// envelope.ErrInvalidEvent refuses that call's events and makes their record a bad line; any other ends the conversion.
type Sink interface {
	Publish(ctx context.Context, events ...*envelope.Event) error
}

// SinkFunc is a Sink that takes one event at a time, such as a projection.Projector's Apply.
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

// Options say how to read an input.
type Options struct {
	// Format is one of Formats; the default is "events". With an Adapter it is a name of your own, and starts the runtime id.
	Format string
	// Adapter, if set, translates the input. It must not have read another.
	Adapter Adapter
	// Prompt is what the user asked, for an input that does not hold it. It is hashed into every id. A built-in format
	// also publishes it; an Adapter has to do that itself.
	Prompt string
	// Growing says that the input is a file that may grow. Opening records at its end are then left for the next time.
	Growing bool
	// Recorded says that the input is not live. What it gives no time for then has none, instead of the time of the import.
	// It does not apply to the format "events".
	Recorded bool
	// Validate, if set, sees each event of the format "events", with its session id. An error makes its line a bad one.
	Validate func(*envelope.Event) error
	// OnBadLine, if set, is called for each bad line as it is found.
	OnBadLine func(BadLine)
}

// Check returns what is wrong with the options, or nil. Convert calls it too.
func (o Options) Check() error {
	_, err := o.format()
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
	Events   int  // given to the sink for the valid lines
	BadLines int  // replaced by an event.invalid
	MidTurn  bool // the input ended while a turn was open
	Held     int  // the opening records at the end of a Growing input, which were not published
}

// Convert reads input to its end and gives the events of each record to sink as soon as the record is whole. Bad lines
// are counted in the result and are not an error. After a *FormatError the sink has been given nothing. Convert does not
// flush the sink, and does not interrupt a read that is blocked when ctx ends.
func Convert(ctx context.Context, input io.Reader, sink Sink, options Options) (Result, error) {
	c, err := newConverter(sink, options)
	if err != nil {
		return Result{}, err
	}
	for records := newSource(ctx, input); err == nil; {
		var record envelope.Record
		if record, err = records.next(); errors.Is(err, io.EOF) {
			err = c.end(ctx)
			break
		} else if err == nil {
			err = cmp.Or(c.read(ctx, record), ctx.Err())
		}
	}
	return c.result, err
}
