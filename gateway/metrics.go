package gateway

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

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
	add.NewGaugeFunc(prometheus.GaugeOpts(opts("memory_bytes", "Memory that requests have reserved.")), func() float64 { return float64(s.memory.Used()) })
	events := add.NewCounterVec(prometheus.CounterOpts(opts("events_total", "Events published over HTTP.")), []string{"result"})
	return &metrics{
		handler:  promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		requests: add.NewCounterVec(prometheus.CounterOpts(opts("requests_total", "Requests that have ended.")), []string{"route", "code"}),
		dropped:  add.NewCounter(prometheus.CounterOpts(opts("dropped_viewers_total", "Streams ended because their viewer stopped reading."))),
		accepted: events.WithLabelValues("accepted"), rejected: events.WithLabelValues("invalid"),
	}
}
