package main

import (
	"cmp"
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/agentfold/agentfold/consumer"
)

func newWorkerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "worker",
		Short: "Fold events into snapshots",
		Long: `Fold the events of a share of the sessions into snapshots. Start and stop any number of workers at will: they find each
other, split the partitions, and keep nothing on disk. The first one creates the streams and buckets.

A worker opens no port unless it is given --http-addr, where it answers /metrics, /healthz and /readyz.`,
		Example: `  agentfold worker --nats-url nats://n1:4222,nats://n2:4222,nats://n3:4222
  AGENTFOLD_NATS_CREDS=worker.creds agentfold worker --http-addr :9090 --retention 30d`,
		Args: cobra.NoArgs,
		RunE: untilStopped(connected(runWorker)),
	}
	settingFlag(cmd.Flags(), "HTTP_ADDR", "where to answer /metrics, /healthz and /readyz (default: nowhere)")
	workerFlags(cmd)
	return cmd
}

func workerFlags(cmd *cobra.Command) {
	settingFlag(cmd.Flags(), "PARTITIONS", "how many partitions a new log gets; it cannot change later (default 32)")
	settingFlag(cmd.Flags(), "REPLICAS", "how many replicas new streams get (default: 3 on a cluster, otherwise 1)")
	settingFlag(cmd.Flags(), "RETENTION", "delete sessions that have been idle this long, such as 30d (default: never)")
}

func runWorker(cmd *cobra.Command, a *app, _ []string) error {
	tuneGC(3 * cmp.Or(int64(a.settings.WorkerMemory), consumer.DefaultMemoryBytes))
	registry := newRegistry(a.conn)
	w, err := a.newWorker(cmd.Context(), registry)
	if err != nil {
		return err
	}
	g, ctx := errgroup.WithContext(cmd.Context())
	if a.settings.HTTPAddrSet {
		listener, err := a.listen()
		if err != nil {
			return err
		}
		a.log.Info("serving metrics", "http", "http://"+listener.Addr().String())
		g.Go(func() error { return serveMetrics(ctx, listener, registry, a.conn, w.Ready) })
	}
	a.log.Info("worker ready", "worker", w.ID(), "nats", a.settings.Servers(), "namespace", a.settings.Namespace)
	g.Go(func() error { return w.Run(ctx) })
	return g.Wait()
}

func (a *app) newWorker(ctx context.Context, registry prometheus.Registerer) (*consumer.Worker, error) {
	s := a.settings
	return consumer.New(ctx, a.conn, consumer.Config{
		Namespace: s.Namespace, Domain: s.NATSDomain, Partitions: s.Partitions, Replicas: s.Replicas, MaxBytes: int64(s.MaxStore),
		Retention: s.Retention, MemoryBytes: int64(s.WorkerMemory), Logger: a.log, Metrics: registry,
	})
}
