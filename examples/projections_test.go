package examples

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

// userPrograms is a deployment, and the programs that a user has built in a module of their own.
type userPrograms struct {
	dir string
	env []string
	st  *store.Store
}

func (u userPrograms) start(t *testing.T, env []string, name string, args ...string) *testbed.Process {
	cmd := exec.Command(filepath.Join(u.dir, name), args...)
	cmd.Env = testbed.Environ(t, append(env, u.env...)...)
	return testbed.StartCmd(t, cmd)
}

func (u userPrograms) publish(t *testing.T, session string, events ...string) {
	_, err := u.st.Append(t.Context(), session, "", []byte(strings.Join(events, "\n")))
	testbed.Check(t, err)
}

func TestProjections(t *testing.T) {
	t.Parallel()
	source := t.TempDir()
	for _, name := range []string{"usage", "webhook"} {
		testbed.Check(t, os.CopyFS(filepath.Join(source, name), os.DirFS(name)))
	}
	manual, err := os.ReadFile("../docs/projections.md")
	testbed.Check(t, err)
	testbed.Check(t, os.Mkdir(filepath.Join(source, "manual"), 0o700))
	testbed.Check(t, os.WriteFile(filepath.Join(source, "manual", "main.go"), regexp.MustCompile("(?s)```go\n(.*?)```").FindSubmatch(manual)[1], 0o600))
	dir := testbed.BuildModule(t, source)
	for name, test := range map[string]func(*testing.T, userPrograms){"the manual's": testManual, "usage": testUsage, "webhook": testWebhook} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			served := testbed.Serve(t, nil)
			test(t, userPrograms{dir, served.Env(), testbed.StoreAt(t, served.NATS)})
		})
	}
}

func testManual(t *testing.T, u userPrograms) {
	const read = `{"eventId":"%s","type":"tool.started","toolCallId":"%[1]s","payload":{"name":"Read"}}`
	u.publish(t, "s1", fmt.Sprintf(read, "a"), fmt.Sprintf(read, "a"), fmt.Sprintf(read, "b"))
	worker := u.start(t, nil, "manual")
	testbed.Eventually(t, func() bool {
		return regexp.MustCompile(`tools_v1 +caught up +1 `).MatchString(testbed.Output(t, u.env, "", "status"))
	}, "the projection to catch up")
	bucket, err := u.st.JS.KeyValue(t.Context(), "agent_tools_v1")
	testbed.Check(t, err)
	entry, err := bucket.Get(t.Context(), "session.s1")
	if testbed.Check(t, err); !strings.HasSuffix(string(entry.Value()), `"state":{"calls":{"Read":2}}}`) {
		t.Errorf("the value is %s", entry.Value())
	}
	u.publish(t, "s1", `{"eventId":"c","type":"tool.started","toolCallId":"c","payload":{"name":7}}`)
	testbed.Eventually(t, func() bool {
		return strings.Contains(testbed.Output(t, u.env, "", "projections"), `tools_v1 has stopped for s1: event 3 ("tool.started", id "c"): json:`)
	}, "the list to show the failure")
	worker.Kill()
	testbed.Output(t, u.env, "y\n", "projections", "--drop", "tools_v1")
	if list := testbed.Output(t, u.env, "", "projections", "--json"); list != "[]\n" {
		t.Errorf("after the drop, the list is %s", list)
	}
}

func testUsage(t *testing.T, u userPrograms) {
	turn := func(id string, epoch int, cost string) string {
		return fmt.Sprintf(`{"eventId":%q,"turnId":%[1]q,"epoch":%d,"type":"turn.completed","payload":{"usage":{"inputTokens":100,"outputTokens":10},%s}}`, id, epoch, cost)
	}
	// A sum over the raw log would count the duplicate, the fenced turn, and each running total in full.
	u.publish(t, "acme.1", turn("a", 2, `"costUsd":5`), turn("a", 2, `"costUsd":5`), turn("fenced", 1, `"costUsd":5`))
	u.publish(t, "acme.2", turn("a", 1, `"totalCostUsd":1`), turn("b", 1, `"totalCostUsd":1.5`))
	u.publish(t, "globex.1", turn("a", 1, `"costUsd":0.25`))
	u.start(t, nil, "usage")
	testbed.Eventually(t, func() bool { return strings.Contains(testbed.Output(t, u.env, "", "projections"), "caught up") }, "the projection to catch up")
	report := u.start(t, nil, "usage", "report")
	const want = "\"acme\": 300 tokens in, 30 out, $6.50\n\"globex\": 100 tokens in, 10 out, $0.25\n"
	if code := report.Wait(); code != 0 || report.Stdout() != want {
		t.Errorf("the report exits with %d and prints %q", code, report.Stdout())
	}
}

func testWebhook(t *testing.T, u userPrograms) {
	secret := []byte("a secret of at least 24 bytes")
	var mu sync.Mutex
	attempts, received := map[string]int{}, make(chan string, 100)
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		id, mac := r.Header.Get("Webhook-Id"), hmac.New(sha256.New, secret)
		mac.Write([]byte(id + "." + r.Header.Get("Webhook-Timestamp") + "." + string(body)))
		var hook struct {
			Type string
			Data struct{ TurnID string }
		}
		if json.Unmarshal(body, &hook) != nil || r.Header.Get("Webhook-Signature") != "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)) {
			t.Errorf("a wrong signature or body: %s", body)
		}
		mu.Lock()
		defer mu.Unlock()
		if attempts[id]++; attempts[id] == 1 { // a later one is a duplicate
			received <- hook.Type + " " + hook.Data.TurnID
			if len(attempts)%7 == 0 { // as if the response were lost
				w.WriteHeader(http.StatusBadGateway)
			}
		}
	}))
	defer receiver.Close()
	env := []string{"WEBHOOK_URL=" + receiver.URL, "WEBHOOK_SECRET=whsec_" + base64.StdEncoding.EncodeToString(secret)}
	worker := u.start(t, env, "webhook")

	// Five turns share each message, so no snapshot ever shows most of them waiting or ending.
	for batch := range 3 {
		var events, want []string
		for i := range 5 {
			turn := fmt.Sprint("t", batch, i)
			for _, kind := range []string{"turn.started", "action.required", "action.resolved", "turn.completed", "turn.completed"} {
				events = append(events, fmt.Sprintf(`{"eventId":"%s/%s","type":%[2]q,"turnId":%[1]q,"actionId":%[1]q}`, turn, kind))
			}
			want = append(want, "action.required "+turn, "turn.completed "+turn)
		}
		u.publish(t, "s", events...)
		testbed.Receive(t, received, want...)
		if batch == 0 {
			worker.Kill()
			worker = u.start(t, env, "webhook")
		}
	}
}
