// Package embedded runs a real nats-server inside the process.
package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
)

// Config says where the server keeps its data and listens. A port of 0 picks a free one.
type Config struct {
	Dir    string
	Listen string // must be loopback, since the server asks for no credentials

	WebSocket string   // off if empty; must be loopback
	Origins   []string // the pages that may open the WebSocket

	Sync     time.Duration // how often files are synced; zero is before every acknowledgement
	MaxStore int64         // bytes; zero is half of the disk space that the directory can use
	Log      *slog.Logger
}

// Server is a running server.
type Server struct {
	URL          string // where clients connect
	WebSocketURL string // where browsers connect, if that is on

	server  *server.Server
	dir     string
	lock    *flock.Flock
	limiter limiter
}

// Start returns once the server has recovered its streams and takes connections.
func Start(cfg Config) (*Server, error) {
	options, err := cfg.options()
	if err != nil {
		return nil, err
	}
	lock, err := lockDir(cfg.Dir)
	if err != nil {
		return nil, err
	}
	if _, known := freeBytes(cfg.Dir); known {
		options.JetStreamMaxStore = noLimit
	}
	ns, err := server.NewServer(options)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("the embedded NATS server: %w", err), lock.Unlock())
	}
	s := &Server{server: ns, dir: cfg.Dir, lock: lock}
	log := &logger{log: cmp.Or(cfg.Log, slog.New(slog.DiscardHandler)).With("component", "nats"), fatal: make(chan string, 1)}
	ns.SetLoggerV2(log, false, false, false)
	ns.Start()
	for !ns.ReadyForConnections(50*time.Millisecond) || len(log.fatal) > 0 {
		if len(log.fatal) > 0 {
			s.Stop()
			return nil, cfg.explain(<-log.fatal)
		}
	}
	s.limiter = limiter{account: ns.GlobalAccount(), dir: cfg.Dir, maxStore: cfg.MaxStore}
	if _, err := s.limiter.adjust(); err != nil {
		s.Stop()
		return nil, fmt.Errorf("setting the storage limit: %w", err)
	}
	s.URL, s.WebSocketURL = ns.ClientURL(), ns.WebsocketURL()
	return s, nil
}

func (cfg Config) options() (o *server.Options, err error) {
	o = &server.Options{
		ServerName: "agentfold", NoSigs: true, JetStream: true, StoreDir: cfg.Dir, DisableJetStreamBanner: true,
		SyncAlways: cfg.Sync == 0, SyncInterval: cmp.Or(cfg.Sync, compactEvery), JetStreamMaxStore: cmp.Or(cfg.MaxStore, -1), JetStreamMaxMemory: -1,
	}
	if o.Host, o.Port, err = loopback("AGENTFOLD_NATS_LISTEN", cfg.Listen); err != nil || cfg.WebSocket == "" {
		return o, err
	}
	// Any page in the user's browser can reach a loopback port, so only named ones are let in.
	if len(cfg.Origins) == 0 {
		return nil, errors.New("the WebSocket port needs AGENTFOLD_NATS_WS_ORIGINS: the origins of the pages that may use it, such as http://localhost:5173")
	}
	o.Websocket.NoTLS = true
	for _, origin := range cfg.Origins {
		origin = strings.TrimSpace(origin)
		if u, err := url.Parse(origin); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || strings.Contains(origin, "*") {
			return nil, fmt.Errorf("AGENTFOLD_NATS_WS_ORIGINS has %q, but takes only whole origins, such as http://localhost:5173", origin)
		}
		o.Websocket.AllowedOrigins = append(o.Websocket.AllowedOrigins, origin)
	}
	o.Websocket.Host, o.Websocket.Port, err = loopback("AGENTFOLD_NATS_WS_LISTEN", cfg.WebSocket)
	return o, err
}

func loopback(setting, addr string) (host string, port int, err error) {
	host, number, _ := net.SplitHostPort(addr)
	if host == "localhost" {
		host = "127.0.0.1"
	}
	port, err = strconv.Atoi(number)
	if err != nil || !net.ParseIP(host).IsLoopback() {
		return "", 0, fmt.Errorf("%s is %q, but the embedded NATS server asks for no credentials and so listens only on loopback, "+
			"such as 127.0.0.1:4222; to serve other machines, run nats-server and set AGENTFOLD_NATS_URL", setting, addr)
	}
	return host, cmp.Or(port, server.RANDOM_PORT), nil
}

// lockDir keeps a second server out of the directory, where both would write the same files. The lock dies with the process.
func lockDir(dir string) (*flock.Flock, error) {
	lock := flock.New(filepath.Join(dir, "lock"))
	locked, err := false, os.MkdirAll(dir, 0o700)
	if err == nil {
		locked, err = lock.TryLock()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use the data directory; set AGENTFOLD_DATA_DIR to another: %w", err)
	}
	if !locked {
		return nil, fmt.Errorf(`another "agentfold serve" is using the data directory %s; stop it, or set AGENTFOLD_DATA_DIR to another`, dir)
	}
	return lock, nil
}

func (cfg Config) explain(fatal string) error {
	switch {
	case strings.Contains(fatal, "listen") && strings.Contains(fatal, "websocket"):
		return fmt.Errorf("cannot listen on %s; set AGENTFOLD_NATS_WS_LISTEN to another port (%s)", cfg.WebSocket, fatal)
	case strings.Contains(fatal, "listen"):
		return fmt.Errorf("cannot listen on %s; to use a NATS server that is there, set AGENTFOLD_NATS_URL, "+
			"or else set AGENTFOLD_NATS_LISTEN to another port (%s)", cfg.Listen, fatal)
	}
	return fmt.Errorf("the embedded NATS server did not start in %s: %s", cfg.Dir, fatal)
}

// Watch adjusts the storage limit to the free disk space, and frees the server's buffers. It returns nil when ctx ends, or an
// error as soon as the server has failed to write to its disk. The server then stores nothing more until it is started
// again, and does not even answer the publishers.
func (s *Server) Watch(ctx context.Context) error {
	go freeBuffersEveryMinute(ctx)
	adjust := time.After(0)
	for tick := time.Tick(500 * time.Millisecond); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-adjust:
			pause, _ := s.limiter.adjust() // it fails only once JetStream has stopped, which the next tick reports
			adjust = time.After(pause)
			continue
		case <-tick:
		}
		// Other health errors, such as a stream that is still being created, are temporary.
		if health := s.server.Healthz(nil); strings.Contains(health.Error, "write error") || !s.server.JetStreamEnabled() {
			return fmt.Errorf("cannot write to the data directory %s; free disk space or repair the disk, and start again. "+
				"What was acknowledged is kept (%s)", s.dir, health.Error)
		}
	}
}

// stopTimeout bounds the wait for a server that is stuck on its disk. What it has acknowledged is recovered at the next start.
const stopTimeout = 10 * time.Second

// Stop closes the server's files and releases its directory.
func (s *Server) Stop() {
	stopped := make(chan struct{})
	go func() {
		s.server.Shutdown()
		s.server.WaitForShutdown()
		_ = s.lock.Unlock()
		close(stopped)
	}()
	select {
	case <-stopped:
	case <-time.After(stopTimeout):
	}
}

// logger forwards the server's log. The stock one would end the process on a fatal error.
type logger struct {
	log   *slog.Logger
	fatal chan string
}

func (l *logger) Noticef(format string, v ...any) { l.log.Debug(fmt.Sprintf(format, v...)) }
func (l *logger) Warnf(format string, v ...any)   { l.log.Warn(redactClientData(format, v)) }
func (l *logger) Errorf(format string, v ...any)  { l.log.Error(redactClientData(format, v)) }
func (l *logger) Debugf(string, ...any)           {}
func (l *logger) Tracef(string, ...any)           {}

func (l *logger) Fatalf(format string, v ...any) {
	select {
	case l.fatal <- fmt.Sprintf(format, v...):
	default:
	}
}

// redactClientData drops the bytes that the server quotes from a client that broke the protocol, which may be a payload.
func redactClientData(format string, v []any) string {
	text, _, _ := strings.Cut(fmt.Sprintf(format, v...), "proto='")
	return text
}
