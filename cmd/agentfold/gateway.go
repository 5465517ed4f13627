package main

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/agentfold/agentfold/gateway"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/storage/store"
)

func newGatewayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "gateway",
		Short: "Serve sessions over HTTP, and the inspector",
		Long: `Serve snapshots, live streams, publishing and the inspector over HTTP. Run any number: a gateway keeps nothing of its own.

On any address but loopback it needs AGENTFOLD_AUTH_SECRET, and callers need a token from "agentfold token".`,
		Example: `  agentfold gateway
  AGENTFOLD_AUTH_SECRET=$(cat secret) agentfold gateway --http-addr :8080 --allowed-origins https://app.example.com`,
		Args: cobra.NoArgs,
		RunE: runGateway,
	}
	httpFlags(cmd)
	return cmd
}

func httpFlags(cmd *cobra.Command) {
	settingFlag(cmd.Flags(), "HTTP_ADDR", `where the gateway listens (default "127.0.0.1:8080")`)
	settingFlag(cmd.Flags(), "ALLOWED_ORIGINS", "the web pages that may call the gateway from another origin, separated by commas")
}

func runGateway(cmd *cobra.Command, _ []string) error {
	tuneGC(math.MaxInt64)
	ctx := cmd.Context()
	a, config, err := loadGateway(cmd)
	if err != nil {
		return err
	}
	if err := a.connect(cmd); err != nil {
		return err
	}
	defer a.close()
	config.Metrics = newRegistry(a.conn)
	server, err := a.newGateway(ctx, config)
	if ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	listener, err := a.listen()
	if err != nil {
		return err
	}
	a.log.Info("gateway ready", "http", "http://"+listener.Addr().String(), "tokens", config.Secret != "")
	return server.Serve(ctx, listener)
}

// loadGateway reads the settings, and returns the gateway's configuration once that has been checked.
func loadGateway(cmd *cobra.Command) (*app, gateway.Config, error) {
	a, err := load(cmd)
	if err != nil {
		return nil, gateway.Config{}, err
	}
	s := a.settings
	config := gateway.Config{
		Secret: s.AuthSecret, Origins: s.AllowedOrigins, Hosts: s.AllowedHosts,
		MaxConnections: s.MaxConnections, MaxViewers: s.MaxViewers, MemoryBytes: int64(s.GatewayMemory), Logger: a.log,
	}
	return a, config, config.Check(s.HTTPAddr)
}

// newGateway waits until a worker has set the namespace up. A deployment starts both at once, and only the worker is
// sure to know how many partitions to create.
func (a *app) newGateway(ctx context.Context, config gateway.Config) (server *gateway.Server, err error) {
	if err := a.openClient(); err != nil {
		return nil, err
	}
	var warn sync.Once
	err = retry.Backoff{Min: 250 * time.Millisecond}.Do(ctx, func() (again bool, err error) {
		server, err = gateway.New(ctx, a.client, config)
		if again = errors.Is(err, store.ErrNotSetUp); again {
			warn.Do(func() { a.log.Warn("waiting for the namespace", "reason", err) })
		}
		return again, err
	})
	return server, err
}
