package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// newRegistry returns a registry with the metrics of the process and of its connection.
func newRegistry(nc *nats.Conn) *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	add := promauto.With(registry)
	add.NewGauge(prometheus.GaugeOpts{
		Name: "agentfold_build_info", Help: "Always 1.", ConstLabels: prometheus.Labels{"version": version()},
	}).Set(1)
	add.NewGaugeFunc(prometheus.GaugeOpts{Name: "agentfold_nats_connected", Help: "1 while connected to NATS."}, func() float64 {
		if nc.IsConnected() {
			return 1
		}
		return 0
	})
	add.NewCounterFunc(prometheus.CounterOpts{Name: "agentfold_nats_reconnects_total", Help: "Reconnections to NATS."}, func() float64 {
		return float64(nc.Stats().Reconnects)
	})
	return registry
}

// serveMetrics answers a worker's /metrics, /healthz and /readyz until ctx ends. /healthz fails only if a restart would
// help, so not during a NATS outage. /readyz fails while the process is disconnected or ready returns an error.
func serveMetrics(ctx context.Context, listener net.Listener, registry *prometheus.Registry, nc *nats.Conn, ready func() error) error {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.Handle("GET /healthz", probe(func() error {
		if nc.IsClosed() {
			return errors.New("the connection to NATS is closed for good")
		}
		return nil
	}))
	mux.Handle("GET /readyz", probe(func() error {
		if !nc.IsConnected() {
			return errors.New("not connected to NATS")
		}
		return ready()
	}))
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func probe(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}
