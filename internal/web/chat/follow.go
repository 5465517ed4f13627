package chat

import (
	"cmp"
	"maps"
	"slices"

	"github.com/agentfold/agentfold/projection"
)

// withdrawnTurn stands for a turn that was withdrawn before its order was known.
const withdrawnTurn = -1

// follower decides which turn a response shows and when the response ends. It names turns by their order, so it is
// still valid after a Reset.
type follower struct {
	c      *Conversation
	plan   *Plan
	wait   bool // with no turn to follow, wait for the next
	losses int
	ready  bool
	// turns are those still to follow, the current one first. Turns up to seen are not taken up later.
	turns []int64
	seen  int64
	// idle is set while a response that waits has seen no work.
	idle bool
	// awaited are answered actions that no open turn holds, whose runtime has yet to go on.
	awaited []string
	// before is the turn that had ended by then. How it ended does not matter to a response that waits for the next.
	before int64
}

// isReady reports whether the conversation shows what the request recorded. Until then nothing may be sent, or the client
// would lose its own prompt or be asked again. The other methods need it to be true.
func (f *follower) isReady() bool {
	if f.ready {
		return true
	}
	if f.c.Missing(f.plan) != "" {
		return false
	}
	for _, id := range f.plan.answered {
		if action := f.c.named[nameKey{kindAction, id}]; action != nil && action.Order <= f.plan.lastAction && action.unanswered() {
			return false
		}
	}
	f.ready = true
	f.choose()
	return true
}

func (f *follower) choose() {
	if f.plan.withdrawn {
		f.turns = []int64{withdrawnTurn}
		return
	}
	c := f.c
	for order := range c.turns {
		f.seen = max(f.seen, order)
	}
	var only *chatMessage
	if f.plan.prompt != "" {
		only = c.promptOf(f.plan).Message
	} else if only = f.pinned(); only == nil {
		f.turns = slices.DeleteFunc(slices.Sorted(maps.Keys(c.open)), func(order int64) bool { return c.abandoned(c.open[order]) })
	}
	if len(f.turns) == 0 {
		g := c.lastGroup()
		if only != nil {
			g = only.group
		}
		f.idle = f.wait && only == nil && !c.status.Open()
		if g != nil && g.turn != nil && !f.idle {
			f.turns = []int64{g.turn.Order}
		}
	}
	if f.plan.prompt != "" {
		return
	}
	f.awaited = slices.Clone(f.plan.answered)
	for _, action := range c.pending {
		if !action.unanswered() {
			f.awaited = append(f.awaited, action.ID)
		}
	}
	f.awaited = slices.DeleteFunc(f.awaited, func(id string) bool {
		action := c.named[nameKey{kindAction, id}]
		return action == nil || !action.Action.Durable || only != nil && action.Message != only
	})
	if turn := f.turn(); turn != nil && hasEnded(turn.Status) && len(f.awaited) > 0 {
		f.before = turn.Order
	}
	// The turn that goes on with the reply may have begun, and said nothing yet.
	if g := c.lastGroup(); only != nil && only == c.lastReply && g.turn != nil && c.continues(g) {
		f.turns = []int64{g.turn.Order}
	}
}

// pinned returns the reply that the request names, if the session has it.
func (f *follower) pinned() *chatMessage { return f.c.replies[f.plan.request.held.id] }

// turn returns the turn that is followed now, or nil.
func (f *follower) turn() *chatTurn {
	if len(f.turns) == 0 {
		return nil
	}
	return f.c.turns[f.turns[0]]
}

// reply returns the reply of the turn that is followed now, or nil if it has none yet.
func (f *follower) reply() *chatMessage {
	if reply := f.pinned(); reply != nil {
		return reply
	}
	switch g := f.group(); {
	case g == nil || f.idle:
		return nil
	case f.c.continues(g):
		return f.c.lastReply
	default:
		return g.reply
	}
}

// group returns the followed turn's group. For a runtime that answers without starting turns, it is the rows of no turn.
func (f *follower) group() *group {
	turn := f.turn()
	switch {
	case turn == nil && len(f.turns) > 0:
		return nil
	case turn == nil:
		return f.c.lastGroup()
	case !turn.started && f.c.loose != nil && f.c.loose.reply != nil && len(f.c.newest) == 0:
		return f.c.loose
	}
	return turn.group
}

// advance moves on to the next turn to follow, if the current one is over and there is one.
func (f *follower) advance() bool {
	if outcome, _ := f.turnOutcome(); !f.idle && outcome != projection.Completed && outcome != projection.Canceled {
		return false
	}
	if len(f.turns) > 1 {
		f.turns = f.turns[1:]
		return true
	}
	if !f.idle && len(f.awaited) == 0 {
		return false
	}
	if g := f.c.lastGroup(); g != nil && g.turn != nil && g.turn.Order > f.seen {
		f.turns, f.seen, f.idle, f.awaited = []int64{g.turn.Order}, g.turn.Order, false, nil
		return true
	}
	if f.idle && f.c.status.Open() && len(f.c.open) == 0 {
		f.idle = false
		return true
	}
	return false
}

// outcome says where the response stands and, if it ends badly, why: Running, Completed, Canceled, Failed, or Stale if the
// runtime was lost or replaced.
func (f *follower) outcome() (projection.Status, string) {
	if f.idle {
		return projection.Running, ""
	}
	outcome, why := f.turnOutcome()
	if outcome == projection.Completed && slices.ContainsFunc(f.awaited, f.underway) {
		outcome = projection.Running
	}
	if outcome == projection.Running && f.c.losses > f.losses && f.c.status == projection.Stale {
		return projection.Stale, whyLost
	}
	return outcome, why
}

// underway reports whether the runtime has yet to act on an answer.
func (f *follower) underway(id string) bool {
	action := f.c.named[nameKey{kindAction, id}]
	if action == nil {
		return false
	}
	approved, _ := action.verdict()
	return action.Action.Status == projection.Pending || approved && action.Call != nil && !hasEnded(action.Call.Tool.Status)
}

const (
	whyLost     = "the runtime was lost before it finished the turn"
	whyReplaced = "the runtime was replaced before it finished the turn"
	whyFailed   = "the turn failed"
)

func (f *follower) turnOutcome() (projection.Status, string) {
	if len(f.turns) > 0 && f.turn() == nil { // a rewind has withdrawn it
		return projection.Canceled, ""
	}
	g := f.group()
	if g == nil || g.turn == nil || !g.turn.announced && !hasEnded(g.turn.Status) && g.reply != nil && !f.c.abandoned(g.turn) {
		switch status := f.c.status; {
		case status.Open():
			return projection.Running, ""
		case status == projection.Stale:
			return projection.Stale, whyLost
		case status == projection.Failed:
			return projection.Failed, whyFailed
		case status == projection.Canceled:
			return projection.Canceled, ""
		}
		return projection.Completed, ""
	}
	switch turn := g.turn; {
	case turn.Order == f.before:
		return projection.Completed, ""
	case turn.Status == projection.Interrupted && turn.Cause == projection.CauseLease:
		return projection.Stale, whyLost
	case turn.Status == projection.Interrupted && turn.Cause == projection.CauseEpoch:
		return projection.Stale, whyReplaced
	case turn.Status == projection.Failed:
		return projection.Failed, cmp.Or(turn.failure, turn.Summary, whyFailed)
	case turn.Status == projection.Completed || f.c.abandoned(turn):
		return projection.Completed, ""
	case hasEnded(turn.Status):
		return projection.Canceled, ""
	}
	return projection.Running, ""
}
