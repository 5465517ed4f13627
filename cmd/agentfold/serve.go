package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/gateway"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/cli/demo"
	"github.com/agentfold/agentfold/internal/cli/embedded"
	"github.com/agentfold/agentfold/internal/web/metrics"
)

func init() { commands = append(commands, newServeCommand) }

func newServeCommand() *cobra.Command {
	var withDemo bool
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run everything in one process",
		Long: `Run a worker and a gateway. Unless it is given a NATS URL, serve also runs a NATS server, on loopback only, which keeps
its data in the data directory and syncs each event to disk before acknowledging it.

Once it is ready it prints its addresses. A port of 0 picks a free one.`,
		Example: `  agentfold serve --demo
  agentfold serve --data-dir /var/lib/agentfold --retention 30d
  agentfold serve --nats-url nats://nats.internal:4222`,
		Args: cobra.NoArgs,
		RunE: untilStopped(func(cmd *cobra.Command, _ []string) error { return runServe(cmd, withDemo) }),
	}
	cmd.Flags().BoolVar(&withDemo, "demo", false, "play a few scripted sessions")
	httpFlags(cmd)
	settingFlag(cmd.Flags(), "NATS_LISTEN", `where the embedded NATS server listens (default "127.0.0.1:4222")`)
	settingFlag(cmd.Flags(), "DATA_DIR", `where the embedded NATS server keeps its data (default "agentfold-data")`)
	workerFlags(cmd)
	return cmd
}

func runServe(cmd *cobra.Command, withDemo bool) error {
	a, config, err := loadGateway(cmd)
	if err != nil {
		return err
	}
	addresses := fmt.Sprintf("  NATS       %s\n", strings.ReplaceAll(a.settings.Servers(), " ", ""))
	var server *embedded.Server
	if a.settings.NATSURL == "" {
		if server, addresses, err = a.embed(); err != nil {
			return err
		}
		defer server.Stop()
	}
	listener, err := a.listen()
	if err != nil {
		return err
	}
	defer listener.Close()
	if err := a.connect(cmd); err != nil {
		return err
	}
	defer a.close()
	g, ctx := errgroup.WithContext(cmd.Context())
	if server != nil {
		g.Go(func() error { return server.Watch(ctx) })
	}
	announce := func() {
		fmt.Fprintf(cmd.OutOrStdout(), "agentfold is ready; the inspector is at the HTTP address. Ctrl-C stops it.\n  HTTP       http://%s\n%s", listener.Addr(), addresses)
	}
	g.Go(func() error { return a.serve(ctx, listener, config, withDemo, announce) })
	return g.Wait()
}

// embed starts the NATS server and points the settings at it.
func (a *app) embed() (server *embedded.Server, addresses string, err error) {
	s := a.settings
	dir, dirErr := filepath.Abs(s.DataDir)
	sync, syncErr := s.SyncInterval()
	if err := errors.Join(dirErr, syncErr); err != nil {
		return nil, "", err
	}
	server, err = embedded.Start(embedded.Config{
		Dir: dir, Listen: s.NATSListen, WebSocket: s.NATSWSListen, Origins: s.NATSWSOrigins, Sync: sync, MaxStore: int64(s.MaxStore), Log: a.log,
	})
	if err != nil {
		return nil, "", err
	}
	s.NATSURL = server.URL()
	addresses = fmt.Sprintf("  NATS       %s\n", server.URL())
	if s.NATSWSListen != "" {
		addresses += fmt.Sprintf("  WebSocket  %s\n", server.WebSocketURL())
	}
	return server, addresses + fmt.Sprintf("  Data       %s\n", dir), nil
}

// serve blocks until ctx ends or a role fails. The worker stops last, so that the gateway's last requests get their answers.
func (a *app) serve(ctx context.Context, listener net.Listener, config gateway.Config, withDemo bool, ready func()) error {
	config.Metrics = metrics.NewRegistry(version(), a.conn)
	w, err := a.newWorker(ctx, config.Metrics)
	if err != nil {
		return err
	}
	c, err := a.client()
	if err != nil {
		return err
	}
	defer c.Close()
	config.Ready = w.Ready
	server, err := gateway.New(ctx, c, config)
	if err != nil {
		return err
	}

	working, stopWorker := context.WithCancel(context.WithoutCancel(ctx))
	defer stopWorker()
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return w.Run(working) })
	g.Go(func() error {
		defer stopWorker()
		return server.Serve(ctx, listener)
	})
	if withDemo {
		g.Go(func() error { a.playDemo(ctx, c); return nil })
	}
	// A worker that is in trouble says so in the log and at /readyz, which is no reason to keep the addresses back.
	for start := time.Now(); w.Ready() != nil && time.Since(start) < 10*time.Second && ctx.Err() == nil; {
		_ = retry.Sleep(ctx, 10*time.Millisecond)
	}
	if ctx.Err() == nil {
		ready()
	}
	return g.Wait()
}

// playDemo does not take the server down with it: real sessions may be running beside the demo's.
func (a *app) playDemo(ctx context.Context, c *client.Client) {
	if err := demo.Run(ctx, c, demo.Options{}); err != nil && ctx.Err() == nil {
		a.log.Error("the demo stopped", "error", err)
	}
}
