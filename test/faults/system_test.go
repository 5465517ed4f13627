//go:build unix

package faults

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

// TestMain lets the test's own program be one of the system's processes.
func TestMain(m *testing.M) {
	var err error
	if url := os.Getenv(projectionVariable); url != "" {
		err = runProjection(url)
	} else if ledger := os.Getenv(ledgerVariable); ledger != "" {
		err = runReplica(ledger)
	} else {
		os.Exit(m.Run())
	}
	if err != nil && !errors.Is(err, context.Canceled) {
		log.Fatal(err)
	}
}

// system is three servers, three workers and three replicas of a pool, all real processes, with a proxy on every
// connection that a fault may cut.
type system struct {
	t      *testing.T
	binary string
	st     *store.Store // the test's own connection, which no proxy touches

	servers    []*testbed.Node
	routes     []*testbed.Proxy // into each server, from the others
	workers    []*worker
	replicas   []*worker
	ledgers    string // the directory of the replicas' ledgers
	publishers link
}

type worker struct {
	*testbed.Process
	link    link
	command func() *exec.Cmd // nil for a built-in worker
}

// link is one client's way to every server.
type link []*testbed.Proxy

func (l link) url() string {
	var urls []string
	for _, p := range l {
		urls = append(urls, p.URL)
	}
	return strings.Join(urls, ",")
}

func (l link) each(do func(*testbed.Proxy)) {
	for _, p := range l {
		do(p)
	}
}

func startSystem(t *testing.T, binary string) *system {
	s := &system{t: t, binary: binary, ledgers: t.TempDir()}
	var listens, routes, urls []string
	for i := range 3 {
		listens = append(listens, testbed.FreeAddr(t))
		s.routes = append(s.routes, testbed.NewProxy(t, listens[i]))
		routes = append(routes, fmt.Sprintf("%q", s.routes[i].URL))
	}
	for i := range 3 {
		// The servers advertise only the proxies, or everyone would find a way around them.
		node := testbed.Standalone(t, fmt.Sprintf("server_name: n%d\ncluster { name: faults, listen: %q, advertise: %q, no_advertise: true, routes: [%s] }",
			i, listens[i], strings.TrimPrefix(s.routes[i].URL, "nats://"), strings.Join(routes, ", ")))
		s.servers, urls = append(s.servers, node), append(urls, node.URL)
	}
	for _, node := range s.servers {
		node.Await("metadata leader")
	}
	s.st = testbed.StoreAt(t, strings.Join(urls, ","))
	s.publishers = s.newLink()
	for i := range 3 {
		w := &worker{link: s.newLink()}
		s.start(w)
		s.workers = append(s.workers, w)
		s.replicas = append(s.replicas, &worker{link: s.newLink()})
		s.startReplica(i)
	}
	return s
}

func (s *system) newLink() (l link) {
	for _, node := range s.servers {
		l = append(l, testbed.NewProxy(s.t, node.URL))
	}
	return l
}

func (s *system) start(w *worker) {
	if w.command != nil {
		w.Process = testbed.StartCmd(s.t, w.command())
		return
	}
	cmd := exec.Command(s.binary, "worker")
	// So little memory that sessions are evicted and restored all the time.
	cmd.Env = testbed.Environ(s.t, "AGENTFOLD_NATS_URL="+w.link.url(), "AGENTFOLD_WORKER_MEMORY=1048576")
	w.Process = testbed.StartCmd(s.t, cmd)
}

// supervise does what an operator's supervisor would for a worker that found no server when it started. One that had
// begun to work has no excuse to exit.
func (s *system) supervise() {
	for _, w := range s.workers {
		if w.Exited() {
			if said := w.Stderr(); strings.Contains(said, "took its share") || strings.Contains(said, "panic") {
				s.t.Errorf("a worker exited by itself:\n%s", said[max(0, len(said)-3000):])
			}
			s.start(w)
		}
	}
}
