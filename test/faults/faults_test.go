//go:build unix

// Package faults breaks a cluster, its workers and a pool of runtimes at random under load, and checks that nothing is
// lost and that no prompt runs twice.
//
//	go test ./test/faults -run 'TestFaults$' -v -timeout 2h -faults 500 -seed 1
package faults

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

var (
	faults = flag.Int("faults", 1, "inject at least this many faults; they come in rounds that have every kind")
	seed   = flag.Uint64("seed", 1, "the seed of the faults and of the load")
)

// A fault breaks the server, worker or replica with some number, and mends it again after a while.
type fault struct {
	name   string
	inject func(s *system, i int, while time.Duration)
}

var workerFaults = []fault{
	{"worker killed", func(s *system, i int, while time.Duration) {
		s.workers[i].Kill()
		time.Sleep(while)
		s.start(s.workers[i])
	}},
	{"worker frozen", func(s *system, i int, while time.Duration) {
		s.workers[i].Freeze()
		time.Sleep(2 * while)
		s.workers[i].Thaw()
	}},
	{"workers restarted in turn", func(s *system, _ int, while time.Duration) {
		for _, w := range s.workers {
			w.Stop()
			s.start(w)
			time.Sleep(while / 3)
		}
	}},
	{"worker's connection cut", func(s *system, i int, while time.Duration) {
		s.workers[i].link.each((*testbed.Proxy).Cut)
		time.Sleep(while / 3)
	}},
	{"worker's traffic delayed", func(s *system, i int, while time.Duration) {
		s.workers[i].link.each((*testbed.Proxy).Hold)
		time.Sleep(2 * while)
		s.workers[i].link.each((*testbed.Proxy).Release)
	}},
	{"publishers' connection cut", func(s *system, _ int, _ time.Duration) { s.publishers.each((*testbed.Proxy).Cut) }},
}

var serverFaults = []fault{
	{"server killed", func(s *system, i int, while time.Duration) {
		s.servers[i].Kill()
		time.Sleep(3 * while)
		s.servers[i].Start()
	}},
	{"all servers killed", func(s *system, _ int, while time.Duration) {
		for _, node := range s.servers {
			node.Kill()
		}
		time.Sleep(while)
		for _, node := range s.servers {
			node.Start()
		}
	}},
	{"server frozen", func(s *system, i int, while time.Duration) {
		s.servers[i].Freeze()
		time.Sleep(4 * while)
		s.servers[i].Thaw()
	}},
	{"servers restarted in turn", func(s *system, _ int, while time.Duration) {
		for _, node := range s.servers {
			node.Restart()
			time.Sleep(while)
		}
	}},
	{"server's routes cut", func(s *system, i int, while time.Duration) {
		s.routes[i].Hold()
		time.Sleep(while)
		s.routes[i].Cut()
		s.routes[i].Release()
	}},
}

// trial is a system under load.
type trial struct {
	*system
	load      *load
	prompters *prompters
	witness   *witness
	started   time.Time

	mu       sync.Mutex
	injected map[string]int
	total    int
}

func startTrial(t *testing.T, binary string) *trial {
	t.Logf("seed %d", *seed)
	s := startSystem(t, binary)
	return &trial{
		system: s, witness: startWitness(s), load: startLoad(s, *seed), prompters: startPrompters(s, *seed),
		started: time.Now(), injected: map[string]int{},
	}
}

// deal injects each fault of a deck once, in a random order and into any of the targets, and calls then after each.
func (r *trial) deal(deck []fault, targets int, random *rand.Rand, then func()) {
	for _, n := range random.Perm(len(deck)) {
		deck[n].inject(r.system, random.IntN(targets), time.Duration(random.IntN(2000))*time.Millisecond)
		r.mu.Lock()
		r.injected[deck[n].name]++
		r.total++
		r.mu.Unlock()
		then()
	}
}

// awaitCommit lets the cluster elect its leaders, or the faults of the workers would meet nothing but an outage.
func (r *trial) awaitCommit() {
	before, _ := r.witness.report()
	for start := time.Now(); time.Since(start) < testbed.Patience; time.Sleep(50 * time.Millisecond) {
		if seen, _ := r.witness.report(); seen > before+50 {
			return
		}
	}
}

// awaitSnapshots waits until the snapshots hold what has been acknowledged, with every page that they name.
func (r *trial) awaitSnapshots() {
	for id, events := range r.load.acknowledged() {
		testbed.Eventually(r.t, func() bool {
			r.supervise()
			head, err := sessions.Read(r.t.Context(), r.st, id)
			return err == nil && head.State.Hydration.EventCount >= events
		}, id, "to hold", events, "events")
	}
}

func TestFaults(t *testing.T) {
	t.Parallel()
	r := startTrial(t, testbed.Binary(t))
	r.startProjection()
	forWorkers, forServers := rand.New(rand.NewPCG(*seed, 1)), rand.New(rand.NewPCG(*seed, 2))
	forReplicas := rand.New(rand.NewPCG(*seed, 3))
	gone := &doomed{t: t, st: r.st, random: rand.New(rand.NewPCG(*seed, 3))}
	for r.total < *faults && !t.Failed() {
		var wg sync.WaitGroup
		wg.Go(func() { r.deal(slices.Repeat(workerFaults, 3), len(r.workers), forWorkers, r.supervise) })
		wg.Go(func() {
			r.deal(serverFaults, len(r.servers), forServers, func() {
				r.awaitCommit()
				_ = gone.add(r.st.Conn.ConnectedUrl()) // a session that meets an outage is left alone
				gone.delete()
			})
		})
		wg.Go(func() { r.deal(slices.Repeat(replicaFaults, 2), len(r.replicas), forReplicas, r.superviseReplicas) })
		wg.Wait()
		r.awaitSnapshots()
		seen, violation := r.witness.report()
		if _, twice := r.readLedgers(); violation+twice != "" {
			t.Fatal(violation, twice)
		}
		t.Logf("%s: %d faults, %d heads", time.Since(r.started).Round(time.Second), r.total, seen)
	}
	r.load.stop()
	gone.check()
	r.checkPool()

	var events, prompts, abandoned, pages int64
	for _, s := range r.load.sessions {
		r.check(s)
		r.checkProjection(s.id)
		keys, err := r.st.Snapshots.Keys(t.Context(), subjects.PageKey(s.id, "*"))
		testbed.Check(t, err)
		events, prompts, pages = events+s.events, prompts+int64(len(s.prompts)), pages+int64(len(keys))
		if s.abandoned {
			abandoned++
		}
	}
	for _, w := range r.workers {
		w.Await("took its share")
	}
	for _, w := range r.workers {
		if code := w.Stop(); code != 0 {
			t.Errorf("a worker exited with %d", code)
		}
	}
	for _, stream := range r.st.Streams() {
		testbed.Eventually(t, func() bool {
			info, err := r.st.Info(t.Context(), stream)
			return err == nil && (info.State.Consumers == 0 || info.State.Consumers == 1 && stream == r.st.Offers.Stream) && info.Config.Replicas == 3
		}, stream, "to have 3 replicas, and no consumer but the pool's")
	}
	seen, violation := r.witness.report()
	if violation != "" || seen == 0 {
		t.Fatalf("after %d heads: %s", seen, violation)
	}
	t.Logf("%d faults in %s: %v", r.total, time.Since(r.started).Round(time.Second), r.injected)
	t.Logf("%d sessions, %d events, %d prompts, %d leases that ran out, %d pages, %d heads seen", len(r.load.sessions), events, prompts, abandoned, pages, seen)
}

// check holds a session's snapshot, summary and inbox against what its publisher recorded, and against its log.
func (r *trial) check(s *session) {
	t, ctx := r.t, r.t.Context()
	var head *snapshot.Head
	testbed.Eventually(t, func() bool {
		r.supervise()
		var summary snapshot.Summary
		value, _, err := r.st.Sessions.Get(ctx, subjects.SessionKey(s.id))
		if errors.Join(err, jsonx.Unmarshal(value, &summary)) != nil || summary.EventCount < s.events {
			return false
		}
		head, err = sessions.Read(ctx, r.st, s.id)
		return err == nil && (!s.abandoned || head.State.Hydration.Status == projection.Stale)
	}, s.id, "to hold and list", s.events, "events; stale:", s.abandoned)

	var text strings.Builder
	for _, part := range head.State.Messages {
		if part.Role != "user" {
			text.WriteString(part.Text)
		}
	}
	if count := head.State.Hydration.EventCount; count != s.events || text.String() != s.text.String() {
		t.Errorf("%s has %d events and %d bytes of text; acknowledged were %d and %d", s.id, count, text.Len(), s.events, s.text.Len())
	}
	if differences, err := sessions.Blank(r.st, s.id, nil).Verify(ctx); err != nil || len(differences) > 0 {
		t.Errorf("%s differs from a clean fold: %v, %v", s.id, differences, err)
	}
	var prompts []string
	for after := uint64(0); ; {
		record, err := r.st.Get(ctx, r.st.NS.InboxStream(), store.Query{Seq: after + 1, Next: r.st.NS.Inbox(s.id)})
		if errors.Is(err, store.ErrNotFound) {
			break
		}
		var item envelope.InboxItem
		testbed.Check(t, errors.Join(err, jsonx.Unmarshal(record.Data, &item)))
		prompts, after = append(prompts, item.ID), record.Seq
	}
	if !slices.Equal(prompts, s.prompts) {
		t.Errorf("the inbox of %s has %v, want %v", s.id, prompts, s.prompts)
	}
}

// This shows that the test above can fail.
func TestFaultsCatchAWorkerWithoutCompareAndSet(t *testing.T) {
	testbed.Slow(t, "it takes a build and a cluster")
	t.Parallel()
	const sound = "revision, err := w.st.Snapshots.Update(ctx, subjects.SessionKey(w.id), head, w.revision)"
	const broken = "revision, err := w.revision, w.st.Snapshots.Put(ctx, subjects.SessionKey(w.id), head)"
	r := startTrial(t, buildWith(t, "internal/state/sessions/writer.go", sound, broken))
	random := rand.New(rand.NewPCG(*seed, 1))
	for r.total < 200 {
		r.awaitSnapshots()
		r.deal(workerFaults, len(r.workers), random, r.supervise)
		if _, violation := r.witness.report(); violation != "" {
			t.Logf("caught within %d faults: %s", r.total, violation)
			return
		}
	}
	t.Fatalf("%d faults showed nothing", r.total)
}

// buildWith builds agentfold with one line of a file replaced.
func buildWith(t *testing.T, file, sound, broken string) string {
	original := filepath.Join(testbed.Root(), file)
	source, err := os.ReadFile(original)
	testbed.Check(t, err)
	if strings.Count(string(source), sound) != 1 {
		t.Fatalf("%s no longer has the line %q", original, sound)
	}
	dir := t.TempDir()
	changed, overlay, binary := filepath.Join(dir, "changed.go"), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "agentfold")
	testbed.Check(t, os.WriteFile(changed, []byte(strings.Replace(string(source), sound, broken, 1)), 0o600))
	testbed.Check(t, os.WriteFile(overlay, fmt.Appendf(nil, `{"Replace":{%q:%q}}`, original, changed), 0o600))
	cmd := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", "-overlay", overlay, "-o", binary, "./cmd/agentfold")
	cmd.Dir = testbed.Root()
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return binary
}
