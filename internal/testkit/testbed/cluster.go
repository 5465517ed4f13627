//go:build unix

package testbed

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentfold/agentfold/internal/storage/store"
)

// Node is a stock nats-server process. Kill, Stop, Freeze and Thaw come from its Process.
type Node struct {
	*Process // replaced by Start
	endpoint
	Name string
	Dir  string

	config string
	binary string
	flags  []string
}

// Standalone starts one nats-server process with JetStream. config is added to its configuration file.
func Standalone(t testing.TB, config string) *Node {
	t.Helper()
	n := newNode(t, "n0", config)
	n.Start()
	return n
}

// Release is Standalone for the "oldest" or the "newest" release of nats-server that is supported. .ci/run installs both.
func Release(t testing.TB, which, config string) *Node {
	t.Helper()
	n := newNode(t, "n0", config)
	n.binary = Need(t, "nats-server-"+which)
	n.Start()
	return n
}

// Hub returns the configuration of a server that has the JetStream domain "hub", and the address for its leaf nodes.
func Hub(t testing.TB) (config, addr string) {
	addr = FreeAddr(t)
	return fmt.Sprintf("jetstream { domain: hub }\nleafnodes { listen: %q }", addr), addr
}

// Leaf starts a leaf node without JetStream, and waits until it has reached its hub.
func Leaf(t testing.TB, hubAddr string) *Node {
	t.Helper()
	n := newNode(t, "leaf", fmt.Sprintf(`leafnodes { remotes: [{url: "nats://%s"}] }`, hubAddr))
	n.flags = nil
	n.Start()
	n.Await("JetStream using domains")
	return n
}

func newNode(t testing.TB, name, config string) *Node {
	t.Helper()
	addr := FreeAddr(t)
	n := &Node{endpoint: endpoint{"nats://" + addr, t}, Name: name, Dir: t.TempDir()}
	n.binary, n.flags = NATSBinary(t), []string{"--jetstream", "--store_dir", n.Dir}
	n.config = filepath.Join(n.Dir, "nats.conf")
	config = fmt.Sprintf("server_name: %s\nlisten: %q\n%s\n", name, addr, config)
	Check(t, os.WriteFile(n.config, []byte(config), 0o600))
	return n
}

// Start starts a node that is not running, on its old port and data, and waits until it takes connections.
func (n *Node) Start() {
	n.endpoint.t.Helper()
	n.Process = StartCmd(n.endpoint.t, exec.Command(n.binary, append([]string{"--config", n.config}, n.flags...)...))
	n.Await("Server is ready")
}

// Restart is Stop and Start.
func (n *Node) Restart() {
	n.endpoint.t.Helper()
	n.Stop()
	n.Start()
}

// Servers is a cluster of nats-server processes.
type Servers struct {
	endpoint
	Nodes []*Node
}

// Cluster starts a cluster and waits until it has a leader. config is added to each node's configuration file.
func Cluster(t testing.TB, size int, config ...string) *Servers {
	t.Helper()
	return startCluster(t, NATSBinary(t), size, config)
}

// ReleaseCluster starts a cluster of three nodes, of a release as for Release.
func ReleaseCluster(t testing.TB, which string) *Servers {
	t.Helper()
	return startCluster(t, Need(t, "nats-server-"+which), 3, nil)
}

func startCluster(t testing.TB, binary string, size int, config []string) *Servers {
	t.Helper()
	c := &Servers{endpoint: endpoint{t: t}}
	var listens, routes, urls []string
	for i := range size {
		listens = append(listens, FreeAddr(t))
		routes = append(routes, fmt.Sprintf("%q", "nats://"+listens[i]))
	}
	for i := range size {
		cluster := fmt.Sprintf("cluster { name: test, listen: %q, routes: [%s] }\n", listens[i], strings.Join(routes, ", "))
		n := newNode(t, fmt.Sprint("n", i), cluster+strings.Join(config, "\n"))
		n.binary = binary
		n.Start()
		c.Nodes, urls = append(c.Nodes, n), append(urls, n.URL)
	}
	c.URL = strings.Join(urls, ",")
	Eventually(t, func() bool {
		return !slices.ContainsFunc(c.Nodes, func(n *Node) bool { return !strings.Contains(n.Stderr(), "metadata leader") })
	}, "the cluster to elect a leader")
	return c
}

// Leader waits until a stream has a leader, and returns it.
func (c *Servers) Leader(st *store.Store, stream string) *Node {
	c.t.Helper()
	var leader int
	Eventually(c.t, func() bool {
		info := clusterOf(st, stream)
		leader = slices.IndexFunc(c.Nodes, func(n *Node) bool { return info != nil && n.Name == info.Leader })
		return leader >= 0
	}, stream, "to have a leader")
	return c.Nodes[leader]
}

// Settle waits until every stream has a leader and all its replicas are current.
func (c *Servers) Settle(st *store.Store) {
	c.t.Helper()
	for _, stream := range st.Streams() {
		Eventually(c.t, func() bool {
			info := clusterOf(st, stream)
			return info != nil && info.Leader != "" &&
				!slices.ContainsFunc(info.Replicas, func(p *jetstream.PeerInfo) bool { return !p.Current || p.Offline })
		}, "the replicas of", stream, "to be current")
	}
}

func clusterOf(st *store.Store, stream string) *jetstream.ClusterInfo {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	info, err := st.Info(ctx, stream)
	if err != nil {
		return nil
	}
	return info.Cluster
}
