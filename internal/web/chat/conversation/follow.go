package conversation

import (
	"cmp"
	"maps"
	"slices"

	"github.com/agentfold/agentfold/projection"
)

// Goal says what one response follows. The zero Goal follows the turns that are open or queued, and with none of those
// it reports how the last one ended.
type Goal struct {
	// Prompt is the id of a user message: follow its turn.
	Prompt string
	// Reply is the id of a reply: follow it to its end.
	Reply string
	// Answered has the ids of the actions that the request answered. The state may not show that yet.
	Answered []string
	// Wait says what to do with no turn to follow: wait for the next.
	Wait bool
}

// Outcome is where a response stands.
type Outcome int

// The outcomes.
const (
	Open Outcome = iota
	Completed
	Canceled
	Failed
	Lost // the runtime was lost or replaced
)

// Follower decides which turn a response shows and when the response ends. It names turns by their order, and so lasts
// through a Reset.
type Follower struct {
	c      *Conversation
	goal   Goal
	losses int
	ready  bool
	// turns are those still to follow, the current one first. Turns up to seen are not taken up later.
	turns []int64
	seen  int64
	// idle is set while a response that waits has seen no work.
	idle bool
	// awaited are answered actions that no open turn holds, whose runtime has yet to go on.
	awaited []string
	// before is the turn that had ended by then. How it ended is no news to one who waits for what comes after it.
	before int64
}

// Follow starts to follow a goal.
func (c *Conversation) Follow(goal Goal) *Follower {
	return &Follower{c: c, goal: goal, losses: c.losses}
}

// Ready reports whether the conversation shows what the request recorded. Until then nothing may be sent, or the client
// would lose its own prompt or be asked again. The other methods need it to be true.
func (f *Follower) Ready() bool {
	if f.ready {
		return true
	}
	if f.goal.Prompt != "" && f.c.named[nameKey{Prompt, f.goal.Prompt}] == nil {
		return false
	}
	for _, id := range f.goal.Answered {
		if action := f.c.named[nameKey{Action, id}]; action != nil && action.Unanswered() {
			return false
		}
	}
	f.ready = true
	f.choose()
	return true
}

func (f *Follower) choose() {
	c := f.c
	for order := range c.turns {
		f.seen = max(f.seen, order)
	}
	var only *Message
	if f.goal.Prompt != "" {
		only = c.named[nameKey{Prompt, f.goal.Prompt}].Message
	} else if only = f.pinned(); only == nil {
		f.takeUp()
	}
	if len(f.turns) == 0 {
		g := c.lastGroup()
		if only != nil {
			g = only.group
		}
		f.idle = f.goal.Wait && only == nil && !busy(c.status)
		if g != nil && g.turn != nil && !f.idle {
			f.turns = []int64{g.turn.Order}
		}
	}
	if f.goal.Prompt != "" {
		return
	}
	f.awaited = slices.Clone(f.goal.Answered)
	for _, action := range c.pending {
		if !action.Unanswered() {
			f.awaited = append(f.awaited, action.ID)
		}
	}
	f.awaited = slices.DeleteFunc(f.awaited, func(id string) bool {
		action := c.named[nameKey{Action, id}]
		return action == nil || !action.Action.Durable || only != nil && action.Message != only
	})
	if turn := f.Turn(); turn != nil && Ended(turn.Status) && len(f.awaited) > 0 {
		f.before = turn.Order
	}
	// The turn that goes on with the reply may have begun, and said nothing yet.
	if g := c.lastGroup(); only != nil && only == c.lastReply && g.turn != nil && c.continues(g) {
		f.turns = []int64{g.turn.Order}
	}
}

// takeUp follows the turns that are open or queued.
func (f *Follower) takeUp() {
	for _, order := range slices.Sorted(maps.Keys(f.c.open)) {
		if !f.c.abandoned(f.c.open[order]) {
			f.turns = append(f.turns, order)
		}
	}
}

// pinned returns the reply that the goal names, if the session has it.
func (f *Follower) pinned() *Message { return f.c.replies[f.goal.Reply] }

// Turn returns the turn that is followed now, or nil.
func (f *Follower) Turn() *Turn {
	if len(f.turns) == 0 {
		return nil
	}
	return f.c.turns[f.turns[0]]
}

// Reply returns the reply of the turn that is followed now, or nil if it has none yet.
func (f *Follower) Reply() *Message {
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
func (f *Follower) group() *group {
	turn := f.Turn()
	switch {
	case turn == nil:
		return f.c.lastGroup()
	case !turn.started && f.c.loose != nil && f.c.loose.reply != nil && len(f.c.newest) == 0:
		return f.c.loose
	}
	return turn.group
}

// Advance moves on to the next turn to follow, if the current one is over and there is one.
func (f *Follower) Advance() bool {
	if outcome, _ := f.turnOutcome(); !f.idle && outcome != Completed && outcome != Canceled {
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
	if f.idle && busy(f.c.status) && len(f.c.open) == 0 {
		f.idle = false
		return true
	}
	return false
}

// Outcome says whether the response is over and, if it ends badly, why.
func (f *Follower) Outcome() (Outcome, string) {
	if f.idle {
		return Open, ""
	}
	outcome, why := f.turnOutcome()
	if outcome == Completed && slices.ContainsFunc(f.awaited, f.underway) {
		outcome = Open
	}
	if outcome == Open && f.c.losses > f.losses && f.c.status == projection.Stale {
		return Lost, whyLost
	}
	return outcome, why
}

// underway reports whether the runtime has yet to act on an answer.
func (f *Follower) underway(id string) bool {
	action := f.c.named[nameKey{Action, id}]
	if action == nil {
		return false
	}
	approved, _ := action.Verdict()
	return action.Action.Status == projection.Pending || approved && action.Call != nil && !Ended(action.Call.Tool.Status)
}

const (
	whyLost     = "the runtime was lost before it finished the turn"
	whyReplaced = "the runtime was replaced before it finished the turn"
	whyFailed   = "the turn failed"
)

func (f *Follower) turnOutcome() (Outcome, string) {
	g := f.group()
	if g == nil || g.turn == nil || !g.turn.announced && !Ended(g.turn.Status) && g.reply != nil && !f.c.abandoned(g.turn) {
		switch status := f.c.status; {
		case busy(status):
			return Open, ""
		case status == projection.Stale:
			return Lost, whyLost
		case status == projection.Failed:
			return Failed, whyFailed
		case status == projection.Canceled:
			return Canceled, ""
		}
		return Completed, ""
	}
	switch turn := g.turn; {
	case turn.Order == f.before:
		return Completed, ""
	case turn.Status == projection.Interrupted && turn.Cause == projection.CauseLease:
		return Lost, whyLost
	case turn.Status == projection.Interrupted && turn.Cause == projection.CauseEpoch:
		return Lost, whyReplaced
	case turn.Status == projection.Failed:
		return Failed, cmp.Or(turn.failure, turn.Summary, whyFailed)
	case turn.Status == projection.Completed || f.c.abandoned(turn):
		return Completed, ""
	case Ended(turn.Status):
		return Canceled, ""
	}
	return Open, ""
}

func busy(status projection.Status) bool {
	return status == projection.Running || status == projection.Waiting || status == projection.Queued || status == projection.Blocked
}
