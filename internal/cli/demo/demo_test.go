package demo_test

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/consumer"
	"github.com/agentfold/agentfold/internal/cli/demo"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

type rig struct {
	*testing.T
	client *client.Client
}

// background runs fn until the test ends or stop is called.
func background(t *testing.T, fn func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- fn(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(stop)
	return stop
}

func newRig(t *testing.T) rig {
	t.Parallel()
	server := testbed.Server(t)
	worker, err := consumer.New(t.Context(), server.Connect(), consumer.Config{Partitions: 2, Logger: slog.New(slog.DiscardHandler)})
	testbed.Check(t, err)
	background(t, worker.Run)
	c, err := client.New(server.Connect(), client.Config{})
	testbed.Check(t, err)
	return rig{t, c}
}

func (t rig) play(options demo.Options) (stop func()) {
	options.Speed = 50
	return background(t.T, func(ctx context.Context) error { return demo.Run(ctx, t.client, options) })
}

func (t rig) await(session string, cond func(*snapshot.Head) bool) (head *snapshot.Head) {
	t.Helper()
	testbed.Eventually(t, func() bool {
		var err error
		head, err = t.client.Snapshot(t.Context(), session)
		return err == nil && cond(head)
	}, session)
	return head
}

func played(h *snapshot.Head) bool  { return h.State.Session["demoPlayed"] != nil }
func waiting(h *snapshot.Head) bool { return h.State.Runtime.Status == projection.Waiting }

func lastText(h *snapshot.Head) string { return h.State.Messages[len(h.State.Messages)-1].Text }

func TestTheScenesPlayAndASecondRunGoesOn(test *testing.T) {
	t := newRig(test)
	stop := t.play(demo.Options{})
	first := map[string]projection.State{}
	for _, session := range []string{"demo.bugfix", "demo.team", "demo.restart"} {
		state := t.await(session, played).State
		if first[session] = state; state.Runtime.Status != projection.Completed || state.Hydration.Status != projection.Live ||
			state.Runtime.BackgroundWork != 0 || state.Session.Text("title") == "" || state.Session.Usage().OutputTokens == 0 {
			t.Errorf("%s ends as %+v, %+v", session, state.Runtime, state.Hydration)
		}
		for _, d := range state.Diagnostics {
			if d.Code != "tool_failed" {
				t.Errorf("%s has the diagnostic %+v", session, d)
			}
		}
	}
	if w := first["demo.team"].TeamWorkbench; len(w.RosterNodes) != 4 || len(w.HandoffEvents) != 4 || len(w.ReviewEvents) != 2 {
		t.Errorf("the team has %d subagents, %d handoff events and %d review events", len(w.RosterNodes), len(w.HandoffEvents), len(w.ReviewEvents))
	}
	if state := string(first["demo.team"].Session["state"]); strings.Count(state, "true") != 4 {
		t.Errorf("the checklist is %s", state)
	}
	if s := first["demo.restart"]; s.Runtime.Epoch != 2 || s.Tools[0].Status != projection.Interrupted || s.Tools[1].Status != projection.Completed {
		t.Errorf("the restart has epoch %d and the tools %+v", s.Runtime.Epoch, s.Tools)
	}
	t.await("demo.approval", waiting)
	stop()

	// A prompt that comes while the demo is down is served by the next run, which tells no story twice.
	id, err := t.client.Prompt(t.Context(), "demo.bugfix", client.Prompt{Text: "one two three"})
	testbed.Check(t, err)
	t.play(demo.Options{})
	turn, err := t.client.FollowTurn(t.Context(), "demo.bugfix", id)
	testbed.Check(t, err)
	if result, err := turn.Result(t.Context()); err != nil || !strings.Contains(result.Text, "3 words") {
		t.Errorf("the reply is %+v, %v", result, err)
	}
	for session, before := range first {
		after := t.await(session, func(h *snapshot.Head) bool { return h.Epoch > before.Runtime.Epoch }).State
		if len(after.Tools) != len(before.Tools) {
			t.Errorf("%s had %d tools and now has %d", session, len(before.Tools), len(after.Tools))
		}
	}

	actions := t.await("demo.approval", func(h *snapshot.Head) bool { return len(h.State.Actions) == 2 && waiting(h) }).State.Actions
	if actions[0].Status == projection.Pending {
		t.Errorf("the first run's request is %s", actions[0].Status)
	}
	_, err = t.client.Answer(t.Context(), "demo.approval", actions[1].ActionID, client.Answer{Decision: client.Allow})
	testbed.Check(t, err)
	if text := lastText(t.await("demo.approval", played)); !strings.HasPrefix(text, "Done.") {
		t.Errorf("after the approval it says %q", text)
	}
}

func TestTheLiveSessionStartsOverInsteadOfGrowing(test *testing.T) {
	t := newRig(test)
	t.play(demo.Options{LiveEvents: 50})
	head := t.await("demo.live", func(h *snapshot.Head) bool {
		return h.Generation >= 3 && slices.ContainsFunc(h.State.Messages, func(p projection.Part) bool { return p.Type == projection.PartReasoning })
	})
	if n := head.State.Hydration.EventCount; n > 1000 || head.State.Session.Text("title") == "" || len(head.State.Diagnostics) > 0 {
		t.Errorf("after two fresh starts it has %d events, the facts %s and the diagnostics %+v", n, head.State.Session, head.State.Diagnostics)
	}
}

func TestAScriptedTurnCanBeCancelled(test *testing.T) {
	t := newRig(test)
	t.play(demo.Options{})
	t.await("demo.approval", waiting)
	testbed.Check(t, t.client.Cancel(t.Context(), "demo.approval", client.Cancel{}))
	if state := t.await("demo.approval", played).State; state.Runtime.Status != projection.Canceled || state.Actions[0].Status != projection.Cancelled {
		t.Errorf("it is %s, and its action %s", state.Runtime.Status, state.Actions[0].Status)
	}
}
