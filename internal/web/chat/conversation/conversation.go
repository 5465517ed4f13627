// Package conversation reads a session's state as a chat: what was said and done, in order, grouped into prompts and
// replies. It is what the translations for stock chat clients share, and it is pure: a State goes in, then each Patch,
// at a cost that depends on the patch alone.
package conversation

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/projection"
)

// Conversation is one session as a chat. It is not safe for concurrent use.
type Conversation struct {
	// Items are in the order in which they began. Hidden ones stay.
	Items []*Item
	// State is the shared app state, or nil.
	State json.RawMessage

	status projection.Status
	// losses counts the turns whose runtime was lost.
	losses int

	items     map[rowKey]*Item
	named     map[nameKey]*Item // by Item.ID
	latest    map[nameKey]*Item // by the runtime's id, which may come again
	turns     map[int64]*Turn
	turnsByID map[turnKey]*Turn
	open      map[int64]*Turn // the turns that have not ended
	newest    map[laneKey]*Turn
	pending   map[int64]*Item
	groups    []*group
	loose     *group // takes the rows that belong to no turn
	replies   map[string]*Message
	lastReply *Message

	changes Changes
}

type rowKey struct {
	kind  Kind
	order int64
}

type nameKey struct {
	kind Kind
	id   string
}

// Changes is what a translation has to catch up with.
type Changes struct {
	// Reset says that nothing that was read before holds any more.
	Reset bool
	State bool
	// Items has each item once, oldest first.
	Items []*Item
}

// New reads a whole state.
func New(state *projection.State) *Conversation {
	c := new(Conversation)
	c.Reset(state)
	return c
}

// Reset starts over from a whole state.
func (c *Conversation) Reset(state *projection.State) {
	*c = Conversation{
		items: map[rowKey]*Item{}, named: map[nameKey]*Item{}, latest: map[nameKey]*Item{}, pending: map[int64]*Item{},
		turns: map[int64]*Turn{}, turnsByID: map[turnKey]*Turn{}, open: map[int64]*Turn{}, newest: map[laneKey]*Turn{},
		replies: map[string]*Message{}, losses: c.losses, changes: Changes{Reset: true},
	}
	c.Apply(&projection.Patch{Runtime: &state.Runtime, Rows: projection.Rows{
		Messages: state.Messages, Graph: state.Graph, Tools: state.Tools, Actions: state.Actions,
		Timeline: state.Timeline, Diagnostics: state.Diagnostics, Session: state.Session,
	}})
}

// Apply reads the next patch. It keeps pointers to the patch's rows, and changes none.
func (c *Conversation) Apply(p *projection.Patch) {
	if p.Runtime != nil {
		c.status = p.Runtime.Status
	}
	if state, ok := p.Session["state"]; ok {
		c.State, c.changes.State = state, true
	}
	// A row names its turn, subagent or call by an id that may come again, and means the latest one before itself. So
	// the rows of all lists are read in one order; the sort is stable, and what others refer to comes first.
	type step struct {
		order int64
		read  func()
	}
	steps := make([]step, 0, len(p.Graph)+len(p.Tools)+len(p.Messages)+len(p.Actions))
	for i := range p.Graph {
		steps = append(steps, step{p.Graph[i].Order, func() { c.readNode(&p.Graph[i]) }})
	}
	for i := range p.Tools {
		steps = append(steps, step{p.Tools[i].Order, func() { c.readTool(&p.Tools[i]) }})
	}
	for i := range p.Messages {
		steps = append(steps, step{p.Messages[i].Order, func() { c.readPart(&p.Messages[i]) }})
	}
	for i := range p.Actions {
		steps = append(steps, step{p.Actions[i].Order, func() { c.readAction(&p.Actions[i]) }})
	}
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(a.order, b.order) })
	for _, s := range steps {
		s.read()
	}
	for i := range p.Timeline {
		c.readEntry(&p.Timeline[i])
	}
	for i := range p.Diagnostics {
		c.readDiagnostic(&p.Diagnostics[i])
	}
}

// TakeChanges returns what changed since it was last called.
func (c *Conversation) TakeChanges() Changes {
	changes := c.changes
	c.changes = Changes{}
	for _, item := range changes.Items {
		item.changed = false
	}
	slices.SortStableFunc(changes.Items, byOrder)
	return changes
}

func byOrder(a, b *Item) int { return cmp.Compare(a.Order, b.Order) }

// Select returns the items whose notes fit, oldest first.
func Select[Note any](notes map[*Item]Note, fits func(Note) bool) (items []*Item) {
	for item, note := range notes {
		if fits(note) {
			items = append(items, item)
		}
	}
	slices.SortFunc(items, byOrder)
	return items
}

func (c *Conversation) readNode(node *projection.Node) {
	switch node.NodeType {
	case projection.NodeTurn:
		c.readTurn(node)
	case projection.NodeSubagent:
		item, isNew := c.item(Subagent, &node.Work, node.NodeID)
		item.Node = node
		if isNew {
			item.Call = c.latest[nameKey{Tool, node.ToolCallID}]
			c.place(item, &node.Work)
		}
	}
}

func (c *Conversation) readTool(tool *projection.Tool) {
	item, isNew := c.item(Tool, &tool.Work, tool.ToolCallID)
	item.Tool = tool
	if isNew {
		item.Hidden = true // until its part is read: a state leaves out the part of a call that was retracted
		c.place(item, &tool.Work)
	}
	if tool.Detached && item.Subagent == nil {
		item.Message.durable = true
	}
}

// readEntry notes what only the timeline tells: that a turn was announced, and that arguments which have outgrown their
// row still stream.
func (c *Conversation) readEntry(entry *projection.Entry) {
	running := entry.Status == projection.Running
	switch {
	case entry.Type == envelope.TurnStarted || entry.Type == envelope.TurnSubmitted && running:
		if turn := c.turnNamed(entry.Epoch, entry.TurnID); turn != nil {
			turn.announced = true
		}
	case entry.Type == envelope.ToolArgs:
		if item := c.items[rowKey{Tool, entry.Order}]; item != nil && item.Streaming != running {
			item.Streaming = running
			c.touch(item)
		}
	}
}

func (c *Conversation) readPart(part *projection.Part) {
	kind := Text
	switch {
	case part.Type == projection.PartTool:
		if item := c.items[rowKey{Tool, part.Order}]; item != nil {
			item.Hidden = part.State == projection.Retracted
			c.touch(item)
		}
		return
	case part.Type == projection.PartReasoning:
		kind = Reasoning
	case part.Type != projection.PartText:
		return
	case part.Role == "user" || part.Role == "system" || part.Role == "developer":
		kind = Prompt
	}
	// Only a prompt keeps its message id, by which a client knows its own. Several parts of a reply may share one.
	id := ""
	if kind == Prompt {
		id = part.MessageID
	}
	item, isNew := c.item(kind, &part.Work, id)
	item.Role, item.Streaming, item.Hidden = part.Role, part.State == projection.Streaming, part.State == projection.Retracted
	item.setText(part.TextFrom, part.Text)
	if isNew {
		item.steers = strings.HasPrefix(part.PartID, "prompt")
		c.place(item, &part.Work)
	}
}

func (c *Conversation) readAction(action *projection.Action) {
	item, isNew := c.item(Action, &action.Work, action.ActionID)
	item.Action = action
	if isNew {
		if call := c.latest[nameKey{Tool, action.ToolCallID}]; call != nil && !call.Hidden {
			item.Call = call
			if item.IsApproval() {
				call.Approval = item
			}
		}
		c.place(item, &action.Work)
	}
	if item.Call != nil {
		c.touch(item.Call)
	}
	if delete(c.pending, item.Order); action.Status == projection.Pending {
		c.pending[item.Order] = item
	}
}

// item returns the item of a row, which it makes if need be, and notes that it changed.
func (c *Conversation) item(kind Kind, row *projection.Work, id string) (item *Item, isNew bool) {
	item, known := c.items[rowKey{kind, row.Order}]
	if !known {
		item = &Item{Kind: kind, Order: row.Order, ID: id, Subagent: c.latest[nameKey{Subagent, row.SubagentID}]}
		if id == "" {
			item.ID = "part~" + strconv.FormatInt(row.Order, 10)
		} else {
			c.latest[nameKey{kind, id}] = item
		}
		for c.named[nameKey{kind, item.ID}] != nil {
			item.ID += "~" + strconv.FormatInt(row.Order, 10)
		}
		c.named[nameKey{kind, item.ID}], c.items[rowKey{kind, row.Order}] = item, item
		c.Items = append(c.Items, item)
	}
	c.touch(item)
	return item, !known
}

func (c *Conversation) touch(item *Item) {
	if !item.changed {
		item.changed = true
		c.changes.Items = append(c.changes.Items, item)
	}
}

// Unanswered returns the pending actions that have no answer yet, oldest first.
func (c *Conversation) Unanswered() []*Item {
	var items []*Item
	for _, item := range c.pending {
		if item.Unanswered() {
			items = append(items, item)
		}
	}
	slices.SortFunc(items, byOrder)
	return items
}

// Empty reports whether the session has had no turn, and nothing was said in it.
func (c *Conversation) Empty() bool { return len(c.groups) == 0 }
