package operator

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

func delta(n int64) string {
	return fmt.Sprintf(`{"type":"model.delta","sequence":%d,"messageId":"m","payload":{"delta":"%[1]d "}}`, n)
}

func TestKillingServeLosesNoAcknowledgedEvent(t *testing.T) {
	t.Parallel()
	env := []string{"AGENTFOLD_DATA_DIR=" + t.TempDir()}
	var acked [4]atomic.Int64
	for range 3 {
		served := testbed.Serve(t, env)
		st := testbed.StoreAt(t, served.NATS)
		ctx, cancel := context.WithCancel(t.Context())
		var publishers errgroup.Group
		goal := acked[0].Load() + 150
		for i := range acked {
			publishers.Go(func() error {
				for { // it goes on after the last acknowledged event, so one whose answer was lost is sent again
					if _, err := st.Append(ctx, fmt.Sprint("s", i), "", []byte(delta(acked[i].Load()+1))); err != nil {
						return err
					}
					acked[i].Add(1)
				}
			})
		}
		testbed.Eventually(t, func() bool { return acked[0].Load() > goal })
		served.Kill()
		cancel()
		if err := publishers.Wait(); !errors.Is(err, context.Canceled) {
			t.Fatal(err)
		}
		st.Conn.Close()
	}
	served := testbed.Serve(t, env)
	for i := range acked {
		numbers := strings.Fields(texts(get(t, served.Env(), fmt.Sprint("s", i))))
		for n, number := range numbers {
			if number != fmt.Sprint(n+1) {
				t.Fatalf("session %d has %s in place %d", i, number, n+1)
			}
		}
		if extra := int64(len(numbers)) - acked[i].Load(); extra != 0 && extra != 1 {
			t.Errorf("session %d has %d events; %d were acknowledged", i, len(numbers), acked[i].Load())
		}
	}
	testbed.Output(t, served.Env(), "", "verify")
	if code := served.Stop(); code != 0 {
		t.Errorf("SIGTERM gives the exit code %d", code)
	}
}

func TestServeRefusesWhatIsTaken(t *testing.T) {
	t.Parallel()
	dir := "AGENTFOLD_DATA_DIR=" + t.TempDir()
	served := testbed.Serve(t, []string{dir})
	fails(t, []string{dir}, "serve --http-addr 127.0.0.1:0", "is using the data directory")
	fails(t, nil, "serve --http-addr 127.0.0.1:0 --nats-listen "+strings.TrimPrefix(served.NATS, "nats://"), "AGENTFOLD_NATS_LISTEN")
	fails(t, nil, "serve --http-addr "+strings.TrimPrefix(served.HTTP, "http://"), "--http-addr")
	testbed.Output(t, served.Env(), say(1, "still there"), "publish", "s")
	contains(t, texts(get(t, served.Env(), "s")), "still there")
}

// fill publishes numbered messages until one is refused.
func fill(t *testing.T, st *store.Store) (acked int, err error) {
	for ; acked < 1000; acked++ {
		if _, err := st.Append(t.Context(), "big", "", []byte(say(acked, strings.Repeat("x", 20<<10)))); err != nil {
			return acked, err
		}
	}
	return acked, nil
}

func TestAFullStoreRefusesClearlyAndLosesNothing(t *testing.T) {
	t.Parallel()
	dir := "AGENTFOLD_DATA_DIR=" + t.TempDir()
	served := testbed.Serve(t, []string{dir, "AGENTFOLD_MAX_STORE=2MiB"})
	acked, err := fill(t, testbed.StoreAt(t, served.NATS))
	if !errors.Is(err, store.ErrFull) {
		t.Fatal(err)
	}
	r := testbed.Run(t, served.Env(), say("more", strings.Repeat("x", 500<<10)), "publish", "other")
	if contains(t, r.Stderr, "raise the storage limit"); r.Code != 1 {
		t.Fatalf("%+v", r)
	}
	served.Stop()

	served = testbed.Serve(t, []string{dir})
	if got := len(get(t, served.Env(), "big").State.Messages); got != acked {
		t.Fatalf("%d were acknowledged, and the snapshot has %d", acked, got)
	}
	testbed.Output(t, served.Env(), "", "verify")
}

func TestDeletingASessionEndsAFullStore(t *testing.T) {
	t.Parallel()
	served := testbed.Serve(t, []string{"AGENTFOLD_MAX_STORE=2MiB"})
	acked, err := fill(t, testbed.StoreAt(t, served.NATS))
	if !errors.Is(err, store.ErrFull) {
		t.Fatal(err)
	}
	testbed.Eventually(t, func() bool {
		_, status := fetch(t, served.HTTP+"/v1/status")
		_, head := fetch(t, served.HTTP+"/v1/sessions/big?view=head")
		return strings.Contains(status, "cannot commit") || strings.Contains(head, fmt.Sprintf(`"eventCount":%d,`, acked))
	}, "the worker fails, unless its last commit came just before the store was full")
	if status, body := fetch(t, served.HTTP+"/readyz"); status != http.StatusOK {
		t.Errorf("a load balancer would keep the deletion away: %s", body)
	}
	testbed.Output(t, served.Env(), "", "delete", "--yes", "big")
	testbed.Output(t, served.Env(), say(1, strings.Repeat("y", 300<<10)), "publish", "next")
	contains(t, texts(get(t, served.Env(), "next")), "yyy")
	awaitStatus(t, served.HTTP+"/readyz", http.StatusOK)
}

// A limit on the size of files stands in for a full disk: the server's write fails part of the way through a message.
func TestADiskThatRefusesWritesLosesNothing(t *testing.T) {
	t.Parallel()
	dir := "AGENTFOLD_DATA_DIR=" + t.TempDir()
	cmd := exec.Command("sh", "-c", `ulimit -f 2048 && exec "$0" serve --http-addr 127.0.0.1:0`, testbed.Binary(t))
	cmd.Env = testbed.Environ(t, dir)
	served := testbed.AwaitServe(testbed.StartCmd(t, cmd))
	st := must(store.Open(t.Context(), testbed.Connect(t, served.NATS, nats.NoReconnect()), "", ""))
	acked, err := fill(t, st)
	if code := served.Wait(); err == nil || code != 1 {
		t.Fatalf("exit code %d, after %v", code, err)
	}
	contains(t, served.Stderr(), "agentfold: cannot write to the data directory", "free disk space")

	served = testbed.Serve(t, []string{dir})
	if got := len(get(t, served.Env(), "big").State.Messages); got != acked {
		t.Fatalf("%d were acknowledged, and the snapshot has %d", acked, got)
	}
	testbed.Output(t, served.Env(), "", "verify")
}

func TestAWorkersProbesAndMetricsTellTheTruth(t *testing.T) {
	t.Parallel()
	node := testbed.Standalone(t, "")
	worker := testbed.Start(t, node.Env(), "worker", "--http-addr", "127.0.0.1:0", "--log-level", "debug")
	url := worker.Await(`"(http://[^"]+)"`)
	awaitStatus(t, url+"/readyz", http.StatusOK)
	st := testbed.StoreAt(t, node.URL)
	_, err := st.Append(t.Context(), "a-session", "", []byte(say(1, "a-payload")+`{"a-payload`))
	testbed.Check(t, err)
	var metrics string
	testbed.Eventually(t, func() bool {
		_, metrics = fetch(t, url+"/metrics")
		return strings.Contains(metrics, `agentfold_worker_events_total{verdict="invalid"} 1`)
	})
	contains(t, metrics, "agentfold_nats_connected 1", "agentfold_worker_lag_seconds", "agentfold_worker_snapshot_delay_seconds_count 1", "agentfold_worker_partitions 32",
		`agentfold_stream_bytes{stream="agent_events"}`)

	for _, outage := range [][2]func(){{node.Freeze, node.Thaw}, {node.Kill, node.Start}} {
		outage[0]()
		awaitStatus(t, url+"/readyz", http.StatusServiceUnavailable)
		if status, _ := fetch(t, url+"/healthz"); status != http.StatusOK {
			t.Errorf("a restart would not help, but /healthz says %d", status)
		}
		outage[1]()
		awaitStatus(t, url+"/readyz", http.StatusOK)
	}
	if code := worker.Stop(); code != 0 || strings.Contains(worker.Stderr()+metrics, "a-payload") || strings.Contains(metrics, "a-session") {
		t.Errorf("exit code %d\n%s", code, metrics)
	}
}

func TestEveryMetricInTheManualExists(t *testing.T) {
	t.Parallel()
	_, metrics := fetch(t, testbed.Serve(t, nil).HTTP+"/metrics")
	named := regexp.MustCompile(`\bagentfold_[a-z_]+`).FindAllString(manual(), -1)
	if len(named) == 0 {
		t.Fatal("the manual names none")
	}
	for _, name := range named {
		contains(t, metrics, "# HELP "+name+" ")
	}
}
