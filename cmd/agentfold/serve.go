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
)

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
		if server, addresses, err = a.startEmbedded(); err != nil {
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

// startEmbedded starts the NATS server and points the settings at it.
func (a *app) startEmbedded() (server *embedded.Server, addresses string, err error) {
	s := a.settings
	dir, err := filepath.Abs(s.DataDir)
	if err != nil {
		return nil, "", err
	}
	server, err = embedded.Start(embedded.Config{
		Dir: dir, Listen: s.NATSListen, WebSocket: s.NATSWSListen, Origins: s.NATSWSOrigins, Sync: time.Duration(s.Sync),
		MaxStore: int64(s.MaxStore), Log: a.log,
	})
	if err != nil {
		return nil, "", err
	}
	s.NATSURL, s.NATSDomain = server.URL, ""
	addresses = fmt.Sprintf("  NATS       %s\n", server.URL)
	if s.NATSWSListen != "" {
		addresses += fmt.Sprintf("  WebSocket  %s\n", server.WebSocketURL)
	}
	return server, addresses + fmt.Sprintf("  Data       %s\n", dir), nil
}

// serve blocks until ctx ends or a role fails. The worker stops last, so that the gateway's last requests get their answers.
func (a *app) serve(ctx context.Context, listener net.Listener, config gateway.Config, withDemo bool, ready func()) error {
	config.Metrics = newRegistry(a.conn)
	w, err := a.newWorker(ctx, config.Metrics)
	if err != nil {
		return err
	}
	config.Ready = func() error {
		if err := w.Ready(); !errors.Is(err, client.ErrFull) { // a full store is emptied through this gateway
			return err
		}
		return nil
	}
	server, err := a.newGateway(ctx, config)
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
		g.Go(func() error {
			if err := demo.Run(ctx, a.client, demo.Options{}); err != nil && ctx.Err() == nil {
				a.log.Error("the demo stopped", "error", err)
			}
			return nil // real sessions may be running beside the demo's
		})
	}
	// The addresses are printed even if the worker does not become ready. It reports why in the log and at /readyz.
	deadline := time.Now().Add(10 * time.Second)
	_ = retry.Backoff{Min: 10 * time.Millisecond}.Do(ctx, func() (again bool, _ error) {
		return w.Ready() != nil && time.Now().Before(deadline), nil
	})
	if ctx.Err() == nil {
		ready()
	}
	return g.Wait()
}
