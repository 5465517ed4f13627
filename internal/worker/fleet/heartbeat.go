// Package fleet is what workers share with each other and with their operators: who is there, who owns which
// partition, and how far each partition has come.
package fleet

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/subjects"
)

const (
	kindHeartbeat = "heartbeat"
	kindRollCall  = "rollcall"
)

// subject returns the subject of one kind of message among a projection's workers. Each projection is a fleet of its own.
func subject(ns subjects.Namespace, p subjects.Projection, kind string) string {
	if p != (subjects.Projection{}) {
		kind = "projection." + p.String() + "." + kind
	}
	return ns.Workers(kind)
}

// Heartbeat is what a worker says about itself.
type Heartbeat struct {
	ID         string    `json:"id"` // new for every run
	Host       string    `json:"host,omitempty"`
	Started    time.Time `json:"started"`
	Partitions []int     `json:"partitions"`
	Sessions   int       `json:"sessions"`          // in memory
	Lag        uint64    `json:"lag"`               // messages that are not in a snapshot yet
	LagSeconds float64   `json:"lagSeconds"`        // about the age of the oldest of them
	Problem    string    `json:"problem,omitempty"` // why it is not ready
	Leaving    bool      `json:"leaving,omitempty"`
}

func parseHeartbeat(data []byte) (beat Heartbeat, ok bool) {
	err := jsonx.Unmarshal(data, &beat)
	return beat, err == nil && beat.ID != ""
}

// Ask returns the built-in workers that answer within wait, by id. If none listens it returns at once.
func Ask(ctx context.Context, nc *nats.Conn, ns subjects.Namespace, wait time.Duration) ([]Heartbeat, error) {
	return AskProjection(ctx, nc, ns, subjects.Projection{}, wait)
}

// AskProjection is Ask for the workers of one projection.
func AskProjection(ctx context.Context, nc *nats.Conn, ns subjects.Namespace, p subjects.Projection, wait time.Duration) ([]Heartbeat, error) {
	answers, err := nc.SubscribeSync(nc.NewInbox())
	if err != nil {
		return nil, err
	}
	defer answers.Unsubscribe() //nolint:errcheck // it fails only on a closed connection
	if err := nc.PublishRequest(subject(ns, p, kindRollCall), answers.Subject, nil); err != nil {
		return nil, err
	}
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	found := map[string]Heartbeat{}
	for {
		msg, err := answers.NextMsgWithContext(waiting)
		if err != nil {
			if waiting.Err() == nil && !errors.Is(err, nats.ErrNoResponders) {
				return nil, err
			}
			return slices.SortedFunc(maps.Values(found), func(a, b Heartbeat) int { return strings.Compare(a.ID, b.ID) }), ctx.Err()
		}
		if beat, ok := parseHeartbeat(msg.Data); ok {
			found[beat.ID] = beat
		}
	}
}
