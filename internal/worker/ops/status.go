// Package ops is what an operator does to a namespace: look at it, verify and rebuild its snapshots, and delete sessions.
// None of it needs a running worker.
package ops

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/worker/fleet"
	"github.com/agentfold/agentfold/internal/write/pool"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

// rollCall is how long workers have to answer.
const rollCall = 500 * time.Millisecond

// Status describes a namespace.
type Status struct {
	Namespace  subjects.Namespace `json:"namespace"`
	Partitions int                `json:"partitions"`
	fleetStatus
	Projections []Projection   `json:"projections"`
	Streams     []streamStatus `json:"streams"` // the log first
	Waiting     pool.Backlog   `json:"waiting"` // for a runtime
	totals
}

// fleetStatus describes the workers of the snapshots, or of one projection.
type fleetStatus struct {
	Workers  []fleet.Heartbeat `json:"workers"`
	Unowned  []int             `json:"unowned"`  // the partitions that no worker has
	SetAside []string          `json:"setAside"` // the sessions that their partitions have gone on without
	Lag      Lag               `json:"lag"`
}

// totals are sums over the sessions that are not deleted, as of their snapshots.
type totals struct {
	Sessions   int64 `json:"sessions"`
	Events     int64 `json:"events"` // applied
	Invalid    int64 `json:"invalid"`
	Fenced     int64 `json:"fenced"`
	Duplicates int64 `json:"duplicates"`
}

// streamStatus describes one of the namespace's streams or buckets.
type streamStatus struct {
	Name     string `json:"name"`
	Missing  bool   `json:"missing,omitempty"`
	Messages uint64 `json:"messages"`
	Bytes    uint64 `json:"bytes"`
	MaxBytes int64  `json:"maxBytes,omitzero"`
	Replicas int    `json:"replicas"`
	Current  int    `json:"current"` // the replicas that are up to date, the leader included
	Leader   string `json:"leader,omitempty"`

	id      string
	last    uint64
	created time.Time
}

// ReadStatus asks the workers and the server. It takes half a second if there are workers, and reads every summary.
func ReadStatus(ctx context.Context, st *store.Store) (*Status, error) {
	s := &Status{Namespace: st.NS, Partitions: st.Log.Partitions, Streams: make([]streamStatus, len(st.Streams()))}
	g, gctx := errgroup.WithContext(ctx)
	g.Go(func() (err error) {
		s.Workers, err = fleet.Ask(gctx, st.Conn, st.NS, rollCall)
		return err
	})
	for i, name := range st.Streams() {
		g.Go(func() (err error) {
			s.Streams[i], err = describe(gctx, st, name)
			return err
		})
	}
	g.Go(func() error { return s.sum(gctx, st) })
	g.Go(func() (err error) {
		if s.Waiting, err = pool.Waiting(gctx, st, subjects.Scope{All: true}); errors.Is(err, store.ErrNotSetUp) {
			return nil // Streams shows it as missing
		}
		return err
	})
	g.Go(func() (err error) {
		s.Projections, err = ReadProjections(gctx, st)
		return err
	})
	if err := g.Wait(); err != nil {
		return nil, err
	}
	log, snapshots := s.Streams[0], s.Streams[1]
	all, err := readCheckpoints(ctx, st, st.Snapshots, log.id, snapshots.id)
	if err != nil {
		return nil, err
	}
	return s, s.measureLag(ctx, st, log, all, func(ctx context.Context, session string) (snapshot.Coverage, error) {
		head, err := headOrEmpty(ctx, st, session)
		return cmp.Or(head, &snapshot.Head{}).Log, err
	})
}

func owner(workers []fleet.Heartbeat, partition int) string {
	for _, w := range workers {
		if slices.Contains(w.Partitions, partition) {
			return w.ID
		}
	}
	return ""
}

func describe(ctx context.Context, st *store.Store, name string) (streamStatus, error) {
	info, err := st.Info(ctx, name)
	if errors.Is(err, store.ErrNotSetUp) {
		return streamStatus{Name: name, Missing: true}, nil
	}
	if err != nil {
		return streamStatus{}, err
	}
	s := streamStatus{
		Name: name, Messages: info.State.Msgs, Bytes: info.State.Bytes, MaxBytes: max(info.Config.MaxBytes, 0),
		Replicas: info.Config.Replicas, Current: 1, id: store.ID(info), last: info.State.LastSeq, created: info.Created,
	}
	cluster := cmp.Or(info.Cluster, &jetstream.ClusterInfo{})
	if cluster.Name != "" { // a single server names itself, by a random id unless it was given a name
		s.Leader = cluster.Leader
	}
	for _, peer := range cluster.Replicas {
		if peer.Current && !peer.Offline {
			s.Current++
		}
	}
	return s, nil
}

// sum adds up the summaries.
func (t *totals) sum(ctx context.Context, st *store.Store) error {
	// A summary that is written during the scan comes twice, so the sums are taken afterwards.
	sessions := map[string]totals{}
	err := st.Sessions.Each(ctx, subjects.AllSessionKeys, func(key string, value []byte, _ uint64) error {
		var s snapshot.Summary
		if delete(sessions, key); jsonx.Unmarshal(value, &s) == nil && !s.Deleted {
			sessions[key] = totals{1, s.EventCount, s.Invalid, s.Fenced, s.Duplicates}
		}
		return nil
	})
	for _, s := range sessions {
		*t = totals{t.Sessions + 1, t.Events + s.Events, t.Invalid + s.Invalid, t.Fenced + s.Fenced, t.Duplicates + s.Duplicates}
	}
	if errors.Is(err, store.ErrNotSetUp) {
		return nil // Streams shows it as missing
	}
	return err
}
