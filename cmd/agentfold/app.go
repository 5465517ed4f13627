package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/base/logging"
	"github.com/agentfold/agentfold/internal/cli/remote"
	"github.com/agentfold/agentfold/internal/cli/runner"
	"github.com/agentfold/agentfold/internal/cli/settings"
	"github.com/agentfold/agentfold/internal/storage/store"
)

// settingFlag adds a flag that overrides a setting: HTTP_ADDR gives --http-addr.
func settingFlag(flags *pflag.FlagSet, setting, usage string) {
	namedSettingFlag(flags, strings.ToLower(strings.ReplaceAll(setting, "_", "-")), setting, usage)
}

func namedSettingFlag(flags *pflag.FlagSet, name, setting, usage string) {
	flags.String(name, "", usage)
	flags.Lookup(name).Annotations = map[string][]string{"setting": {settings.Prefix + setting}}
}

// gatewayFlags lets a runtime's command go through a gateway.
func gatewayFlags(cmd *cobra.Command) {
	namedSettingFlag(cmd.Flags(), "url", "GATEWAY_URL", "a gateway to use in place of NATS, such as http://127.0.0.1:8080 (or AGENTFOLD_GATEWAY_URL)")
	settingFlag(cmd.Flags(), "TOKEN", "the gateway's token (or AGENTFOLD_TOKEN, which other users of the machine cannot see)")
}

// app holds a command's settings, logger and connections.
type app struct {
	settings *settings.Settings
	log      *slog.Logger
	conn     *nats.Conn     // set by connect
	client   *client.Client // set by openClient
}

// load reads the settings, and connects to nothing.
func load(cmd *cobra.Command) (*app, error) {
	environ := os.Environ()
	cmd.Flags().Visit(func(f *pflag.Flag) {
		for _, name := range f.Annotations["setting"] {
			environ = append(environ, name+"="+f.Value.String())
		}
	})
	s, err := settings.Load(environ)
	if err != nil {
		return nil, err
	}
	log := logging.New(os.Stderr, s.LogLevel, s.LogFormat)
	if len(s.Unknown) > 0 {
		log.Warn("ignoring variables that are not settings; check their spelling", "names", strings.Join(s.Unknown, ","))
	}
	return &app{settings: s, log: log}, nil
}

func (a *app) connect(cmd *cobra.Command) (err error) {
	a.conn, err = a.settings.Connect(cmd.CommandPath(), a.log)
	return err
}

// connected makes a RunE of a function that needs a connection.
func connected(run func(cmd *cobra.Command, a *app, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		a, err := load(cmd)
		if err != nil {
			return err
		}
		if err := a.connect(cmd); err != nil {
			return err
		}
		defer a.close()
		return run(cmd, a, args)
	}
}

// dialRuntime connects a command that acts as a runtime: to a gateway if the settings name one, and otherwise to NATS.
func dialRuntime(cmd *cobra.Command) (*app, runner.Backend, error) {
	a, err := load(cmd)
	if err != nil {
		return nil, nil, err
	}
	if a.settings.GatewayURL != "" {
		gateway, err := remote.New(a.settings.GatewayURL, a.settings.Token)
		return a, runner.OverHTTP(gateway), err
	}
	if err := a.connect(cmd); err != nil {
		return nil, nil, err
	}
	st, err := store.Bind(a.conn, a.settings.Namespace, a.settings.NATSDomain)
	if err = cmp.Or(err, a.openClient()); err != nil {
		a.close()
	}
	return a, runner.OverNATS(a.client, st), err
}

func (a *app) close() {
	if a.conn == nil {
		return
	}
	if a.client != nil {
		_ = a.client.Close() // a command that publishes has had any error from its publisher's Close
	}
	if a.conn.IsConnected() {
		_ = a.conn.FlushTimeout(time.Second)
	}
	a.conn.Close()
}

// withStore makes a RunE of a function that needs a namespace that is set up. It creates nothing.
func withStore(run func(cmd *cobra.Command, st *store.Store, args []string) error) func(*cobra.Command, []string) error {
	return connected(func(cmd *cobra.Command, a *app, args []string) error {
		st, err := store.Open(cmd.Context(), a.conn, a.settings.Namespace, a.settings.NATSDomain)
		if err != nil {
			return err
		}
		return run(cmd, st, args)
	})
}

// openClient creates a client on the app's connection. It is closed with the app.
func (a *app) openClient() (err error) {
	a.client, err = client.New(a.conn, client.Config{Namespace: a.settings.Namespace, Domain: a.settings.NATSDomain})
	return err
}

// withClient makes a RunE of a function that needs a client.
func withClient(run func(cmd *cobra.Command, c *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return connected(func(cmd *cobra.Command, a *app, args []string) error {
		if err := a.openClient(); err != nil {
			return err
		}
		return run(cmd, a.client, args)
	})
}

// untilStopped is for a command whose normal end is a signal.
func untilStopped(run func(*cobra.Command, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if err := run(cmd, args); cmd.Context().Err() == nil || !errors.Is(err, context.Canceled) {
			return err
		}
		return nil
	}
}

func (a *app) listen() (net.Listener, error) {
	listener, err := net.Listen("tcp", a.settings.HTTPAddr)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with --http-addr or AGENTFOLD_HTTP_ADDR", err)
	}
	return listener, nil
}

// tuneGC makes the garbage collector run when the heap is four times its live size, not twice, with limit as the soft
// memory limit. Folding allocates much and keeps little. GOGC and GOMEMLIMIT override this.
func tuneGC(limit int64) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(300)
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(max(limit, 256<<20))
	}
}
