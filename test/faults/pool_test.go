//go:build unix

package faults

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

const (
	// ledgerVariable makes the test's own program a replica of the pool, which notes what it runs in that file.
	ledgerVariable = "FAULTS_LEDGER"
	poolPrefix     = "pool."
	reply          = "one two three four"
)

func runReplica(path string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	ledger, err := os.OpenFile(path, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	c, err := client.Connect(ctx, client.Config{URL: os.Getenv("AGENTFOLD_NATS_URL"), NATS: []nats.Option{nats.RetryOnFailedConnect(true)}})
	if err != nil {
		return err
	}
	defer c.Close()
	fmt.Println("serving")
	pool := client.Pool{Prefix: poolPrefix, Concurrency: 4, Lease: 2 * time.Second, Drain: 2 * time.Second}
	return c.Serve(ctx, pool, func(ctx context.Context, turn *client.Turn) error {
		_, err := fmt.Fprintln(ledger, time.Now().UnixNano(), turn.Prompt)
		for word := range strings.SplitAfterSeq(reply, " ") {
			err = cmp.Or(err, retry.Sleep(ctx, rand.N(100*time.Millisecond)), turn.Text(ctx, word))
		}
		return err
	})
}

var replicaFaults = []fault{
	{"replica killed", func(s *system, i int, while time.Duration) {
		s.awaitTurn(i)
		s.replicas[i].Kill()
		time.Sleep(while)
		s.startReplica(i)
	}},
	{"replica frozen", func(s *system, i int, while time.Duration) {
		s.awaitTurn(i)
		s.replicas[i].Freeze()
		time.Sleep(2 * while)
		s.replicas[i].Thaw()
	}},
	{"replica drained", func(s *system, i int, _ time.Duration) {
		s.awaitTurn(i)
		s.stopReplica(i)
		s.startReplica(i)
	}},
	{"replica's connection cut", func(s *system, i int, while time.Duration) {
		s.awaitTurn(i)
		s.replicas[i].link.each((*testbed.Proxy).Cut)
		time.Sleep(while / 3)
	}},
	{"replica's traffic delayed", func(s *system, i int, while time.Duration) {
		s.awaitTurn(i)
		s.replicas[i].link.each((*testbed.Proxy).Hold)
		time.Sleep(2 * while)
		s.replicas[i].link.each((*testbed.Proxy).Release)
	}},
}

func (s *system) ledger(replica int) string { return filepath.Join(s.ledgers, strconv.Itoa(replica)) }

// awaitTurn gives a replica a while to begin a turn, so that its fault meets one and not an outage.
func (s *system) awaitTurn(replica int) {
	size := func() int64 {
		info, err := os.Stat(s.ledger(replica))
		if err != nil {
			return 0
		}
		return info.Size()
	}
	for before, start := size(), time.Now(); size() == before && time.Since(start) < 5*time.Second; {
		time.Sleep(5 * time.Millisecond)
	}
}

func (s *system) startReplica(i int) {
	cmd := exec.Command(os.Args[0])
	cmd.Env = testbed.Environ(s.t, "AGENTFOLD_NATS_URL="+s.replicas[i].link.url(), ledgerVariable+"="+s.ledger(i))
	s.replicas[i].Process = testbed.StartCmd(s.t, cmd)
	s.replicas[i].Await("serving")
}

func (s *system) stopReplica(i int) {
	if code := s.replicas[i].Stop(); code != 0 {
		s.t.Errorf("a replica exited with %d: %s", code, s.replicas[i].Stderr())
	}
}

// superviseReplicas fails the test if a replica has given up: a pool must ride out every fault.
func (s *system) superviseReplicas() {
	for i, replica := range s.replicas {
		if replica.Exited() {
			s.t.Errorf("a replica exited by itself: %s", replica.Stderr())
			s.startReplica(i)
		}
	}
}

// prompters send numbered prompts to the pool's sessions, often faster than their turns run.
type prompters struct {
	stop func()
	mu   sync.Mutex
	sent map[string]int // by session
}

func startPrompters(s *system, seed uint64) *prompters {
	c, err := client.New(testbed.Connect(s.t, s.publishers.url()), client.Config{})
	testbed.Check(s.t, err)
	p := &prompters{sent: map[string]int{}}
	going, stop := context.WithCancel(s.t.Context())
	var wg sync.WaitGroup
	for i := range 4 {
		random := rand.New(rand.NewPCG(seed, uint64(200+i)))
		wg.Go(func() {
			for n := 0; going.Err() == nil; n++ {
				session, number := fmt.Sprintf("%s%d.s%d", poolPrefix, i, n/10), n%10
				prompt := client.Prompt{Text: fmt.Sprint(session, " ", number), MessageID: strconv.Itoa(number)}
				_ = retry.Backoff{Min: 100 * time.Millisecond}.Do(s.t.Context(), func() (bool, error) {
					_, err := c.Prompt(s.t.Context(), session, prompt)
					return err != nil, err
				})
				p.mu.Lock()
				p.sent[session]++
				p.mu.Unlock()
				_ = retry.Sleep(going, time.Duration(random.IntN(700))*time.Millisecond)
			}
		})
	}
	p.stop = func() {
		stop()
		wg.Wait()
	}
	s.t.Cleanup(p.stop)
	return p
}

// readLedgers returns the numbers of the prompts that each session has had run, in the order in which they began, and
// describes the first that ran twice.
func (s *system) readLedgers() (ran map[string][]int, twice string) {
	var lines []string
	for i := range s.replicas {
		data, err := os.ReadFile(s.ledger(i))
		testbed.Check(s.t, err)
		lines = slices.AppendSeq(lines, strings.Lines(string(data)))
	}
	slices.Sort(lines)
	ran = map[string][]int{}
	for _, line := range lines {
		var at, number int
		var session string
		_, err := fmt.Sscan(line, &at, &session, &number)
		testbed.Check(s.t, err)
		if slices.Contains(ran[session], number) {
			twice = cmp.Or(twice, fmt.Sprintf("prompt %d of %s ran twice", number, session))
		}
		ran[session] = append(ran[session], number)
	}
	return ran, twice
}

// checkPool waits until no prompt is left queued, stops the replicas, and holds their ledgers against the snapshots.
func (r *trial) checkPool() {
	t := r.t
	r.prompters.stop()
	heads, stopped := map[string]*snapshot.Head{}, time.Now()
	for session, sent := range r.prompters.sent {
		testbed.Eventually(t, func() bool {
			r.supervise()
			head, err := sessions.Read(t.Context(), r.st, session)
			heads[session] = head
			return err == nil && len(head.State.Graph) == sent && !slices.ContainsFunc(head.State.Graph, func(turn projection.Node) bool { return turn.Status.Open() })
		}, session, "to end its", sent, "turns")
	}
	emptied := time.Since(stopped).Round(time.Millisecond)
	for i := range r.replicas {
		r.stopReplica(i)
	}
	ran, twice := r.readLedgers()
	if twice != "" {
		t.Error(twice)
	}
	outcomes := map[projection.Status]int{}
	for session, head := range heads {
		var completed []int
		for number, turn := range head.State.Graph {
			whole := slices.ContainsFunc(head.State.Messages, func(part projection.Part) bool { return part.TurnID == turn.NodeID && part.Text == reply })
			if outcomes[turn.Status]++; turn.Status == projection.Completed && whole {
				completed = append(completed, number)
			} else if turn.Status != projection.Interrupted {
				t.Errorf("turn %d of %s is %s, and its reply is whole: %v", number, session, turn.Status, whole)
			}
		}
		// A replica that is frozen just before its handler starts notes an interrupted turn late.
		began := slices.DeleteFunc(ran[session], func(number int) bool { return !slices.Contains(completed, number) })
		if !slices.Equal(began, completed) {
			t.Errorf("%s completed the turns %v, and they began as %v", session, completed, began)
		}
	}
	if outcomes[projection.Completed] == 0 {
		t.Error("the pool completed no turn")
	}
	t.Logf("the pool's %d sessions: %v; their queues were empty %s after the last prompt", len(heads), outcomes, emptied)
}

// This shows that the ledgers can fail the test. A redelivered offer is all that it takes once every claim wins.
func TestFaultsCatchAPoolWithoutClaims(t *testing.T) {
	testbed.Slow(t, "it takes a build and about half a minute")
	t.Parallel()
	const sound = "input, waits := p.claimedInput(a, turn)"
	r := startTrial(t, buildWith(t, "projection/claims.go", sound, `if true { return envelope.ClaimWon, "" }; `+sound))
	r.load.stop()
	random := rand.New(rand.NewPCG(*seed, 3))
	for r.total < 200 {
		r.deal(replicaFaults, len(r.replicas), random, r.superviseReplicas)
		if _, twice := r.readLedgers(); twice != "" {
			t.Logf("caught within %d faults: %s", r.total, twice)
			return
		}
	}
	t.Fatalf("%d faults showed nothing", r.total)
}
