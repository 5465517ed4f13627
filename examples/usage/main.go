// This projection adds up each session's tokens and cost, and prints the sums by tenant. A tenant is the part of a session's
// id before the first dot.
//
//	go run ./examples/usage
//	go run ./examples/usage report
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentfold/agentfold/consumer"
)

// Usage is the state of one session.
type Usage struct {
	InputTokens  int64   `json:"inputTokens"`
	OutputTokens int64   `json:"outputTokens"`
	CostUSD      float64 `json:"costUsd"`
}

func (u *Usage) add(more Usage) {
	*u = Usage{u.InputTokens + more.InputTokens, u.OutputTokens + more.OutputTokens, u.CostUSD + more.CostUSD}
}

func apply(u *Usage, e consumer.Event) error {
	if e.LoggedAt.IsZero() { // otherwise it is a copy of an event that was paid for in another session
		u.add(Usage{e.Usage.InputTokens, e.Usage.OutputTokens, e.CostUSD})
	}
	return nil
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	command := project
	if slices.Equal(os.Args[1:], []string{"report"}) {
		command = report
	} else if len(os.Args) > 1 {
		log.Fatal("usage: go run ./examples/usage [report]")
	}
	nc, err := nats.Connect(os.Getenv("AGENTFOLD_NATS_URL"), nats.MaxReconnects(-1))
	if err == nil {
		err = command(ctx, nc)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func project(ctx context.Context, nc *nats.Conn) error {
	worker, err := consumer.NewProjection(ctx, nc, consumer.Config{}, consumer.Projection[Usage]{Name: "usage", Version: 1, Apply: apply})
	if err != nil {
		return err
	}
	return worker.Run(ctx)
}

// report needs nothing but the stock NATS client.
func report(ctx context.Context, nc *nats.Conn) error {
	js, err := jetstream.New(nc)
	if err != nil {
		return err
	}
	bucket, err := js.KeyValue(ctx, "agent_usage_v1")
	if err != nil {
		return err
	}
	keys, err := bucket.ListKeysFiltered(ctx, "session.>")
	if err != nil {
		return err
	}
	tenants, seen := map[string]Usage{}, map[string]bool{}
	for key := range keys.Keys() {
		if seen[key] { // a key that is written meanwhile comes twice
			continue
		}
		seen[key] = true
		entry, err := bucket.Get(ctx, key)
		if err != nil {
			return err
		}
		var value struct {
			SessionID string
			State     Usage
		}
		if err := json.Unmarshal(entry.Value(), &value); err != nil {
			return err
		}
		tenant, _, _ := strings.Cut(value.SessionID, ".")
		value.State.add(tenants[tenant])
		tenants[tenant] = value.State
	}
	for _, tenant := range slices.Sorted(maps.Keys(tenants)) {
		u := tenants[tenant]
		fmt.Printf("%q: %d tokens in, %d out, $%.2f\n", tenant, u.InputTokens, u.OutputTokens, u.CostUSD)
	}
	return ctx.Err()
}
