package deploy_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/subjects"
)

func TestDeployment(t *testing.T) {
	d := deploy(t)
	token := strings.TrimSpace(d.operate(t, "token", "--all", "--rights", "read,publish,answer"))
	t.Run("every role does its work", func(t *testing.T) { testRoles(t, d, token) })
	t.Run("a projection does its work", func(t *testing.T) { testProjection(t, d, token) })
	t.Run("a browser reads the bucket", func(t *testing.T) { testBrowser(t, d) })
	t.Run("a tenant is held to its sessions", func(t *testing.T) { testTenant(t, d) })
	t.Run("what permissions cannot prevent", func(t *testing.T) { testKnownLimits(t, d) })
	t.Run("rules and panels name real metrics", func(t *testing.T) { testMetrics(t, d, token) })
	for _, p := range d.processes {
		if violation := regexp.MustCompile(`(?i).*permissions violation.*`).FindString(p.Stderr()); violation != "" {
			t.Errorf("%s lacks a permission: %s", p.Cmd.Args[1], violation)
		}
	}
}

// request gives the status 0 if there is no answer.
func request(t *testing.T, method, url, token, body string) (status int, reply string) {
	ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
	defer cancel()
	r, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	testbed.Check(t, err)
	r.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	data, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(data)
}

func testRoles(t *testing.T, d *deployment, token string) {
	call := func(method, path, body, want string) string {
		t.Helper()
		status, reply := request(t, method, d.gateway+path, token, body)
		if status/100 != 2 || !strings.Contains(reply, want) {
			t.Fatalf("%s %s: %d, with no %q: %.500s", method, path, status, want, reply)
		}
		return reply
	}
	const session, path = "acme.chat", "/v1/sessions/acme.chat"

	// A runtime serves a prompt that was sent before it came, and waits for an approval.
	call("POST", path+"/inbox", `{"kind":"prompt","text":"Clean up"}`, "")
	runtime := d.client(t, "acme-runtime")
	s, err := runtime.Open(t.Context(), session)
	testbed.Check(t, err)
	served := make(chan error, 1)
	go func() {
		served <- s.Serve(t.Context(), func(ctx context.Context, turn *client.Turn) error {
			tool, err := turn.StartTool(ctx, "rm", "junk")
			if err != nil {
				return err
			}
			answer, err := tool.Approve(ctx, "Remove it?")
			if err != nil {
				return err
			}
			return tool.Result(ctx, "decided: "+answer.Decision)
		})
	}()
	asked := regexp.MustCompile(`"interrupts":\[{"id":"([^"]+)"`).FindStringSubmatch(call("POST", path+"/agui", `{}`, "interrupts"))
	call("POST", path+"/agui", `{"resume":[{"interruptId":"`+asked[1]+`","status":"resolved","payload":true}]}`, "decided: allow")

	// Another joins it, and a third replaces both.
	joined, err := runtime.Join(t.Context(), session)
	testbed.Check(t, err)
	if joined.Epoch() != s.Epoch() {
		t.Errorf("it joined the epoch %v, not %v", joined.Epoch(), s.Epoch())
	}
	_, err = runtime.Open(t.Context(), session)
	testbed.Check(t, err)
	testbed.Eventually(t, func() bool { return len(served) > 0 }, "the first runtime to learn that it is fenced")

	// The commands of a runtime.
	const event = `{"eventId":"1","type":"model.completed","payload":{"text":"Hello"}}`
	testbed.Output(t, d.env("acme-runtime"), event, "publish", "acme.piped")

	// An inbox that is large enough to need flow control.
	const prompts = 24
	for range prompts {
		call("POST", "/v1/sessions/acme.busy/inbox", `{"kind":"prompt","text":"`+strings.Repeat("x", 200<<10)+`"}`, "")
	}
	ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
	defer cancel()
	d.operate(t, "get", "--json", "acme.busy")
	items := 0
	for _, err := range runtime.Inbox(ctx, "acme.busy", client.InboxOptions{NoWait: true}) {
		testbed.Check(t, err)
		items++
	}
	if items != prompts {
		t.Errorf("the runtime got %d of %d prompts", items, prompts)
	}

	// A pool serves those, with their history, and acknowledges its offers.
	d.operate(t, "answer", "other.waits", "--prompt", "Not for acme")
	var ran atomic.Int32
	pooled, stop := context.WithCancel(ctx)
	err = runtime.Serve(pooled, client.Pool{Prefix: "acme."}, func(ctx context.Context, turn *client.Turn) error {
		history, err := turn.History(ctx)
		if n := int(ran.Add(1)); err != nil || len(history) != n {
			t.Errorf("turn %d has %d messages: %v", n, len(history), err)
		} else if n == 3 {
			stop()
		}
		return nil
	})
	if stop(); !errors.Is(err, context.Canceled) || ran.Load() != 3 {
		t.Errorf("the pool ran %d turns, and ended with %v", ran.Load(), err)
	}
	js, err := jetstream.New(d.connect(t, "operator"))
	testbed.Check(t, err)
	if queue, err := js.Consumer(ctx, "agent_offers", "pool_acme"); err != nil || queue.CachedInfo().AckFloor.Consumer == 0 {
		t.Errorf("the pool's consumer has had no acknowledgement: %v", err)
	}

	// So does "agentfold run", whose command here exits with 0 only if it was given the history.
	replica := testbed.Start(t, d.env("acme-runtime"), "run", "--prefix", "acme.", "--format", "events", "--", "sh", "-c", `head -n 1 | grep -q '"history":.{'`)
	testbed.Run(t, d.env("operator"), "", "answer", "acme.run", "--prompt", "Hello", "--wait")
	d.operate(t, "answer", "acme.run", "--prompt", "Again", "--wait")
	replica.Stop()

	// A UI asks for a replay.
	reply, err := d.connect(t, "acme-ui").Request("agent.sync.acme.piped", []byte(`{"lastSeq":0}`), testbed.Patience)
	if testbed.Check(t, err); !strings.Contains(string(reply.Data), "Hello") {
		t.Errorf("the replay is %s", reply.Data)
	}

	// The gateway stores a large payload, serves it, and keeps lists and marks.
	large := strings.Repeat("x", 2<<20)
	call("POST", path+"/events", `{"eventId":"big","type":"tool.result","toolCallId":"big","payload":{"output":"`+large+`"}}`, "")
	var head struct {
		State struct{ Tools []struct{ OutputRef string } }
	}
	testbed.Check(t, json.Unmarshal([]byte(d.operate(t, "get", "--json", session)), &head))
	call("GET", path+"/refs/"+head.State.Tools[1].OutputRef, "", large)
	testWholeHistory(t, d, session, large)
	call("GET", path+"/events", "", "Clean up")
	call("POST", path+"/read", `{"manual":true}`, "")
	call("GET", "/v1/sessions", "", session)
	call("GET", "/v1/status", "", "partitions")

	// The gateway has a worker mend a snapshot that it cannot read.
	d.operate(t, "get", "--json", "acme.piped")
	st, err := store.Open(t.Context(), d.connect(t, "operator"), "agent", "")
	testbed.Check(t, err)
	testbed.Check(t, st.Snapshots.Put(t.Context(), subjects.SessionKey("acme.piped"), []byte("{")))
	call("GET", "/v1/sessions/acme.piped", "", "Hello")

	// An operator repairs and deletes, and the worker purges.
	d.operate(t, "status")
	d.operate(t, "rebuild", session)
	d.operate(t, "verify", session)
	d.operate(t, "delete", "--yes", session)
	testbed.Eventually(t, func() bool {
		_, metrics := request(t, "GET", d.worker+"/metrics", token, "")
		return regexp.MustCompile(`(?m)^agentfold_worker_deletions_total [1-9]`).MatchString(metrics)
	}, "the worker to purge the session")
}

func testBrowser(t *testing.T, d *deployment) {
	node, dir := testbed.Need(t, "node"), filepath.Join(testbed.Root(), "test", "stock")
	testbed.NodeModules(t, "@nats-io")
	publish := func(id, text string) {
		testbed.Output(t, d.env("acme-runtime"), `{"eventId":"`+id+`","type":"model.delta","payload":{"delta":"`+text+`"}}`, "publish", "acme.watched")
	}
	publish("1", "Hel")
	d.operate(t, "get", "--json", "acme.watched")
	cmd := exec.Command(node, "--experimental-websocket", "bucket.js", d.websocket, "acme.watched")
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "PASSWORD="+d.password("acme-ui"))
	ui := testbed.StartCmd(t, cmd)
	ui.Await("read Hel\n")
	ui.Await("watched Hel\n")
	publish("2", "lo")
	ui.Await("watched Hello\n")
}

func testMetrics(t *testing.T, d *deployment, token string) {
	_, ofWorker := request(t, "GET", d.worker+"/metrics", token, "")
	_, ofGateway := request(t, "GET", d.gateway+"/metrics", token, "")
	exposed := "\n" + ofWorker + ofGateway
	series := regexp.MustCompile(`\b((?:agentfold|process)_[a-z_]+)(?:\{([a-z]+)=)?`)
	for _, file := range []string{"prometheus/alerts.yml", "grafana/agentfold.json", "kubernetes/worker.yaml", "../docs/deploy.md"} {
		named := series.FindAllStringSubmatch(read(t, file), -1)
		if len(named) == 0 {
			t.Errorf("%s names no metric", file)
		}
		for _, match := range named {
			pattern := `\n` + match[1] + `[ {]`
			if label := match[2]; label != "" && label != "job" {
				pattern = `\n` + match[1] + `\{.*\b` + label + `=`
			}
			if !regexp.MustCompile(pattern).MatchString(exposed) {
				t.Errorf("%s names %s, which no process exposes", file, match[0])
			}
		}
	}
}

func TestEveryAlertIsTestedAndExplained(t *testing.T) {
	alerts := regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(read(t, "prometheus/alerts.yml"), -1)
	manual, tests := read(t, "../docs/deploy.md"), read(t, "prometheus/alerts_test.yml")
	if rows := strings.Count(manual, "| `Agentfold"); rows != len(alerts) || rows == 0 {
		t.Errorf("docs/deploy.md explains %d alerts, and there are %d", rows, len(alerts))
	}
	for _, alert := range alerts {
		if !strings.Contains(manual, "| `"+alert[1]+"` |") || !strings.Contains(tests, "alertname: "+alert[1]+"\n") {
			t.Errorf("%s needs a row in docs/deploy.md and a case in alerts_test.yml", alert[1])
		}
	}
}

func TestEverySettingExists(t *testing.T) {
	known := read(t, "../internal/cli/settings/settings.go")
	for _, file := range []string{"Dockerfile", "compose.yaml", "kubernetes/kustomization.yaml", "kubernetes/worker.yaml", "kubernetes/gateway.yaml"} {
		for _, setting := range regexp.MustCompile(`AGENTFOLD_([A-Z_]+)`).FindAllStringSubmatch(read(t, file), -1) {
			if !strings.Contains(known, `env:"`+setting[1]+`"`) {
				t.Errorf("%s sets %s, which is no setting", file, setting[0])
			}
		}
	}
}
