package client_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
)

var shortLease = client.SessionOptions{Lease: 600 * time.Millisecond}

func TestTheHelpersMakeAConversation(t *testing.T) {
	d := deploy(t)
	s, turn := d.startTurn(d.client, "s", client.SessionOptions{Name: "bot"})
	d.ok(errors.Join(turn.Reason(d.ctx, "Hm"), turn.Reason(d.ctx, "m."), turn.Text(d.ctx, "Let me "), turn.Text(d.ctx, "look.")))
	tool := must(turn.StartTool(d.ctx, "Task", map[string]string{"q": "<a>"}))(t)
	sub := must(turn.StartSubagent(d.ctx, client.SubagentOptions{Role: "scout", ToolCallID: tool.ID}))(t)
	d.ok(errors.Join(sub.Text(d.ctx, "Inner."), must(sub.StartTool(d.ctx, "Bash", nil))(t).Fail(d.ctx, errors.New("no"))))
	d.ok(errors.Join(sub.Complete(d.ctx, "found"), tool.Result(d.ctx, 42)))
	d.ok(errors.Join(turn.Text(d.ctx, "One."), turn.EndMessage(d.ctx), turn.Text(d.ctx, "Two.")))
	if status := d.flushed(s).Runtime.Status; status != projection.Running {
		t.Errorf("between messages it is %s", status)
	}
	d.ok(turn.Complete(d.ctx, client.Ending{StopReason: "end_turn", Usage: projection.Usage{OutputTokens: 7}, CostUSD: 0.5}))
	d.ok(errors.Join(turn.Fail(d.ctx, errors.New("a second end")), s.Emit(d.ctx, envelope.SessionUpdated, map[string]string{"title": "T"}), s.Close(d.ctx)))

	state := d.state("s")
	var parts []string
	for _, p := range state.Messages {
		if p.Type == projection.PartText || p.Type == projection.PartReasoning {
			parts = append(parts, fmt.Sprint(p.Role, " ", p.Type, " ", p.State, " ", p.SubagentID == sub.ID, " ", p.Text))
		}
		if p.TurnID != turn.ID || p.Type == projection.PartText && !strings.HasPrefix(p.RuntimeID, "bot-") {
			t.Errorf("a part has the scope %+v", p.Scope)
		}
	}
	want := []string{
		"user text final false go", "assistant reasoning final false Hmm.", "assistant text final false Let me look.",
		"assistant text final true Inner.", "assistant text final false One.", "assistant text final false Two.",
	}
	if !slices.Equal(parts, want) {
		t.Errorf("the parts are %q", parts)
	}
	if outer, inner := state.Tools[0], state.Tools[1]; string(outer.Input) != `{"q":"<a>"}` || string(outer.Output) != "42" || inner.Status != projection.Failed || inner.SubagentID != sub.ID {
		t.Errorf("the tools are %+v", state.Tools)
	}
	if node := state.TeamWorkbench.RosterNodes[0]; node.ParentID != tool.ID || node.Status != projection.Completed || node.Role != "scout" {
		t.Errorf("the subagent is %+v", node)
	}
	if state.Runtime.Status != projection.Completed || state.Session.Usage().OutputTokens != 7 || state.Session.CostUSD() != 0.5 || state.Session.Text("title") != "T" {
		t.Errorf("it ends as %s with %s", state.Runtime.Status, state.Session)
	}
}

func TestTextMayBeCutAnywhere(t *testing.T) {
	d := deploy(t)
	s, turn := d.startTurn(d.client, "s")
	const text = "a😀é漢\"\n\\\x00z"
	for i := range len(text) {
		must(turn.Writer(d.ctx).Write([]byte{text[i]}))(t)
	}
	long := "a" + strings.Repeat("漢\x01", 500_000)
	d.ok(errors.Join(turn.EndMessage(d.ctx), turn.Text(d.ctx, long), turn.EndMessage(d.ctx), turn.Text(d.ctx, "cut \xf0"), turn.Complete(d.ctx)))
	if got := said(d.flushed(s)); !slices.Equal(got, []string{text, long, "cut \uFFFD"}) {
		t.Errorf("it says %.40q", got)
	}
}

func TestACustomPartStandsBetweenTextsAndItsUpdatesSplitNone(t *testing.T) {
	d := deploy(t)
	s, turn := d.startTurn(d.client, "s")
	d.ok(errors.Join(turn.Text(d.ctx, "Before"), turn.Show(d.ctx, "progress", "p", 1),
		turn.Text(d.ctx, "Af"), turn.Show(d.ctx, "progress", "p", map[string]int{"done": 2}), turn.Text(d.ctx, "ter")))
	if err := turn.Show(d.ctx, "large", "", strings.Repeat("x", 1<<20)); !errors.Is(err, client.ErrInvalidEvent) {
		t.Errorf("data over the limit gives %v", err)
	}
	var got []string
	for _, part := range d.flushed(s).Messages {
		if part.Role == "assistant" {
			got = append(got, part.Text+string(part.Data))
		}
	}
	if !slices.Equal(got, []string{"Before", `progress{"done":2}`, "After"}) {
		t.Errorf("the parts are %q", got)
	}
}

func TestANewEpochFencesTheOldRuntime(t *testing.T) {
	d := deploy(t)
	old, turn := d.startTurn(d.client, "s")
	helper := must(d.client.Join(d.ctx, "s"))(t)
	waiting := inBackground(func() error { _, err := turn.Ask(d.ctx, "?"); return err })
	d.untilStatus("s", projection.Waiting)

	current, _ := d.startTurn(d.client, "s")
	<-old.Done()
	<-helper.Done()
	for call, err := range map[string]error{"Ask": <-waiting, "Text": turn.Text(d.ctx, "x"), "Flush": old.Flush(d.ctx), "Close": helper.Close(d.ctx)} {
		if !errors.Is(err, client.ErrFenced) {
			t.Errorf("%s: %v", call, err)
		}
	}

	// A frozen worker wakes and announces the first epoch.
	d.ok(d.client.Conn().Publish(d.client.Namespace().Epoch("s"), fmt.Appendf(nil, `{"epoch":1,"epochLabel":%q,"seq":1}`, old.Epoch())))
	if state := d.flushed(current); current.Err() != nil || state.Runtime.Epoch != 2 || state.Runtime.Status != projection.Running {
		t.Errorf("the new runtime has %v, and the session %+v", current.Err(), state.Runtime)
	}
}

func TestARuntimeThatMissedItsFencingLearnsOfItFromItsNextEvent(t *testing.T) {
	d := deploy(t)
	first := must(d.client.Open(d.ctx, "s"))(t).Epoch()
	must(d.client.Open(d.ctx, "s"))(t)
	d.state("s")
	late, err := d.client.Join(d.ctx, "s", client.SessionOptions{Epoch: first})
	d.ok(err)
	if <-late.Done(); !errors.Is(late.Err(), client.ErrFenced) {
		t.Error(late.Err())
	}
}

func TestJoinSeesAnEpochThatNoWorkerHasFolded(t *testing.T) {
	d := deploy(t)
	must(d.client.Open(d.ctx, "s"))(t)
	d.state("s")
	d.stopWorker()
	main, turn := d.startTurn(d.client, "s")
	d.ok(main.Flush(d.ctx))
	remote := must(d.connect(client.Config{}).Join(d.ctx, "s"))(t)
	if remote.Epoch() != main.Epoch() || remote.RuntimeID() == main.RuntimeID() {
		t.Fatalf("it joined %v as %s", remote.Epoch(), remote.RuntimeID())
	}
	sub := must(remote.StartSubagent(d.ctx, client.SubagentOptions{TurnID: turn.ID}))(t)
	d.ok(errors.Join(sub.Text(d.ctx, "remote"), sub.Complete(d.ctx, ""), remote.Close(d.ctx), turn.Text(d.ctx, "main")))
	d.startWorker()
	if state := d.flushed(main); !slices.Equal(said(state), []string{"remote", "main"}) || state.Runtime.Status != projection.Running || len(state.Diagnostics) > 0 {
		t.Errorf("it says %q and is %s, with %+v", said(state), state.Runtime.Status, state.Diagnostics)
	}
}

func TestJoiningASessionWithNoEpochLeavesNoHole(t *testing.T) {
	d := deploy(t)
	s := must(d.client.Join(d.ctx, "s"))(t)
	d.ok(errors.Join(s.Emit(d.ctx, envelope.RuntimeNotice, nil), s.Flush(d.ctx)))
	must(d.client.Open(d.ctx, "s"))(t)
	d.state("s")
	d.ok(s.Emit(d.ctx, envelope.RuntimeNotice, nil))
	if h := d.flushed(s).Hydration; h.Status != projection.Live || h.EventCount != 2 {
		t.Errorf("the session is %+v", h)
	}
}

func TestAKilledRuntimeTurnsStale(t *testing.T) {
	d := deploy(t)
	c := d.connect(client.Config{})
	s, turn := d.startTurn(c, "s", shortLease)
	must(turn.StartTool(d.ctx, "Bash", nil))(t)
	d.ok(s.Flush(d.ctx))
	c.Conn().Close()
	if state := d.untilStatus("s", projection.Stale); state.Tools[0].Status != projection.Interrupted || state.Hydration.Status != projection.Stale {
		t.Errorf("the tool is %s, and the hydration %s", state.Tools[0].Status, state.Hydration.Status)
	}
	if differences := must(sessions.Blank(d.server.Store(), "s", nil).Verify(d.ctx))(t); len(differences) > 0 {
		t.Errorf("a rebuild differs: %q", differences)
	}
}

// renewals counts a session's lease.renewed events.
func (d *deployment) renewals(session string) (n int) {
	d.ok(eventlog.Read(d.ctx, d.server.Store(), session, 0, func(m envelope.Message) error {
		n += strings.Count(string(m.Data), envelope.LeaseRenewed)
		return nil
	}))
	return n
}

func TestTheLeaseIsRenewedOnlyWhileWorkIsOpen(t *testing.T) {
	d := deploy(t)
	idle, turn := d.startTurn(d.client, "idle", client.SessionOptions{Lease: time.Second})
	must(turn.StartSubagent(d.ctx, client.SubagentOptions{}))(t)
	d.ok(errors.Join(turn.Fail(d.ctx, errors.New("it takes the subagent along")), idle.Flush(d.ctx)))
	before := d.renewals("idle")

	d.startTurn(d.client, "turn", shortLease)
	_, turn = d.startTurn(d.client, "background", shortLease)
	must(turn.StartSubagent(d.ctx, client.SubagentOptions{Background: true}))(t)
	d.ok(turn.Cancel(d.ctx))
	loose := must(d.client.Open(d.ctx, "loose", shortLease))(t)
	d.ok(loose.Publish(d.ctx, deltaEvent("", "outside any turn")))

	for _, session := range []string{"turn", "background", "loose"} {
		testbed.Eventually(t, func() bool { return d.renewals(session) > 9 }, "three lease periods of ", session)
		d.until(session, func(s projection.State) bool { return s.Hydration.Status == projection.Live })
	}
	d.untilStatus("turn", projection.Running)
	// Its one further renewal says that it is idle.
	if n, state := d.renewals("idle"), d.state("idle"); n != before+1 || state.Hydration.Status != projection.Live {
		t.Errorf("the idle session went from %d renewals to %d, and is %s", before, n, state.Hydration.Status)
	}
}

func TestWorkThatOutlivesItsTurnKeepsTheLease(t *testing.T) {
	d := deploy(t)
	works := []string{"command.started", "step.started"}
	for _, started := range works {
		_, turn := d.startTurn(d.client, started, shortLease)
		d.ok(turn.Publish(d.ctx, &envelope.Event{Type: started, StepID: "1", Payload: []byte(`{"commandId":"1"}`)}))
		d.ok(turn.Complete(d.ctx))
	}
	for _, session := range works {
		testbed.Eventually(t, func() bool { return d.renewals(session) > 6 }, "two lease periods after ", session)
		d.untilStatus(session, projection.Completed)
	}
}

func TestCloseSettlesOnlyWhatIsOpen(t *testing.T) {
	d := deploy(t)
	forever := client.SessionOptions{Lease: time.Hour}
	s, turn := d.startTurn(d.client, "open", forever)
	d.ok(errors.Join(turn.Text(d.ctx, "half"), s.Close(d.ctx), s.Close(d.ctx)))
	if state := d.state("open"); state.Runtime.Status != projection.Stale || state.Messages[1].State != projection.Interrupted {
		t.Errorf("with a turn open it is %s", state.Runtime.Status)
	}
	if err := turn.Text(d.ctx, "more"); !errors.Is(err, client.ErrClosed) || !errors.Is(context.Cause(turn.Context(d.ctx)), client.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}

	s = must(d.client.Open(d.ctx, "done", forever))(t)
	d.ok(errors.Join(s.Publish(d.ctx, deltaEvent("", "whole")), s.Emit(d.ctx, envelope.ModelCompleted, nil), s.Close(d.ctx)))
	if state := d.state("done"); state.Runtime.Status != projection.Completed || state.Hydration.Status != projection.Live {
		t.Errorf("with nothing open it is %s and %s", state.Runtime.Status, state.Hydration.Status)
	}
}
