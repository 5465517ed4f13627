// Package gateway serves a namespace over HTTP: snapshots and their live streams for UIs, publishing and the inbox for
// runtimes, and the inspector. It keeps nothing of its own, so any gateway can serve any request. routes.go lists the routes
// and says how to add one.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/base/memory"
	"github.com/agentfold/agentfold/internal/read/list"
	"github.com/agentfold/agentfold/internal/read/watch"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/write/publisher"
)

// Config says who may use a gateway, and how much. The zero value serves only programs on its own machine.
type Config struct {
	// Secret signs tokens. With one, every route with session data needs a token, and any address may be served.
	Secret string
	// Origins are the web pages that may call the gateway from another origin, such as "https://app.example.com".
	Origins []string
	// Hosts are the names, besides loopback, by which a gateway with no secret is reached through a proxy.
	Hosts []string

	// MaxConnections and MaxViewers bound the open connections and, among them, the streams. A request over a limit
	// gets a 503 at once. The defaults are 20,000 and 10,000.
	MaxConnections, MaxViewers int
	// MemoryBytes bounds the bodies, payloads and rows that requests hold together; the default is 320 MiB. One request at a
	// time may go beyond it, by as much again or by 320 MiB, whichever is more. The others wait for room.
	MemoryBytes int64
	// StallTimeout is how long a caller may pause in reading its response or sending its batch, and how long a request waits
	// for memory; the default is 20 s.
	StallTimeout time.Duration
	// KeepAlive is the longest silence on a stream. The default, 15 s, is within the read timeouts of common proxies.
	KeepAlive time.Duration

	// Logger defaults to slog.Default.
	Logger *slog.Logger
	// Metrics gets the gateway's metrics and is served at /metrics. The default is a registry of its own.
	Metrics *prometheus.Registry
	// Ready, if set, is a further condition of /readyz, such as that of a worker in the same process.
	Ready func() error
}

const (
	headerTimeout  = 10 * time.Second
	idleTimeout    = 2 * time.Minute
	maxHeaderBytes = 64 << 10
	// defaultMemory is enough for the largest request.
	defaultMemory = 320 << 20
	// stopGrace is how long requests may take to finish when the gateway stops. Streams end at once.
	stopGrace = 8 * time.Second
)

// Server is a gateway. It is an http.Handler; Serve adds the limits on connections and the graceful stop.
type Server struct {
	client    *client.Client
	store     *store.Store
	transport func(session string) publisher.Transport
	watches   watch.Hub
	sessions  *list.Index
	status    statusCache
	nats      atomic.Pointer[natsHealth]
	guard     *guard
	fences    *fences
	metrics   *metrics
	config    Config // with its defaults filled in

	connections, viewers atomic.Int64
	newConns             sync.Map // the connections that have not sent a request yet
	memory               memory.Budget

	running context.Context // ends when the gateway begins to stop
	stop    context.CancelFunc
}

// New returns a gateway over a namespace that is set up. When ctx ends, so do its streams and its background work.
func New(ctx context.Context, c *client.Client, cfg Config) (*Server, error) {
	guard, err := newGuard(cfg)
	if err != nil {
		return nil, err
	}
	if min(cfg.MaxConnections, cfg.MaxViewers) < 0 || cfg.MemoryBytes < 0 || min(cfg.StallTimeout, cfg.KeepAlive) < 0 {
		return nil, errors.New("the gateway's limits cannot be negative; leave them 0 for the defaults")
	}
	st, err := store.Open(ctx, c.Conn(), c.Namespace(), c.Domain())
	if err != nil {
		return nil, err
	}
	cfg.MaxConnections, cfg.MaxViewers = cmp.Or(cfg.MaxConnections, 20_000), cmp.Or(cfg.MaxViewers, 10_000)
	cfg.StallTimeout, cfg.KeepAlive = cmp.Or(cfg.StallTimeout, 20*time.Second), cmp.Or(cfg.KeepAlive, 15*time.Second)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	s := &Server{client: c, store: st, guard: guard, config: cfg}
	s.memory.Limit, s.memory.Wait = int(cmp.Or(cfg.MemoryBytes, defaultMemory)), cfg.StallTimeout
	s.memory.MaxRequest = max(s.memory.Limit, defaultMemory)
	s.transport = publisher.OverNATS(st, store.WatchDenials(c.Conn()))
	s.metrics = newMetrics(s, cmp.Or(cfg.Metrics, prometheus.NewRegistry()))
	s.running, s.stop = context.WithCancel(ctx)
	if s.fences, err = newFences(s.running, st); err != nil {
		s.stop()
		return nil, err
	}
	s.sessions = list.NewIndex(s.running, st, nil)
	s.nats.Store(&natsHealth{replaced: make(chan struct{})})
	go s.watchNATS()
	return s, nil
}

// Check validates the secret, the origins and the hosts as New does, and the listen address as Serve does, so that a
// program can reject its settings before it starts anything.
func (cfg Config) Check(addr string) error {
	guard, err := newGuard(cfg)
	if err != nil {
		return err
	}
	return guard.checkAddress(addr)
}

// Serve blocks until ctx or New's context ends, then ends the streams, lets other requests finish, and returns nil. It
// closes the listener. Without a secret it refuses one that is not on loopback.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	defer listener.Close()
	defer s.stop()
	if err := s.guard.checkAddress(listener.Addr().String()); err != nil {
		return err
	}
	server := &http.Server{
		Handler: s, ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		ConnState: s.countConnection, ErrorLog: slog.NewLogLogger(s.config.Logger.Handler(), slog.LevelWarn),
	}
	// Browsers open connections ahead of need, and Shutdown would wait five seconds for their first request.
	server.RegisterOnShutdown(func() {
		s.newConns.Range(func(conn, _ any) bool { _ = conn.(net.Conn).Close(); return true })
	})
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	var err error
	select {
	case err = <-failed:
	case <-ctx.Done():
	case <-s.running.Done():
	}
	s.stop()
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopGrace)
	defer cancel()
	if server.Shutdown(grace) != nil {
		_ = server.Close()
	}
	return err
}

const tooManyConnections = "HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\nRetry-After: 1\r\nConnection: close\r\n\r\n" +
	`{"error":{"code":"too_many_connections","message":"this gateway has its limit of connections; try again, or raise AGENTFOLD_MAX_CONNECTIONS"}}`

func (s *Server) countConnection(conn net.Conn, state http.ConnState) {
	s.newConns.Delete(conn)
	switch state {
	case http.StateNew:
		s.newConns.Store(conn, nil)
		if s.connections.Add(1) > int64(s.config.MaxConnections) {
			_ = conn.SetDeadline(time.Now().Add(10 * time.Millisecond)) // this runs in the loop that accepts
			_, _ = io.WriteString(conn, tooManyConnections)
			_ = conn.Close()
		}
	case http.StateClosed, http.StateHijacked:
		s.connections.Add(-1)
	}
}
