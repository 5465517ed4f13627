package gateway

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/agentfold/agentfold/internal/auth"
)

func init() {
	routes = append(routes,
		route{method: http.MethodGet, path: "/healthz", handle: (*Server).health},
		route{method: http.MethodGet, path: "/readyz", handle: (*Server).readiness},
		route{method: http.MethodGet, path: "/metrics", right: auth.Read, everySession: true, handle: (*Server).serveMetrics},
		route{method: http.MethodGet, path: "/v1/me", right: anyRight, handle: (*Server).me},
	)
}

var allWell = []byte(`{"status":"ok"}`)

// health fails only when a restart would help, which an outage of NATS is not.
func (s *Server) health(c *call) error {
	if s.client.Conn().IsClosed() {
		return errorf(http.StatusServiceUnavailable, "unhealthy", "the connection to NATS is closed for good; restart the gateway")
	}
	c.send(http.StatusOK, allWell)
	return nil
}

func (s *Server) readiness(c *call) error {
	if err := s.checkReady(c.ctx); err != nil {
		return errorf(http.StatusServiceUnavailable, "not_ready", "%v", err)
	}
	c.send(http.StatusOK, allWell)
	return nil
}

func (s *Server) checkReady(ctx context.Context) error {
	switch {
	case s.life.Err() != nil:
		return errStopping
	case !s.client.Conn().IsConnected():
		return errors.New("not connected to NATS")
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if _, err := s.store.RecentLog(ctx, time.Second); err != nil {
		return errors.New("JetStream does not answer for the log")
	}
	if s.sessions.Wait(ctx) != nil {
		return errors.New("the session list is not loaded")
	}
	if s.ready != nil {
		return s.ready()
	}
	return nil
}

func (s *Server) me(c *call) error { return c.json(http.StatusOK, c.grant) }

func (s *Server) serveMetrics(c *call) error {
	s.metrics.handler.ServeHTTP(c.w, c.r)
	return nil
}

type metrics struct {
	handler            http.Handler
	requests           *prometheus.CounterVec
	dropped            prometheus.Counter
	accepted, rejected prometheus.Counter
}

func newMetrics(s *Server, registry *prometheus.Registry) *metrics {
	opts := func(name, help string) prometheus.Opts {
		return prometheus.Opts{Namespace: "agentfold", Subsystem: "gateway", Name: name, Help: help}
	}
	add := promauto.With(registry)
	add.NewGaugeFunc(prometheus.GaugeOpts(opts("viewers", "Open streams.")), func() float64 { return float64(s.viewers.Load()) })
	add.NewGaugeFunc(prometheus.GaugeOpts(opts("connections", "Open connections.")), func() float64 { return float64(s.connections.Load()) })
	events := add.NewCounterVec(prometheus.CounterOpts(opts("events_total", "Events published over HTTP.")), []string{"result"})
	return &metrics{
		handler:  promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		requests: add.NewCounterVec(prometheus.CounterOpts(opts("requests_total", "Requests that have ended.")), []string{"route", "code"}),
		dropped:  add.NewCounter(prometheus.CounterOpts(opts("dropped_viewers_total", "Streams ended because their viewer stopped reading."))),
		accepted: events.WithLabelValues("accepted"), rejected: events.WithLabelValues("invalid"),
	}
}

func (m *metrics) count(route string, status int) {
	m.requests.WithLabelValues(route, strconv.Itoa(max(status, http.StatusOK))).Inc()
}
