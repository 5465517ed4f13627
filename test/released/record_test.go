package released

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

var release = flag.String("record", "", "the path of a released agentfold program, with which to record a fixture that does not exist yet")

const (
	pagedTurns = 100
	longPiece  = "All work and no play, naïve 😀. "
)

// recorder is a deployment that runs the released program.
type recorder struct {
	deployment
	fixture
}

// record writes the fixture with the released program.
func record(t *testing.T) {
	if _, err := os.Stat(fixturePath); err == nil {
		t.Fatal(fixturePath, "exists, and a fixture is never recorded again")
	}
	server := testbed.Server(t)
	r := &recorder{deployment: deployment{t: t, env: server.Env()}}
	worker := r.start("", server.Env(), "worker")
	testbed.Eventually(t, func() bool { return r.start("", r.env, "sessions").Wait() == 0 }, "the streams")
	r.http = r.start("", server.Env(gatewayEnv...), "gateway").Await(gatewayURL)
	r.writePaged()
	r.writeSettled()
	r.writeOpen()
	worker.Stop()
	r.publish("backlog", numbered(3, "model.delta", "", `"delta":"not folded"`))
	r.recordReads()

	conn := server.Connect()
	for _, stream := range []string{"agent_events", "KV_agent_snapshots", "KV_agent_sessions", "KV_agent_marks", "agent_inbox", "OBJ_agent_objects"} {
		r.Backups = append(r.Backups, backUp(t, conn, stream))
	}
	data, err := json.Marshal(r.fixture)
	testbed.Check(t, err)
	packer, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedBestCompression))
	testbed.Check(t, err)
	testbed.Check(t, os.WriteFile(fixturePath, packer.EncodeAll(data, nil), 0o600))
}

func (r *recorder) start(stdin string, env []string, args ...string) *testbed.Process {
	cmd := exec.Command(*release, args...)
	cmd.Env, cmd.Stdin = testbed.Environ(r.t, env...), strings.NewReader(stdin)
	return testbed.StartCmd(r.t, cmd)
}

func (r *recorder) output(stdin string, args ...string) string {
	p := r.start(stdin, r.env, args...)
	if p.Wait() != 0 {
		r.t.Fatalf("%v failed", args)
	}
	return p.Stdout()
}

// commit publishes events, waits until the worker has stored them, and returns the new cursor.
func (r *recorder) commit(session string, events ...string) string {
	r.publish(session, events...)
	var head struct{ Cursor string }
	testbed.Check(r.t, json.Unmarshal([]byte(r.output("", "get", "--json", session)), &head))
	return head.Cursor
}

func (r *recorder) post(path, body string) {
	r.call(http.StatusOK, http.MethodPost, "/v1/sessions/"+path, body)
}

func (r *recorder) writePaged() {
	var events []string
	count := 0
	add := func(eventType, members, payload string) {
		count++
		events = append(events, event(uuid(count), eventType, members, payload))
	}
	for n := range pagedTurns {
		turn, tool := fmt.Sprintf(`"turnId":"t%d",`, n), fmt.Sprintf(`"toolCallId":"c%d",`, n)
		add("turn.submitted", turn, fmt.Sprintf(`"text":"Question %d"`, n))
		add("turn.started", turn, "")
		add("tool.started", turn+tool, `"name":"Read","input":{"path":"a.txt"}`)
		if n > 0 { // the first call gets its result long after its row was paged
			add("tool.result", turn+tool, fmt.Sprintf(`"output":"Output %d"`, n))
		}
		for range 42 {
			add("model.delta", turn, fmt.Sprintf(`"messageId":"m%d","delta":%q`, n, strings.Repeat("word ", 40)))
		}
		add("turn.completed", turn, `"usage":{"inputTokens":10,"outputTokens":42},"costUsd":0.25`)
		if cursor := r.commit("paged", events...); n == pagedTurns-5 {
			r.Cursor = cursor
		}
		events = nil
	}
	add("turn.started", `"turnId":"long",`, "")
	for range 8 {
		add("model.delta", "", fmt.Sprintf(`"messageId":"long","delta":%q`, strings.Repeat(longPiece, 500)))
		r.commit("paged", events...)
		events = nil
	}
}

func (r *recorder) writeSettled() {
	r.commit("whole.a b:1",
		numbered(1, "session.created", "", `"title":"A whole session","model":"m"`),
		numbered(2, "turn.submitted", `"turnId":"t1",`, `"text":"Fix it"`),
		numbered(3, "turn.started", `"turnId":"t1",`, ""),
		numbered(4, "reasoning.delta", "", `"delta":"Thinking"`),
		numbered(5, "tool.started", `"toolCallId":"c1",`, `"name":"Task"`),
		numbered(6, "subagent.started", `"toolCallId":"c1","subagentId":"s1",`, `"description":"Look"`),
		numbered(7, "subagent.completed", `"subagentId":"s1",`, `"summary":"Found"`),
		numbered(8, "tool.failed", `"toolCallId":"c1",`, `"error":"No luck"`),
		numbered(9, "artifact.changed", `"artifactId":"a1",`, `"title":"Patch","path":"a.diff"`),
		numbered(10, "task.started", `"taskId":"k1",`, `"objective":"Test"`),
		numbered(11, "state.snapshot", "", `"state":{"count":1}`),
		event("w1", "turn.started", `"epoch":"second","turnId":"t2",`, ""),
		numbered(12, "model.delta", "", `"delta":"fenced"`),
		event("w2", "model.completed", `"epoch":"second",`, `"text":"Done"`),
		event("w3", "turn.completed", `"epoch":"second",`, `"costUsd":0.5`))

	r.output(strings.Join([]string{
		event("l1", "tool.started", `"toolCallId":"c1",`, `"name":"Read"`),
		event("l2", "tool.result", `"toolCallId":"c1",`, fmt.Sprintf(`"output":%q`, strings.Repeat("large ", 200_000))),
		event("l3", "tool.started", `"toolCallId":"c2",`, fmt.Sprintf(`"name":"Write","input":%q`, strings.Repeat("input ", 1000))),
		event("l4", "tool.result", `"toolCallId":"c2",`, fmt.Sprintf(`"output":%q`, strings.Repeat("output ", 1000))),
	}, "\n"), "publish", "large")

	r.output("", "answer", "queued", "--prompt", "Are you there?", "--message-id", "p1")
	for _, session := range []string{"pending", "answered"} {
		r.commit(session,
			numbered(1, "turn.started", `"turnId":"t1",`, ""),
			numbered(2, "tool.started", `"toolCallId":"c1",`, `"name":"Bash","input":{"command":"make"}`),
			numbered(3, "action.required", `"toolCallId":"c1","actionId":"a1",`, `"actionType":"tool_confirmation","prompt":"Run make?"`))
	}
	r.output("", "answer", "answered", "a1", "deny", "--text", "Not now")

	r.commit("deleted", numbered(1, "model.completed", "", `"text":"A secret"`))
	r.output("", "delete", "--yes", "deleted")
	for _, session := range []string{"whole.a%20b:1", "large", "pending"} {
		r.post(session+"/read", `{}`)
	}
	r.post("large/read", `{"manual":true}`)
}

// writeOpen comes last, because the worker has to stop before the lease runs out and before it gives up the hole.
func (r *recorder) writeOpen() {
	r.commit("backlog", numbered(1, "turn.started", "", ""), numbered(2, "model.delta", "", `"delta":"Folded, "`))
	r.commit("leased", numbered(1, "lease.renewed", "", `"ttlMs":5000`), numbered(2, "turn.started", "", ""),
		numbered(3, "model.delta", "", `"delta":"Before"`))
	r.commit("streaming", numbered(1, "turn.started", "", ""), numbered(2, "tool.started", `"toolCallId":"c1",`, `"name":"Bash"`),
		numbered(3, "model.delta", "", `"delta":"Half \ud83d"`))
	r.commit("hole", numbered(1, "turn.started", "", ""), numbered(2, "model.delta", "", `"delta":"one "`),
		numbered(4, "model.delta", "", `"delta":"three"`))
}

func (r *recorder) recordReads() {
	keep := func(sameGeneration bool, request string) string {
		var output string
		if strings.HasPrefix(request, "/") {
			output = r.get(request)
		} else {
			output = r.output("", strings.Fields(request)...)
		}
		r.Reads = append(r.Reads, read{request, output, sameGeneration})
		return output
	}
	for _, session := range []string{"whole.a%20b:1", "paged", "large", "queued", "pending", "answered", "leased", "streaming", "hole", "backlog"} {
		path := "/v1/sessions/" + session
		for _, ref := range regexp.MustCompile(`"(?:in|out)putRef":"([^"]+)"`).FindAllStringSubmatch(keep(false, path), -1) {
			keep(false, path+"/refs/"+ref[1])
		}
		keep(false, path+"/events?lastSeq=0")
		keep(false, path+"/inbox")
		keep(false, path+"/inbox?all=1")
	}
	var keepPages func(path string)
	keepPages = func(path string) {
		var page struct {
			Pages []struct {
				ID     string
				Pieces int
			}
		}
		testbed.Check(r.t, json.Unmarshal([]byte(keep(true, path)), &page))
		for _, ref := range page.Pages {
			keepPages(fmt.Sprintf("/v1/sessions/paged/pages/%s?pieces=%d", url.PathEscape(ref.ID), ref.Pieces))
		}
	}
	keepPages("/v1/sessions/paged?view=head")
	for _, request := range []string{
		"get --json paged", "get --json streaming", "replay --raw large", "replay --json --last-seq 1 streaming",
		"answer --json pending", "inbox --json --no-wait queued", "inbox --json --no-wait answered",
	} {
		keep(false, request)
	}
	for _, request := range []string{
		"get --json paged --at " + r.Cursor, "replay --json paged --cursor " + r.Cursor,
		"sessions --json", "/v1/sessions", "/v1/sessions?filter=unread", "/v1/sessions?filter=needs-me",
	} {
		keep(true, request)
	}
}

func backUp(t *testing.T, conn *nats.Conn, stream string) backup {
	chunks, err := conn.SubscribeSync(nats.NewInbox())
	testbed.Check(t, err)
	reply := request(t, conn, "$JS.API.STREAM.SNAPSHOT."+stream, fmt.Appendf(nil, `{"deliver_subject":%q,"no_consumers":true}`, chunks.Subject))
	var packed bytes.Buffer
	for {
		chunk, err := chunks.NextMsg(testbed.Patience)
		testbed.Check(t, err)
		if len(chunk.Data) == 0 {
			break
		}
		packed.Write(chunk.Data)
		if chunk.Reply != "" {
			testbed.Check(t, chunk.Respond(nil))
		}
	}
	data, err := io.ReadAll(s2.NewReader(&packed))
	testbed.Check(t, err)
	return backup{stream, reply.Config, reply.State, data}
}
