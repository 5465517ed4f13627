// Package chat translates between a session and the stock chat clients, AG-UI's and the AI SDK's, with no I/O. A Request
// is what a client posted, a Conversation is the session as prompts and replies, and a Writer makes the response. The
// cost of each Patch depends on that patch alone.
package chat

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
	ordered  []*chatItem // in the order in which they began; hidden ones stay
	appState json.RawMessage

	status projection.Status
	// losses counts the turns whose runtime was lost.
	losses int

	items     map[rowKey]*chatItem
	named     map[nameKey]*chatItem // by chatItem.ID
	latest    map[nameKey]*chatItem // by the runtime's id, which it may reuse
	prompts   map[string]*chatItem  // by the id of their event
	turns     map[int64]*chatTurn
	turnsByID map[turnKey]*chatTurn
	open      map[int64]*chatTurn // the turns that have not ended
	newest    map[laneKey]*chatTurn
	pending   map[int64]*chatItem
	groups    []*group
	loose     *group // takes the rows that belong to no turn
	replies   map[string]*chatMessage
	lastReply *chatMessage

	changes changeSet
}

type rowKey struct {
	kind  itemKind
	order int64
}

type nameKey struct {
	kind itemKind
	id   string
}

// changeSet is what a Writer has to catch up with.
type changeSet struct {
	// Reset says that the conversation has started over. State says that appState has changed.
	Reset bool
	State bool
	// Items has each item once, oldest first.
	Items []*chatItem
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
		items: map[rowKey]*chatItem{}, named: map[nameKey]*chatItem{}, latest: map[nameKey]*chatItem{}, pending: map[int64]*chatItem{},
		turns: map[int64]*chatTurn{}, turnsByID: map[turnKey]*chatTurn{}, open: map[int64]*chatTurn{}, newest: map[laneKey]*chatTurn{},
		prompts: map[string]*chatItem{}, replies: map[string]*chatMessage{}, losses: c.losses, changes: changeSet{Reset: true},
	}
	c.Apply(state.Patch())
}

// Apply reads the next patch. It keeps pointers to the patch's rows, and changes none. After a patch that is Rewound,
// call Reset instead.
func (c *Conversation) Apply(p *projection.Patch) {
	if p.Runtime != nil {
		c.status = p.Runtime.Status
	}
	if state, ok := p.Session["state"]; ok {
		c.appState, c.changes.State = state, true
	}
	// A row names its turn, subagent or call by an id that may be reused, and means the latest one before itself. So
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
	for i := range p.Evidence {
		c.readEvidence(&p.Evidence[i])
	}
	for i := range p.Timeline {
		c.readEntry(&p.Timeline[i])
	}
	for i := range p.Diagnostics {
		c.readDiagnostic(&p.Diagnostics[i])
	}
}

// takeChanges returns what changed since it was last called.
func (c *Conversation) takeChanges() changeSet {
	changes := c.changes
	c.changes = changeSet{}
	for _, item := range changes.Items {
		item.changed = false
	}
	slices.SortStableFunc(changes.Items, byOrder)
	return changes
}

func byOrder(a, b *chatItem) int { return cmp.Compare(a.Order, b.Order) }

func (c *Conversation) readNode(node *projection.Node) {
	switch node.NodeType {
	case projection.NodeTurn:
		c.readTurn(node)
	case projection.NodeSubagent:
		item, isNew := c.item(kindSubagent, &node.Work, node.NodeID)
		item.Node = node
		if isNew {
			item.Call = c.latest[nameKey{kindTool, node.ToolCallID}]
			c.place(item, &node.Work)
		}
	}
}

func (c *Conversation) readTool(tool *projection.Tool) {
	item, isNew := c.item(kindTool, &tool.Work, tool.ToolCallID)
	item.Tool = tool
	if isNew {
		item.Hidden = true // until its part is read: a state leaves out the part of a call that was retracted
		c.place(item, &tool.Work)
	}
	c.readFiles(&tool.Work, tool.Attachments, item.Hidden)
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
		if item := c.items[rowKey{kindTool, entry.Order}]; item != nil && item.Streaming != running {
			item.Streaming = running
			c.markChanged(item)
		}
	}
}

func (c *Conversation) readPart(part *projection.Part) {
	kind := kindText
	switch {
	case part.Type == projection.PartTool:
		if item := c.items[rowKey{kindTool, part.Order}]; item != nil {
			item.Hidden = part.State == projection.Retracted
			c.markChanged(item)
			c.readFiles(&item.Tool.Work, item.Tool.Attachments, item.Hidden)
		}
		return
	case part.Type == projection.PartEvidence:
		c.readCitation(part)
		return
	case part.Type == projection.PartCustom:
		c.readCustom(part)
		return
	case part.Type == projection.PartReasoning:
		kind = kindReasoning
	case part.Type != projection.PartText:
		return
	case part.Role == "user" || part.Role == "system" || part.Role == "developer":
		kind = kindPrompt
	}
	// Only a prompt keeps its message id, by which a client knows its own. Several parts of a reply may share one.
	id := ""
	if kind == kindPrompt {
		id = part.MessageID
	}
	item, isNew := c.item(kind, &part.Work, id)
	item.Role, item.Streaming, item.Hidden = part.Role, part.State == projection.Streaming, part.State == projection.Retracted
	item.setText(part.TextFrom, part.Text)
	if isNew {
		item.steers = strings.HasPrefix(part.PartID, "prompt")
		c.place(item, &part.Work)
	}
	if item.Part = part; kind == kindPrompt {
		item.Files, c.prompts[part.SourceEventID] = filesOf(part.Attachments), item
	} else {
		c.readFiles(&part.Work, part.Attachments, item.Hidden)
	}
}

func (c *Conversation) readAction(action *projection.Action) {
	item, isNew := c.item(kindAction, &action.Work, action.ActionID)
	item.Action = action
	if isNew {
		if call := c.latest[nameKey{kindTool, action.ToolCallID}]; call != nil && !call.Hidden {
			item.Call = call
			if item.isDelegation() {
				call.Delegation = item
			} else if item.isApproval() {
				call.Approval = item
			}
		}
		c.place(item, &action.Work)
	}
	if item.Call != nil {
		c.markChanged(item.Call)
	}
	if delete(c.pending, item.Order); action.Status == projection.Pending {
		c.pending[item.Order] = item
	}
}

// item returns the item of a row, which it makes if need be, and notes that it changed.
func (c *Conversation) item(kind itemKind, row *projection.Work, id string) (item *chatItem, isNew bool) {
	item, known := c.items[rowKey{kind, row.Order}]
	if !known {
		item = &chatItem{Kind: kind, Order: row.Order, ID: id, Subagent: c.latest[nameKey{kindSubagent, row.SubagentID}]}
		if id == "" {
			item.ID = "part~" + strconv.FormatInt(row.Order, 10)
		} else {
			c.latest[nameKey{kind, id}] = item
		}
		for c.named[nameKey{kind, item.ID}] != nil {
			item.ID += "~" + strconv.FormatInt(row.Order, 10)
		}
		c.named[nameKey{kind, item.ID}], c.items[rowKey{kind, row.Order}] = item, item
		c.ordered = append(c.ordered, item)
	}
	c.markChanged(item)
	return item, !known
}

func (c *Conversation) markChanged(item *chatItem) {
	if !item.changed {
		item.changed = true
		c.changes.Items = append(c.changes.Items, item)
	}
}

// unanswered returns the pending actions that have no answer yet, oldest first.
func (c *Conversation) unanswered() []*chatItem {
	var items []*chatItem
	for _, item := range c.pending {
		if item.unanswered() {
			items = append(items, item)
		}
	}
	slices.SortFunc(items, byOrder)
	return items
}
