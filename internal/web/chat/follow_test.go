package chat

import (
	"testing"

	"github.com/agentfold/agentfold/projection"
)

func TestAnAnswerIsNotAwaitedOnALaterRequestWithTheSameID(t *testing.T) {
	asking := func(order int64) *projection.State {
		var action projection.Action
		action.ActionID, action.Order, action.Status = "p", order, projection.Pending
		state := new(projection.State)
		state.Actions = []projection.Action{action}
		return state
	}
	state := asking(1)
	f := follower{c: New(state), plan: new(Plan)}
	f.plan.Recorded(Answer{Action: &state.Actions[0], id: "p"})
	if f.isReady() {
		t.Fatal("the response began before the state showed its answer")
	}
	if f.c.Reset(asking(9)); !f.isReady() {
		t.Error("the response waits for an answer to a request that came after a rewind")
	}
}
