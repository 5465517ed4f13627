// A user's program in a module of its own. It converts standard input with a built-in format or with its own adapter.
// Given a session it publishes the events, and otherwise prints the state that they fold to.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"log"
	"os"

	"github.com/agentfold/agentfold/adapter"
	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/projection"
)

// notes reads lines like {"note":"Hello"}. Each is a whole turn.
type notes struct{}

func (notes) Opening(adapter.Record) bool { return false }

func (notes) End(string) []envelope.Event { return nil }

func (notes) Translate(record adapter.Record) ([]envelope.Event, error) {
	var line struct{ Note string }
	if err := json.Unmarshal(record.Data, &line); err != nil {
		return nil, err
	}
	payload, err := json.Marshal(map[string]string{"text": line.Note})
	return []envelope.Event{
		{Type: envelope.TurnStarted, TurnID: record.ID},
		{Type: envelope.ModelCompleted, TurnID: record.ID, Payload: payload},
		{Type: envelope.TurnCompleted, TurnID: record.ID},
	}, err
}

func main() {
	var options adapter.Options
	flag.StringVar(&options.Format, "format", "", "notes, or a built-in format")
	flag.StringVar(&options.Prompt, "prompt", "", "what the user asked")
	flag.Parse()
	if options.Format == "notes" {
		options.Adapter = notes{}
	}
	run := project
	if flag.NArg() > 0 {
		run = publish
	}
	if err := run(context.Background(), options); err != nil {
		log.Fatal(err)
	}
}

func project(ctx context.Context, options adapter.Options) error {
	var events []envelope.Event
	_, err := adapter.Convert(ctx, os.Stdin, adapter.SinkFunc(func(e *envelope.Event) error {
		events = append(events, e.Clone())
		return nil
	}), options)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(projection.Project(events, projection.Options{}))
}

func publish(ctx context.Context, options adapter.Options) error {
	c, err := client.Connect(ctx, client.Config{URL: os.Getenv("AGENTFOLD_NATS_URL")})
	if err != nil {
		return err
	}
	defer c.Close()
	publisher, err := c.Publisher(flag.Arg(0))
	if err != nil {
		return err
	}
	_, err = adapter.Convert(ctx, os.Stdin, publisher, options)
	return errors.Join(err, publisher.Close(ctx))
}
