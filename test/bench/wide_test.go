package bench

import (
	"bufio"
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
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
	}
	s.note(strings.Join(args, " "), milliseconds(took), fmt.Sprint(peak.Load()>>10, " MiB at peak"))
}

func (s *survey) route(method, path, body string) {
	s.note(method+" "+path, milliseconds(timed(func() {
		if _, err := call(method, s.gateway+path, []byte(body)); err != nil {
			s.Error(err)
		}
	})), "")
}

func (s *survey) firstFrame(path string) {
	request, err := http.NewRequest(http.MethodGet, s.gateway+path, nil)
	s.check(err)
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

// oneSession takes a file of events through every command and route that concerns a session.
func (s *survey) oneSession(events []envelope.Event) {
	file := filepath.Join(s.TempDir(), "events.jsonl")
	s.check(os.WriteFile(file, bytes.Join(newWorkload(2, events).lines()[1], []byte("\n")), 0o600))
	s.command("project", file)
	s.command("publish", "s", file)
	s.command("get", "s")
	s.command("get", "--json", "s")
	s.firstFrame("/v1/sessions/s/stream")
	s.route(http.MethodGet, "/v1/sessions/s", "")
	s.route(http.MethodGet, "/v1/sessions/s/events?limit=10", "")
	s.route(http.MethodGet, "/v1/chat/s/messages", "")
	s.route(http.MethodPost, "/v1/sessions/s/agui", `{"threadId":"s","runId":"r","messages":[]}`)
	s.command("replay", "--json", "s")
	s.command("replay", "--raw", "s")
	s.command("answer", "s", "--prompt", "Hello")
	s.command("status", "s")
	s.command("verify", "s")
	s.command("rebuild", "s")
	s.command("delete", "--yes", "s")
}

// oneTurn is a turn of n like events.
func oneTurn(n int, event func(i int) envelope.Event) []envelope.Event {
	events := []envelope.Event{{Type: envelope.TurnStarted}}
	for i := range n {
		events = append(events, event(i))
	}
	return append(events, envelope.Event{Type: envelope.TurnCompleted})
}

func BenchmarkWideText(b *testing.B) {
	atTwoSizes(b, "10 MB of CJK", func(s *survey, size int) {
		s.oneSession(oneTurn(scaled(16_667*size), func(int) envelope.Event {
			return envelope.Event{Type: envelope.ModelDelta, Payload: []byte(`{"delta":"` + strings.Repeat("事件流", 6) + `折叠"}`)}
		}))
	})
}

func BenchmarkWideTurns(b *testing.B) {
	atTwoSizes(b, "10,000 tool calls", func(s *survey, size int) { s.oneSession(turns(27*scaled(250*size), 3, 1000)) })
}

func BenchmarkWideEvents(b *testing.B) {
	atTwoSizes(b, "100 events of 1 MB", func(s *survey, size int) {
		s.oneSession(oneTurn(scaled(10*size), func(i int) envelope.Event {
			output := fmt.Sprint(i, strings.Repeat("a line of output\n", 1<<20/17))
			return envelope.Event{Type: envelope.ToolResult, ToolCallID: fmt.Sprint(i), Payload: jsonx.Must(map[string]string{"output": output})}
		}))
	})
}

// BenchmarkWideSessions has many short sessions, and one whose few events lie far apart among theirs.
func BenchmarkWideSessions(b *testing.B) {
	atTwoSizes(b, "100,000 sessions", func(s *survey, size int) {
		w := newWorkload(scaled(1000*size), turns(15, 0, 100))
		s.note("publish and fold", milliseconds(timed(func() {
			for round := range 10 {
				_, err := s.st.Append(b.Context(), "idle", "", fmt.Appendf(nil, `{"eventId":"%d","type":"model.completed","payload":{"text":"Still here"}}`, round))
				s.check(err)
				s.store(w, func(i int) string { return s.events(round*w.sessions + i) }, len(w.events))
			}
			testbed.Eventually(b, func() bool {
				info, err := s.st.Info(b.Context(), s.st.Sessions.Stream)
				return err == nil && info.State.Msgs > uint64(10*w.sessions)
			})
		})), "")
		s.route(http.MethodGet, "/v1/sessions", "")
		s.route(http.MethodGet, "/v1/sessions?filter=needs-me", "")
		s.route(http.MethodGet, "/v1/sessions?prefix=s77", "")
		s.route(http.MethodGet, "/v1/status", "")
		s.firstFrame("/v1/sessions/idle/stream")
		s.route(http.MethodGet, "/v1/sessions/idle/events", "")
		s.command("get", "idle")
		s.command("sessions")
		s.command("status")
		s.command("verify")
		s.command("rebuild")
		s.command("delete", "--yes", "idle")
	})
}
