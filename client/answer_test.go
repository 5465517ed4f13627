package client_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/projection"
)

var allow = client.Answer{Decision: client.Allow}

// require publishes a request under an id of the test's choice.
func (d *deployment) require(s *client.Session, actionID string) {
	d.Helper()
	d.ok(errors.Join(s.Publish(d.ctx, &envelope.Event{Type: envelope.ActionRequired, ActionID: actionID}), s.Flush(d.ctx)))
}

func (d *deployment) pendingAction(session string) projection.Action {
	d.Helper()
	return d.untilStatus(session, projection.Waiting).ReadModel.PendingActions[0]
}

func TestAnApprovalMakesTheRoundTrip(t *testing.T) {
	d := deploy(t)
	s, turn := d.startTurn(d.client, "s")
	tool := must(turn.StartTool(d.ctx, "Bash", "ls"))(t)
	var approval, colour client.Answer
	done := inBackground(func() (err error) {
		if approval, err = tool.Approve(d.ctx, "Run it?"); err == nil {
			colour, err = turn.Ask(d.ctx, "Which?", "red", "blue")
		}
		return err
	})
	first := d.pendingAction("s")
	if state := d.state("s"); state.Tools[0].Status != projection.Waiting || first.Title != "Run it?" {
		t.Errorf("the tool is %s, and the request %+v", state.Tools[0].Status, first)
	}
	must(d.client.Answer(d.ctx, "s", first.ActionID, client.Answer{Decision: client.Allow, Text: "fine", By: "u1"}))(t)
	second := d.until("s", func(s projection.State) bool { return len(s.Actions) == 2 }).Actions[1]
	must(d.client.Answer(d.ctx, "s", second.ActionID, client.Answer{Value: json.RawMessage(`"blue"`)}))(t)
	d.ok(<-done)
	if !approval.Allowed() || approval.By != "u1" || approval.Text != "fine" || colour.Decision != client.Answered || string(colour.Value) != `"blue"` {
		t.Errorf("the runtime heard %+v and %+v", approval, colour)
	}
	if state := d.flushed(s); state.Runtime.Status != projection.Running || state.Actions[0].Status != projection.Resolved || state.Actions[0].Decision != client.Allow {
		t.Errorf("it is %s, with %+v", state.Runtime.Status, state.Actions)
	}
}

func TestOfTwoAnswersOneWinsAndTheOtherIsToldWhich(t *testing.T) {
	d := deploy(t)
	s, _ := d.startTurn(d.client, "s")
	clients := map[string]*client.Client{client.Allow: d.client, client.Deny: d.connect(client.Config{})}
	var winners []string
	for round := range 20 {
		if round == 10 {
			d.stopWorker() // the verdict needs none
		}
		id := fmt.Sprint("a", round)
		d.require(s, id)
		results := map[string]<-chan error{}
		for decision, c := range clients {
			results[decision] = inBackground(func() error { _, err := c.Answer(d.ctx, "s", id, client.Answer{Decision: decision}); return err })
		}
		winner, won, lost := client.Allow, <-results[client.Allow], <-results[client.Deny]
		if won != nil {
			winner, won, lost = client.Deny, lost, won
		}
		refused, _ := errors.AsType[*client.RefusedError](lost)
		if won != nil || !errors.Is(lost, client.ErrAlreadyAnswered) || refused.Action.Answer.Decision != winner || !strings.Contains(lost.Error(), winner) {
			t.Fatalf("%s got %v, and the other %v", winner, won, lost)
		}
		winners = append(winners, winner)
	}
	d.startWorker()
	actions, items := d.state("s").Actions, d.inbox("s", client.InboxOptions{})
	for i, winner := range winners {
		if len(items) != len(winners) || items[i].Decision != winner || actions[i].Answer.Decision != winner {
			t.Fatalf("round %d: %s won; the inbox has %+v, and the row %+v", i, winner, items, actions[i].Answer)
		}
	}
}

func TestAnAnswerThatCannotApplyIsRefusedWithTheReason(t *testing.T) {
	d := deploy(t)
	s, _ := d.startTurn(d.client, "s")
	d.require(s, "old")
	d.require(s, "again")
	seen := d.state("s").Actions[1].Order
	s, _ = d.startTurn(d.client, "s")
	d.require(s, "again")
	for _, c := range []struct {
		session, action string
		answer          client.Answer
		want            error
		says            string
	}{
		{"s", "old", allow, client.ErrActionEnded, "expired"},
		{"s", "again", client.Answer{Decision: client.Allow, Request: seen}, client.ErrActionEnded, "newer"},
		{"s", "unknown", allow, client.ErrNoAction, "no such action"},
		{"nowhere", "old", allow, client.ErrNoAction, "no such action"},
		{"s", "again", client.Answer{}, client.ErrInvalidEvent, "a decision or a value"},
		{"s", "again", client.Answer{Value: json.RawMessage("{")}, client.ErrInvalidEvent, "not JSON"},
		{"s", "again", client.Answer{Decision: client.Deny, Text: strings.Repeat("a", 256<<10)}, client.ErrInvalidEvent, "256 KiB"},
	} {
		if _, err := d.client.Answer(d.ctx, c.session, c.action, c.answer); !errors.Is(err, c.want) || !strings.Contains(err.Error(), c.says) {
			t.Errorf("%s: want %q, got %v", c.action, c.says, err)
		}
	}
	if err := d.client.Cancel(d.ctx, "nowhere", client.Cancel{}); !errors.Is(err, client.ErrNoTurn) {
		t.Errorf("a cancel with no turn: %v", err)
	}
	if actions := d.state("s").Actions; actions[0].Status != projection.Expired || actions[2].Answer != nil || len(d.inbox("s", client.InboxOptions{All: true})) > 0 {
		t.Errorf("the actions are %+v", actions)
	}
	if err := d.client.Await(d.ctx, "nowhere"); !errors.Is(err, client.ErrNoSession) {
		t.Errorf("a refusal made a session: %v", err)
	}
}

func TestAnActionOutlivesAnOutageOfTwoLeases(t *testing.T) {
	d := deploy(t)
	_, turn := d.startTurn(d.client, "s", shortLease)
	var answer client.Answer
	done := inBackground(func() (err error) { answer, err = turn.Ask(d.ctx, "?"); return err })
	action := d.pendingAction("s")
	renewed := d.renewals("s")
	d.server.Stop()
	time.Sleep(2 * shortLease.Lease) // the outage's length is the input
	d.server.Start()
	d.until("s", func(s projection.State) bool {
		if s.Actions[0].Status != projection.Pending || d.renewals("s") < renewed+3 {
			return false
		}
		// On a loaded machine so short a lease may run out once more.
		_, err := d.client.Answer(d.ctx, "s", action.ActionID, allow)
		return err == nil
	})
	if d.ok(<-done); !answer.Allowed() {
		t.Errorf("the runtime heard %+v", answer)
	}
}

func TestARequestThatTheRuntimeGivesUpIsCancelled(t *testing.T) {
	d := deploy(t)
	s, turn := d.startTurn(d.client, "s")
	ctx, giveUp := context.WithCancel(d.ctx)
	done := inBackground(func() error { _, err := turn.Ask(ctx, "?"); return err })
	d.pendingAction("s")
	giveUp()
	if err := <-done; !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
	if state := d.flushed(s); state.Actions[0].Status != projection.Cancelled || state.Runtime.Status != projection.Running {
		t.Errorf("the action is %s, and the session %s", state.Actions[0].Status, state.Runtime.Status)
	}
}
