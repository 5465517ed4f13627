package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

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

// BenchmarkWidePrompts has a long conversation, whose prompts and answers have all passed through the inbox.
func BenchmarkWidePrompts(b *testing.B) {
	atTwoSizes(b, "2,000 prompts", func(s *survey, size int) {
		ctx, stop := context.WithCancel(b.Context())
		served := make(chan error)
		go func() {
			served <- s.client.Serve(ctx, client.Pool{}, func(ctx context.Context, turn *client.Turn) error {
				return cmp.Or(s.askAndAnswer(turn), turn.Text(ctx, "Done."))
			})
		}()
		s.call("Run with a question, for all prompts", func() error {
			for range scaled(200 * size) {
				turn, err := s.client.Run(ctx, "s", client.Prompt{Text: "Go on."})
				s.check(err)
				s.check(errorOf(turn.Result(ctx)))
			}
			return nil
		})
		stop()
		if err := <-served; !errors.Is(err, context.Canceled) {
			b.Fatal(err)
		}
		s.reads()
		s.turnCalls()
		s.changes()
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
		s.route(http.MethodGet, "/v1/sessions?q=returns", "")
		s.route(http.MethodGet, "/v1/status", "")
		s.firstFrame("/v1/sessions/idle/stream")
		s.route(http.MethodGet, "/v1/sessions/idle/events", "")
		s.command("get", "idle")
		s.command("sessions")
		s.command("status")
		s.command("verify")
		s.command("rebuild")
		s.command("backup", filepath.Join(s.TempDir(), "backup.zip"))
		s.command("delete", "--yes", "idle")
	})
}
