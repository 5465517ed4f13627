// Package consumer is the worker: it reads its share of the log, folds each session and commits the snapshots.
// NewProjection and NewHandler put a function of your own on the same machinery.
//
// Workers keep nothing on disk and find each other by themselves. Nothing depends on their agreeing who owns a partition:
// every head is written by compare-and-set, so two owners only waste work.
//
// Package internal/worker/scheduler decides what to do when. This package does the I/O: run.go ties the parts together,
// jobs.go runs the scheduler's jobs, and builtin.go and maintenance.go hold what is particular to snapshots, and
// custom.go what is particular to users' projections.
package consumer

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/state/projections"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/worker/fleet"
	"github.com/agentfold/agentfold/subjects"
)

// DefaultMemoryBytes is the default of Config.MemoryBytes.
const DefaultMemoryBytes = 128 << 20

// Config configures a Worker. The zero value works.
type Config struct {
	Namespace subjects.Namespace
	// Domain is the JetStream domain that holds the streams. Set it when connecting through a leaf node.
	Domain string
	// Partitions and Replicas apply to streams that do not exist yet, and must match those that do. Zero takes what is
	// there, or else 32 partitions and, on a cluster, 3 replicas.
	Partitions, Replicas int
	// MaxBytes is what new streams divide among them on an account that requires each to have a size. Zero takes what
	// the account has left.
	MaxBytes int64
	// Retention deletes the sessions that have been idle for this long. Zero keeps them all. It is for New alone.
	Retention time.Duration
	// MemoryBytes bounds the sessions kept in memory; messages on their way to a snapshot take what they leave, and a
	// quarter as much again. With less, more sessions have to be restored when their next event comes.
	MemoryBytes int64
	// Logger defaults to slog.Default.
	Logger *slog.Logger
	// Metrics, if set, receives the worker's collectors.
	Metrics prometheus.Registerer
}

func (c *Config) streams(partitions int) store.Config {
	return store.Config{Namespace: c.Namespace, Domain: c.Domain, Partitions: partitions, Replicas: c.Replicas, MaxBytes: c.MaxBytes}
}

// Worker folds its share of one namespace's sessions.
type Worker struct {
	storeFull atomic.Bool

	config     Config
	conn       *nats.Conn
	log        *slog.Logger
	metrics    *metrics
	definition *definition  // nil for a built-in worker
	opened     *store.Store // as New found it; each run checks that it still stands

	// reassigned tells the run that share has changed.
	reassigned chan struct{}

	mu      sync.Mutex
	self    fleet.Heartbeat
	share   []int     // nil until the fleet has been asked
	checked time.Time // when the streams last answered
}

// New creates the streams and buckets that are missing, and refuses those that do not fit. The connection should
// reconnect without limit (nats.MaxReconnects(-1)), and must stay open until Run returns.
func New(ctx context.Context, nc *nats.Conn, config Config) (*Worker, error) {
	return newWorker(ctx, nc, config, nil)
}

func newWorker(ctx context.Context, nc *nats.Conn, config Config, d *definition) (*Worker, error) {
	if d != nil {
		if err := d.id.Check(); err != nil {
			return nil, err
		}
		if config.Retention != 0 {
			return nil, errors.New("a projection deletes no sessions; set the retention on the built-in workers")
		}
		config.Logger = cmp.Or(config.Logger, slog.Default()).With("projection", d.id.String())
	}
	if config.Retention < 0 || config.MemoryBytes < 0 {
		return nil, errors.New("a worker's retention and memory cannot be negative; use 0 for the default")
	}
	config.MemoryBytes = cmp.Or(config.MemoryBytes, DefaultMemoryBytes)
	st, err := store.Ensure(ctx, nc, config.streams(config.Partitions))
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname() // it only helps an operator to find the process
	id := strings.TrimPrefix(host+"-"+strings.ToLower(rand.Text()[:6]), "-")
	w := &Worker{
		config: config, definition: d, conn: nc, opened: st, reassigned: make(chan struct{}, 1),
		log:  cmp.Or(config.Logger, slog.Default()).With("worker", id),
		self: fleet.Heartbeat{ID: id, Host: host, Started: time.Now().UTC()},
	}
	if _, err := w.ensureBucket(ctx, st); err != nil {
		return nil, err
	}
	w.metrics, err = newMetrics(w, config.Metrics)
	return w, err
}

// ensureBucket returns the bucket that the worker writes to.
func (w *Worker) ensureBucket(ctx context.Context, st *store.Store) (*store.Bucket, error) {
	if w.definition == nil {
		return st.Snapshots, nil
	}
	return projections.Ensure(ctx, st, w.definition.id)
}

// ID is the name under which the worker appears to the others.
func (w *Worker) ID() string { return w.heartbeat().ID }

// Run works until ctx ends. It then commits what it holds, hands its partitions over and returns nil. It rides out
// outages, and fails only if the connection is closed or the streams no longer fit. Call it once.
func (w *Worker) Run(ctx context.Context) error {
	// The goodbye comes last: the others start from the checkpoints the moment that they hear it.
	present, leave := context.WithCancel(context.WithoutCancel(ctx))
	g, ctx := errgroup.WithContext(ctx)
	member := fleet.Member{Conn: w.conn, Namespace: w.opened.NS, Self: w.heartbeat, Changed: w.reassign}
	if w.definition == nil {
		g.Go(func() error { return w.answerReplays(ctx) })
	} else {
		member.Projection = w.definition.id
	}
	g.Go(func() error { return member.Run(present) })
	g.Go(func() error {
		defer leave()
		return w.runUntilStopped(ctx)
	})
	if err := g.Wait(); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// runUntilStopped starts a new run whenever the last one has ended by itself.
func (w *Worker) runUntilStopped(ctx context.Context) error {
	st := w.opened
	for first := true; ; first = false {
		err := st.Check(ctx)
		if isStreamReset(err) {
			w.log.Warn("a stream was deleted or recreated; creating what is missing and folding the log again", "cause", err)
			var fresh *store.Store
			fresh, err = store.Ensure(ctx, w.conn, w.config.streams(st.Log.Partitions))
			st = cmp.Or(fresh, st)
		}
		started := time.Now()
		var bucket *store.Bucket
		if err == nil {
			bucket, err = w.ensureBucket(ctx, st)
		}
		if err == nil {
			err = newRun(w, st, bucket, first).run(ctx)
		}
		w.update(func(self *fleet.Heartbeat) { w.checked, self.Sessions = time.Time{}, 0 })
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, store.ErrUnfit) || w.conn.IsClosed():
			return err
		}
		w.metrics.restarts.Inc()
		w.log.Warn("starting again from the checkpoints", "cause", err)
		if retry.Sleep(ctx, time.Second-time.Since(started)) != nil {
			return nil
		}
	}
}

// reassign takes the fleet's members.
func (w *Worker) reassign(ids []string) {
	share := fleet.Share(w.ID(), ids, w.opened.Log.Partitions)
	w.update(func(*fleet.Heartbeat) { w.share = share })
	w.metrics.workers.Set(float64(len(ids)))
	offer(w.reassigned, struct{}{})
}

func (w *Worker) assigned() (share []int) {
	w.update(func(*fleet.Heartbeat) { share = w.share })
	return share
}

func (w *Worker) update(change func(self *fleet.Heartbeat)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change(&w.self)
}

func (w *Worker) heartbeat() fleet.Heartbeat {
	connected := w.conn.IsConnected()
	w.mu.Lock()
	defer w.mu.Unlock()
	self := w.self
	self.Partitions = w.share
	switch silence := time.Since(w.checked); {
	case !connected:
		self.Problem = "it is not connected to NATS"
	case w.checked.IsZero():
		self.Problem = "it is not reading the log"
	case silence > 5*monitorEvery:
		self.Problem = fmt.Sprintf("JetStream has not answered for %s", silence.Round(time.Second))
	}
	return self
}

// Ready returns nil while the worker is reading its partitions and its commits succeed, and otherwise says why not.
// A worker that is merely behind is ready. On a full store, the error matches client.ErrFull.
func (w *Worker) Ready() error {
	if w.storeFull.Load() {
		return fmt.Errorf("the worker is not ready: it cannot commit: %w", store.ErrFull)
	}
	if problem := w.heartbeat().Problem; problem != "" {
		return errors.New("the worker is not ready: " + problem)
	}
	return nil
}
