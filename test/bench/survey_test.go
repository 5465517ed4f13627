package bench

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/snapshot"
)

// A survey times each interface on an input, and again on one of ten times the size.
type survey struct {
	*deployment
	gateway string
	input   string
	first   map[string]float64
}

func (s *survey) note(what string, ms float64, memory string) {
	what = s.input + ": " + what
	if small, again := s.first[what]; again {
		report(what, ms, "ms", "a tenth the size", small, memory)
	}
	s.first[what] = ms
}

func (s *survey) command(args ...string) {
	cmd := testbed.Command(s, s.env(), args...)
	var said bytes.Buffer
	var peak atomic.Int64
	cmd.Stderr = &said
	took := timed(func() {
		s.check(cmd.Start())
		go func() { // the process's own account of its peak would include this one's, which it was forked from
			for ; ; time.Sleep(5 * time.Millisecond) {
				status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
				_, line, running := strings.Cut(string(status), "VmHWM:")
				if !running {
					return
				}
				kib, _ := strconv.ParseInt(strings.Fields(line)[0], 10, 64)
				peak.Store(kib)
			}
		}()
		if err := cmd.Wait(); err != nil {
			s.Errorf("%v: %v: %s", args, err, &said)
		}
	})
	if last := len(args) - 1; filepath.IsAbs(args[last]) {
		args[last] = "FILE"
	} else if strings.HasPrefix(args[last], "--at=") {
		args[last] = "--at=MIDDLE"
	}
	s.note(strings.Join(args, " "), milliseconds(took), fmt.Sprint(peak.Load()>>10, " MiB at peak"))
}

func (s *survey) route(method, path, body string) { s.routeAs(method+" "+path, method, path, body) }

func (s *survey) routeAs(what, method, path, body string) {
	s.note(what, milliseconds(timed(func() {
		if _, err := call(method, s.gateway+path, []byte(body)); err != nil {
			s.Error(err)
		}
	})), "")
}

func (s *survey) firstFrame(path string) {
	request, err := http.NewRequest(http.MethodGet, s.gateway+path, nil)
	s.check(err)
	request.Header.Set("Accept", "text/event-stream")
	s.note("first frame of "+path, milliseconds(timed(func() {
		body := openStream(s.B, request, new(atomic.Int64))
		defer body.Close()
		for frames, line := bufio.NewReader(body), ""; !strings.HasPrefix(line, "data:"); {
			line, err = frames.ReadString('\n')
			s.check(err)
		}
	})), "")
}

func atTwoSizes(b *testing.B, input string, run func(s *survey, size int)) {
	first := map[string]float64{}
	for _, size := range []int{1, 10} {
		s := &survey{deployment: withWorker(deploy(b, "")), input: input, first: first}
		_, s.gateway = s.start("gateway")
		run(s, size)
		s.stop()
	}
}

// call times a call of the Go client.
func (s *survey) call(what string, do func() error) {
	s.note("Go: "+what, milliseconds(timed(func() {
		if err := do(); err != nil {
			s.Errorf("%s: %v", what, err)
		}
	})), "")
}

func errorOf[T any](_ T, err error) error { return err }

// firstOutput times a command that does not end by itself, until it prints something.
func (s *survey) firstOutput(args ...string) {
	cmd := testbed.Command(s, s.env(), args...)
	out, err := cmd.StdoutPipe()
	s.check(err)
	s.note("first output of "+strings.Join(args, " "), milliseconds(timed(func() {
		s.check(cmd.Start())
		s.check(errorOf(out.Read(make([]byte, 1))))
	})), "")
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
}

// oneSession takes a file of events through every command, route and call that concerns a session.
func (s *survey) oneSession(events []envelope.Event) {
	file := filepath.Join(s.TempDir(), "events.jsonl")
	s.check(os.WriteFile(file, bytes.Join(newWorkload(2, events).lines()[1], []byte("\n")), 0o600))
	s.command("project", file)
	s.command("publish", "s", file)
	s.reads()
	s.turnCalls()
	s.changes()
}

func (s *survey) reads() {
	ctx := s.Context()
	s.command("get", "s")
	s.command("get", "--json", "s")
	head, err := s.client.Head(ctx, "s")
	s.check(err)
	middle, _ := snapshot.ParseCursor(head.Cursor)
	middle.Count /= 2
	s.command("get", "s", "--at="+middle.String())
	s.firstOutput("watch", "s")
	s.firstOutput("watch", "--json", "s")
	s.firstFrame("/v1/sessions/s/stream")
	s.route(http.MethodGet, "/v1/sessions/s", "")
	if len(head.Pages) > 0 {
		s.routeAs("GET a page", http.MethodGet, "/v1/sessions/s/pages/"+head.Pages[len(head.Pages)-1].ID, "")
	}
	whole, err := s.client.Snapshot(ctx, "s")
	if s.check(err); len(whole.State.Tools) > 0 && whole.State.Tools[0].OutputRef != "" {
		s.routeAs("GET a ref", http.MethodGet, "/v1/sessions/s/refs/"+whole.State.Tools[0].OutputRef, "")
	}
	s.route(http.MethodGet, "/v1/sessions/s/events?limit=10", "")
	s.route(http.MethodGet, "/v1/sessions/s/events/5", "")
	s.route(http.MethodGet, "/v1/sessions/s/search?q=nowhere", "")
	s.route(http.MethodGet, "/v1/sessions/s/history", "")
	s.route(http.MethodGet, "/v1/sessions/s/epoch", "")
	s.route(http.MethodPost, "/v1/sessions/s/read", "{}")
	s.route(http.MethodGet, "/v1/chat/s/messages", "")
	s.route(http.MethodPost, "/v1/sessions/s/agui", `{"threadId":"s","runId":"r","messages":[]}`)
	s.command("replay", "--json", "s")
	s.command("replay", "--raw", "s")
	s.command("status", "s")
}

// turnCalls runs one more turn, with an approval.
func (s *survey) turnCalls() {
	ctx := s.Context()
	var (
		runtime *client.Session
		turn    *client.Turn
		prompt  client.InboxItem
	)
	s.command("answer", "s", "--prompt", "Hello", "--message-id", "last")
	s.call("Open", func() (err error) { runtime, err = s.client.Open(ctx, "s"); return err })
	s.call("Inbox", func() (err error) {
		for prompt, err = range s.client.Inbox(ctx, "s", client.InboxOptions{}) {
			break
		}
		return err
	})
	s.command("inbox", "--no-wait", "s")
	s.command("inbox", "--no-wait", "--all", "s")
	s.firstFrame("/v1/sessions/s/inbox")
	s.call("Accept", func() (err error) { turn, err = runtime.Accept(ctx, prompt); return err })
	s.call("History", func() error { return errorOf(turn.History(ctx)) })
	s.call("Text and Flush", func() error { return cmp.Or(turn.Text(ctx, "Hi"), runtime.Flush(ctx)) })
	s.call("Ask, PendingActions and Answer", func() error { return s.askAndAnswer(turn) })
	s.call("Complete and Await", func() error { return cmp.Or(turn.Complete(ctx), runtime.Close(ctx), s.client.Await(ctx, "s")) })
}

func (s *survey) askAndAnswer(turn *client.Turn) error {
	ctx, answered := s.Context(), make(chan error)
	go func() { answered <- errorOf(turn.Ask(ctx, "Go on?")) }()
	for {
		actions, err := s.client.PendingActions(ctx, "s")
		if s.check(err); len(actions) > 0 {
			s.check(errorOf(s.client.Answer(ctx, "s", actions[0].ActionID, client.Answer{Value: []byte(`"yes"`)})))
			return <-answered
		}
	}
}

func (s *survey) changes() {
	s.command("set", "s", "--title", "Long")
	s.route(http.MethodPost, "/v1/sessions/s/files", `"a file"`)
	s.command("answer", "s", "--edit", "last", "--prompt", "Again")
	s.command("answer", "s", "--cancel")
	s.command("fork", "s", "copy")
	s.command("verify", "s")
	s.command("rebuild", "s")
	s.command("backup", filepath.Join(s.TempDir(), "backup.zip"))
	s.command("delete", "--yes", "s")
}
