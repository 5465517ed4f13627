// These are the Go blocks of the docs of 0.1.0. The first argument picks one.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/consumer"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/projection"
)

var url = os.Getenv("AGENTFOLD_NATS_URL")

func main() {
	ctx := context.Background()
	switch os.Args[1] {
	case "runtime":
		runtime(ctx)
	case "follow":
		follow(ctx)
	case "watch":
		check(watch(ctx))
	case "library":
		library()
	case "worker":
		worker(ctx)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// runtimes.md
func runtime(ctx context.Context) {
	c, err := client.Connect(ctx, client.Config{URL: url})
	check(err)
	defer c.Close()
	session, err := c.Open(ctx, "hello")
	check(err)
	defer session.Close(ctx)
	check(session.Serve(ctx, func(ctx context.Context, turn *client.Turn) error {
		return turn.Text(ctx, "You said: "+turn.Prompt)
	}))
}

// runtimes.md, "Following a turn"
func follow(ctx context.Context) {
	c, err := client.Connect(ctx, client.Config{URL: url})
	check(err)
	defer c.Close()

	turn, err := c.Run(ctx, "hello", client.Prompt{Text: "good morning"})
	check(err)
	for event, err := range turn.Events(ctx) {
		check(err)
		fmt.Print(event.Delta())
	}
	result, err := turn.Result(ctx) // Status, Text, StopReason, Usage, CostUSD
	check(err)
	fmt.Printf("\n%s: %s\n", result.Status, result.Text)
}

// ui.md, "The Go reader"
func watch(ctx context.Context) error {
	c, err := client.Connect(ctx, client.Config{URL: url})
	if err != nil {
		return err
	}
	defer c.Close()

	var view projection.View
	for update, err := range c.Watch(ctx, "hello", client.WatchOptions{Whole: true}) {
		if err != nil {
			return err
		}
		if update.Snapshot != nil {
			view = projection.View{}
			view.Apply(update.Snapshot.State.Patch())
		} else {
			view.Apply(update.Patch)
		}
		fmt.Println(view.Runtime().Status)
	}
	return nil
}

// state.md, "As a Go library"
func library() {
	events := []envelope.Event{{EventID: "1", Type: envelope.ModelCompleted, Payload: []byte(`{"text":"Hello"}`)}}
	state := projection.Project(events, projection.Options{})
	fmt.Println(state.Messages[0].Text)

	p := projection.New(projection.Options{})
	err := p.Apply(&envelope.Event{EventID: "1", Type: envelope.ModelDelta, Payload: []byte(`{"delta":"Hi"}`)})
	check(err)
	state = p.State()
	fmt.Println(state.Messages[0].Text)
	p.Hydrate(events) // replaces all that was applied
	fmt.Println(p.State().Messages[0].Text)
	p.Reset()
	fmt.Println(len(p.State().Messages))
}

// workers.md
func worker(ctx context.Context) {
	conn, err := nats.Connect(url)
	check(err)
	w, err := consumer.New(ctx, conn, consumer.Config{})
	check(err)
	fmt.Println("started")
	check(w.Run(ctx))
}
