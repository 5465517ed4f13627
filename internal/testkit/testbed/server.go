package testbed

import (
	"net/netip"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/internal/storage/store"
)

// NATS is a real server in the test's own process, with stock limits and file storage.
type NATS struct {
	endpoint
	Dir    string
	Server *server.Server // replaced by Start

	addr      string
	configure []func(*server.Options)
}

// Server starts a server. configure may change its options, at every start.
func Server(t testing.TB, configure ...func(*server.Options)) *NATS {
	t.Helper()
	n := &NATS{endpoint: endpoint{t: t}, addr: FreeAddr(t), Dir: t.TempDir(), configure: configure}
	n.URL = "nats://" + n.addr
	n.Start()
	t.Cleanup(n.Stop)
	return n
}

// Start starts a stopped server again, on its old port and data.
func (n *NATS) Start() {
	n.t.Helper()
	port := int(netip.MustParseAddrPort(n.addr).Port())
	options := &server.Options{Host: "127.0.0.1", Port: port, JetStream: true, StoreDir: n.Dir, NoSigs: true, NoLog: true}
	for _, configure := range n.configure {
		configure(options)
	}
	s, err := server.NewServer(options)
	Check(n.t, err)
	n.Server = s
	s.Start()
	if !s.ReadyForConnections(Patience) {
		n.t.Fatal("the NATS server did not start")
	}
}

// Stop shuts the server down.
func (n *NATS) Stop() {
	n.Server.Shutdown()
	n.Server.WaitForShutdown()
}

// Restart is Stop and Start.
func (n *NATS) Restart() {
	n.t.Helper()
	n.Stop()
	n.Start()
}

// endpoint is how a test reaches a server or a cluster.
type endpoint struct {
	URL string // for a cluster, of all nodes, separated by commas
	t   testing.TB
}

// Connect returns a new connection.
func (e *endpoint) Connect(options ...nats.Option) *nats.Conn {
	e.t.Helper()
	return Connect(e.t, e.URL, options...)
}

// Store sets up the default namespace, over a new connection.
func (e *endpoint) Store() *store.Store {
	e.t.Helper()
	return StoreAt(e.t, e.URL)
}

// Env is the environment that points an agentfold process at the endpoint.
func (e *endpoint) Env(more ...string) []string {
	return append([]string{"AGENTFOLD_NATS_URL=" + e.URL}, more...)
}

// Connect returns a connection that reconnects quickly and for ever.
func Connect(t testing.TB, url string, options ...nats.Option) *nats.Conn {
	t.Helper()
	nc, err := nats.Connect(url, append([]nats.Option{
		nats.MaxReconnects(-1), nats.ReconnectWait(20 * time.Millisecond), nats.Timeout(10 * time.Second),
		nats.PingInterval(time.Second), nats.MaxPingsOutstanding(5),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}),
	}, options...)...)
	Check(t, err)
	t.Cleanup(nc.Close)
	return nc
}

// Store sets up the default namespace on a server of its own.
func Store(t testing.TB) *store.Store {
	t.Helper()
	return Server(t).Store()
}

// StoreAt sets up the default namespace at a URL, or binds to it if it is there.
func StoreAt(t testing.TB, url string) *store.Store {
	t.Helper()
	st, err := store.Ensure(t.Context(), Connect(t, url), store.Config{})
	Check(t, err)
	return st
}
