package chat

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/agentfold/agentfold/projection"
)

// chatMessage is one prompt, or one reply: all that the agent and its subagents did in a turn, with what the user said to
// steer it. Only a list of past messages gives a turn several replies.
type chatMessage struct {
	ID    string
	Reply bool
	Items []*chatItem

	// group is the latest turn that added to the message.
	group *group
	// durable is set once the reply has a request or a call that outlives its turn.
	durable bool
}

// group is the messages of one turn, or of a stretch of rows that belong to no turn.
type group struct {
	turn     *chatTurn
	messages []*chatMessage
	// reply is the latest. It takes the group's next item, unless a user's message has closed it.
	reply  *chatMessage
	closed bool
}

// chatTurn is one turn of the main agent.
type chatTurn struct {
	*projection.Node
	group *group
	// started is set once the turn has left the queue. A runtime that has not announced it may not report its end either.
	started, announced bool
	failure            string
}

type turnKey struct {
	epoch int64 // anyEpoch finds the latest turn with the id
	id    string
}

const anyEpoch = -1

// laneKey names a sequence of turns that run one at a time.
type laneKey struct{ runtime, thread string }

func (t *chatTurn) lane() laneKey { return laneKey{t.RuntimeID, t.ThreadID} }

func (c *Conversation) readTurn(node *projection.Node) {
	if node.SubagentID != "" {
		return
	}
	if node.WillRetry { // to a person the turn goes on
		waiting := *node
		waiting.Status, waiting.Cause, node = projection.Queued, "", &waiting
	}
	turn := c.turns[node.Order]
	if turn == nil {
		turn = &chatTurn{Node: new(projection.Node)}
		turn.group = &group{turn: turn}
		c.turns[node.Order], c.groups, c.loose = turn, append(c.groups, turn.group), nil
	} else if node.Cause == projection.CauseLease && turn.Cause != projection.CauseLease {
		c.losses++
	}
	if turn.NodeID != node.NodeID || turn.Epoch != node.Epoch {
		c.turnsByID[turnKey{node.Epoch, node.NodeID}], c.turnsByID[turnKey{anyEpoch, node.NodeID}] = turn, turn
	}
	turn.Node = node
	// A turn that was cancelled may never have left the queue.
	if !turn.started && node.Status != projection.Queued && node.Status != projection.Canceled && node.Status != projection.Cancelled {
		turn.started, c.newest[turn.lane()] = true, turn
	}
	if delete(c.open, node.Order); !hasEnded(node.Status) {
		c.open[node.Order] = turn
	}
}

// abandoned reports whether the runtime went on to another turn without ending this one.
func (c *Conversation) abandoned(t *chatTurn) bool {
	newest := c.newest[t.lane()]
	return t.started && newest != nil && newest.Order > t.Order && (!t.announced || hasEnded(newest.Status))
}

func (c *Conversation) turnNamed(epoch int64, id string) *chatTurn {
	return cmp.Or(c.turnsByID[turnKey{epoch, id}], c.turnsByID[turnKey{anyEpoch, id}])
}

func (c *Conversation) readDiagnostic(d *projection.Diagnostic) {
	if turn := c.turnNamed(anyEpoch, d.TurnID); turn != nil && d.Status == projection.Failed {
		turn.failure = cmp.Or(d.Detail, d.Title)
	}
}

// place adds a new item to its message.
func (c *Conversation) place(item *chatItem, row *projection.Work) {
	var g *group
	turn := c.turnNamed(row.Epoch, row.TurnID)
	takenUp := turn == nil && row.TurnID != "" && len(c.groups) > 0 // by a later turn; the call stays where it began
	if turn != nil {
		g = turn.group
	} else if takenUp {
		g = c.lastGroup()
	} else if g = c.loose; g == nil {
		g = new(group)
		c.loose, c.groups = g, append(c.groups, g)
	}
	switch {
	case item.Kind == kindPrompt && item.Subagent == nil && (g.reply == nil || !item.steers):
		item.Message = &chatMessage{ID: item.ID, group: g}
		at := len(g.messages)
		if item.Role == "user" {
			g.closed = true
		} else if at > 0 && g.messages[at-1] == g.reply { // clients expect a reply that goes on to be the last message
			at--
		}
		g.messages = slices.Insert(g.messages, at, item.Message)
	case item.Kind == kindAction && item.Call != nil:
		item.Message = item.Call.Message // a client shows it on the call
	case g.reply != nil && !g.closed:
		item.Message = g.reply
	case c.continues(g):
		item.Message, g.reply = c.lastReply, c.lastReply
		g.reply.group = g
	default:
		order := item.Order
		if g.reply == nil && g.turn != nil { // the id must outlast the items, which another attempt retracts
			order = g.turn.Order
		}
		item.Message = &chatMessage{ID: "reply~" + strconv.FormatInt(order, 10), Reply: true, group: g}
		g.messages, g.reply, c.lastReply = append(g.messages, item.Message), item.Message, item.Message
		c.replies[item.Message.ID], g.closed = item.Message, false
	}
	item.Message.Items = append(item.Message.Items, item)
	item.Message.durable = item.Message.durable || takenUp || item.Kind == kindAction && row.Durable
}

// continues reports whether a group that has nothing yet would add to the last reply. Many runtimes end a turn to wait for
// an answer or a result, and go on in a new one with no prompt. To a person that is one reply.
func (c *Conversation) continues(g *group) bool {
	return g.reply == nil && len(g.messages) == 0 && c.lastReply != nil && c.lastReply.durable
}

// messages returns the messages in the order of their turns, so a prompt that was queued stands after the reply that it
// waited for.
func (c *Conversation) messages() []*chatMessage {
	var messages []*chatMessage
	for _, g := range c.groups {
		messages = append(messages, g.messages...)
	}
	return messages
}

// lastGroup returns the newest group, or nil.
func (c *Conversation) lastGroup() *group {
	if len(c.groups) == 0 {
		return nil
	}
	return c.groups[len(c.groups)-1]
}
