package main

import (
	"bytes"
	"encoding/json"
	"io"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/agentfold/agentfold/internal/jsonx"
	"github.com/agentfold/agentfold/internal/logging"
	"github.com/agentfold/agentfold/internal/settings"
	"github.com/agentfold/agentfold/internal/store"
	"github.com/agentfold/agentfold/internal/transcript"
)

// settingFlag adds a flag that overrides a setting: HTTP_ADDR gives --http-addr.
func settingFlag(flags *pflag.FlagSet, setting, usage string) {
	name := strings.ToLower(strings.ReplaceAll(setting, "_", "-"))
	flags.String(name, "", usage)
	flags.Lookup(name).Annotations = map[string][]string{"setting": {settings.Prefix + setting}}
}

// app is what a command works with.
type app struct {
	settings *settings.Settings
	log      *slog.Logger
	conn     *nats.Conn // set by connect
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
		log.Warn("ignoring variables that are no settings; check their spelling", "names", strings.Join(s.Unknown, ","))
	}
	return &app{settings: s, log: log}, nil
}

// connect is load and a connection. The caller closes the app.
func connect(cmd *cobra.Command) (*app, error) {
	a, err := load(cmd)
	if err != nil {
		return nil, err
	}
	return a, a.connect(cmd)
}

func (a *app) connect(cmd *cobra.Command) (err error) {
	a.conn, err = a.settings.Connect(cmd.CommandPath(), a.log)
	return err
}

// connected makes a RunE of a function that needs a connection.
func connected(run func(cmd *cobra.Command, a *app, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		a, err := connect(cmd)
		if err != nil {
			return err
		}
		defer a.close()
		return run(cmd, a, args)
	}
}

// store binds to the namespace, and creates nothing.
func (a *app) store(cmd *cobra.Command) (*store.Store, error) {
	return store.Open(cmd.Context(), a.conn, a.settings.Namespace)
}

func (a *app) close() {
	if a.conn.IsConnected() {
		_ = a.conn.FlushTimeout(time.Second)
	}
	a.conn.Close()
}

// printJSON writes what --json promises: one indented value.
func printJSON(w io.Writer, v any) error {
	data, err := jsonx.Marshal(v) // as the gateway and the buckets have it: an empty list is never null
	if err != nil {
		return err
	}
	var indented bytes.Buffer
	if err := json.Indent(&indented, transcript.CleanJSON(data), "", "  "); err != nil {
		return err
	}
	_, err = w.Write(append(indented.Bytes(), '\n'))
	return err
}
