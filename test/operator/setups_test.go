package operator

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

// mainJob does what agentfold is for, with every kind of stream and of read: prompts, small and large events, snapshots
// with pages, a live stream, the list, replay, verification, deletion, and a backup that brings it all back.
func mainJob(t *testing.T, env []string, config client.Config) {
	served := testbed.Serve(t, env)
	c := must(client.Connect(t.Context(), config))
	defer c.Close()
	events := `{"eventId":"p","type":"prompt.sent","payload":{"text":"a question"}}` + "\n" + say("huge", strings.Repeat("h", 1500<<10))
	testbed.Output(t, env, events, "publish", "s")
	// As one plain message, which in base64 passes max_payload.
	must(c.Conn().Request("agent.events.s", []byte(say("large", strings.Repeat("l", 900<<10))), testbed.Patience))

	if head := get(t, env, "s"); len(head.State.Messages) != 3 || len(head.State.Diagnostics) != 0 || len(texts(head)) < 2400<<10 {
		t.Fatalf("%d messages, %+v", len(head.State.Messages), head.State.Diagnostics)
	}
	for item, err := range c.Inbox(t.Context(), "s", client.InboxOptions{}) {
		if testbed.Check(t, err); item.Text != "a question" {
			t.Fatalf("%+v", item)
		}
		break
	}
	var streamed testbed.Buffer
	response, err := http.Get(served.HTTP + "/v1/sessions/s/stream")
	testbed.Check(t, err)
	defer response.Body.Close()
	go func(body io.Reader) { _, _ = io.Copy(&streamed, body) }(response.Body)
	testbed.Output(t, env, say("live", "seen live"), "publish", "s")
	testbed.Eventually(t, func() bool { return strings.Contains(streamed.String(), "seen live") }, "the stream")
	testbed.Eventually(t, func() bool {
		_, list := fetch(t, served.HTTP+"/v1/sessions")
		return strings.Contains(list, "a question")
	}, "the list")
	contains(t, testbed.Output(t, env, "", "replay", "--raw", "s"), "hhhh", "llll", "seen live")
	testbed.Output(t, env, "", "status")
	testbed.Output(t, env, "", "verify")
	file := filepath.Join(t.TempDir(), "backup.zip")
	testbed.Output(t, env, "", "backup", file)
	testbed.Output(t, env, "", "delete", "--yes", "s")
	fails(t, env, "get s", "no session")
	if code := served.Stop(); code != 0 || strings.Contains(served.Stderr(), `"ERROR"`) {
		t.Fatalf("exit code %d", code)
	}

	st := must(store.Bind(c.Conn(), "", config.Domain))
	for _, stream := range st.Streams() {
		testbed.Check(t, st.DeleteStream(t.Context(), stream))
	}
	testbed.Output(t, env, "", "restore", file)
	contains(t, testbed.Output(t, env, "", "replay", "--raw", "s"), "hhhh", "llll", "seen live")
}

func TestTheMainJobOnTheOldestAndTheNewestServer(t *testing.T) {
	t.Parallel()
	for _, which := range []string{"oldest", "newest"} {
		t.Run(which, func(t *testing.T) {
			t.Parallel()
			node := testbed.Release(t, which, "")
			mainJob(t, node.Env(), client.Config{URL: node.URL})
		})
	}
}

func TestTheMainJobThroughALeafNode(t *testing.T) {
	t.Parallel()
	config, addr := testbed.Hub(t)
	hub := testbed.Standalone(t, config)
	leaf := testbed.Leaf(t, addr)

	dir := t.TempDir()
	contexts := filepath.Join(dir, "nats", "context")
	testbed.Check(t, os.MkdirAll(contexts, 0o700))
	context := must(json.Marshal(map[string]string{"url": leaf.URL, "jetstream_domain": "hub", "socks_proxy": ""}))
	testbed.Check(t, os.WriteFile(filepath.Join(contexts, "edge.json"), context, 0o600))
	mainJob(t, []string{"XDG_CONFIG_HOME=" + dir, "AGENTFOLD_NATS_CONTEXT=edge"}, client.Config{URL: leaf.URL, Domain: "hub"})
	if log := leaf.Stderr() + hub.Stderr(); strings.Contains(log, "Leafnode connection closed") {
		t.Fatal(log)
	}

	for _, command := range []string{"get s", "inbox s", "worker"} {
		t.Run(command+" with no domain", func(t *testing.T) {
			t.Parallel()
			fails(t, leaf.Env(), command, "AGENTFOLD_NATS_DOMAIN")
		})
	}
	fails(t, leaf.Env("AGENTFOLD_NATS_DOMAIN=other"), "status", `domain "other"`)
	fails(t, []string{"XDG_CONFIG_HOME=" + dir}, "status --nats-context missing", "nats context ls")
}

func TestTheMainJobThroughALeafNodeOfACluster(t *testing.T) {
	testbed.Slow(t, "it starts a cluster")
	t.Parallel()
	cluster := testbed.Cluster(t, 3, `jetstream { domain: hub }`, `leafnodes { listen: "127.0.0.1:-1" }`)
	leaf := testbed.Leaf(t, cluster.Nodes[0].Await(`leafnode connections on (\S+)`))
	mainJob(t, leaf.Env("AGENTFOLD_NATS_DOMAIN=hub"), client.Config{URL: leaf.URL, Domain: "hub"})
	if strings.Contains(leaf.Stderr(), "Leafnode connection closed") {
		t.Fatal("the leaf node lost its hub")
	}
}

// limitedAccount starts a server whose one account has some limits, and returns its URL.
func limitedAccount(t *testing.T, limits, more string) string {
	node := testbed.Standalone(t, fmt.Sprintf("accounts { A { jetstream { %s }, users: [{user: a, password: a}] } }\n%s", limits, more))
	return strings.Replace(node.URL, "://", "://a:a@", 1)
}

func TestTheMainJobOnALimitedAccount(t *testing.T) {
	t.Parallel()
	url := limitedAccount(t, "max_file: 100MB, max_mem: 0, max_streams: 10, max_consumers: 10, max_bytes_required: true",
		`jetstream { limits { duplicate_window: "10m" } }`)
	mainJob(t, []string{"AGENTFOLD_NATS_URL=" + url}, client.Config{URL: url})
}

func TestTheMainJobOnAnAccountWithOnlyATierOfThreeReplicas(t *testing.T) {
	testbed.Slow(t, "it starts a cluster")
	t.Parallel()
	config, creds := operatorMode(t, func(limits *jwt.OperatorLimits) {
		limits.JetStreamTieredLimits = jwt.JetStreamTieredLimits{"R3": {DiskStorage: 200 << 20, Streams: 10, Consumer: 50, MaxBytesRequired: true}}
	})
	cluster := testbed.Cluster(t, 3, config)
	env := cluster.Env("AGENTFOLD_NATS_CREDS=" + creds)
	fails(t, env, "worker --replicas 1", "tiers are R3", "AGENTFOLD_REPLICAS")
	mainJob(t, env, client.Config{URL: cluster.URL, NATS: []nats.Option{nats.UserCredentials(creds)}})
}

func TestWhatCannotWorkIsRefusedAndLeavesNothing(t *testing.T) {
	t.Parallel()
	for remedy, c := range map[string]struct{ limits, more string }{
		"raise it to the default of 1MB":    {"", "max_payload: 64KB"},
		"raise its max_streams":             {"max_streams: 4", ""},
		"set AGENTFOLD_MAX_STORE":           {"max_bytes_required: true", ""},
		"raise the account's storage limit": {"max_file: 1MB, max_bytes_required: true", ""}, // after the first streams were made
	} {
		t.Run(remedy, func(t *testing.T) {
			t.Parallel()
			url := limitedAccount(t, c.limits, c.more)
			fails(t, []string{"AGENTFOLD_NATS_URL=" + url}, "worker", remedy)
			if account := must(must(jetstream.New(testbed.Connect(t, url))).AccountInfo(t.Context())); account.Streams != 0 {
				t.Fatalf("%d streams are left", account.Streams)
			}
		})
	}
}

func TestAReadAtTheLimitOfConsumersIsRefusedUntilThereIsAPlace(t *testing.T) {
	t.Parallel()
	url := limitedAccount(t, "max_consumers: 1", "")
	st := testbed.StoreAt(t, url)
	streams := map[string]string{"/v1/sessions": st.Sessions.Stream, "/v1/sessions/s/inbox": st.NS.InboxStream()}
	for _, stream := range streams {
		must(st.JS.CreateConsumer(t.Context(), stream, jetstream.ConsumerConfig{Durable: "other"}))
	}
	served := testbed.Serve(t, []string{"AGENTFOLD_NATS_URL=" + url})
	for path, stream := range streams {
		if status, body := fetch(t, served.HTTP+path); status != http.StatusServiceUnavailable || !strings.Contains(body, "max_consumers") {
			t.Fatal(path, status, body)
		}
		testbed.Check(t, st.JS.DeleteConsumer(t.Context(), stream, "other"))
		awaitStatus(t, served.HTTP+path, http.StatusOK)
	}
}
