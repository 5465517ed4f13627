package projection

import (
	"cmp"
	"sort"
	"strconv"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// historyRoom is how many orders a turn keeps free for messages that it lists only after it has begun to answer.
const historyRoom = 4096

// room is the orders that a turn has kept free: those after Last, up to End.
type room struct {
	TurnID string `json:"turnId"`
	Last   int64  `json:"last"`
	End    int64  `json:"end"`
}

// keepRoom keeps orders free if the current event says that its turn's history will follow.
func (p *Projector) keepRoom() {
	c := &p.cur
	if m := &c.thread.machine; c.payload.Get("historyFollows").True() && m.Room.TurnID != c.scope.TurnID {
		m.Room = room{c.scope.TurnID, p.core.Order, p.core.Order + historyRoom}
		p.core.Order += historyRoom
		p.rows.Put(c.thread)
	}
}

// earlierOrder returns the next order that the current turn has kept free, or 0.
func (p *Projector) earlierOrder() int64 {
	c := &p.cur
	r := &c.thread.machine.Room
	if r.TurnID != c.scope.TurnID || r.Last == r.End {
		return 0
	}
	r.Last++
	p.rows.Put(c.thread)
	return r.Last
}

// addHistory adds the messages of a list that the session lacks.
func (p *Projector) addHistory() {
	outer := p.cur
	// A list that replaces the view repeats what was streamed, under other ids. Only its times tell what is new.
	var known time.Time
	if outer.payload.Get("replace").True() {
		known = p.seq.EventTime
	}
	for i, item := range outer.payload.Get("messages").Items() {
		message := item.Object()
		var at time.Time
		if at.UnmarshalText(message.Get("timestamp").Bytes()) == nil && !at.After(known) {
			continue
		}
		e := *outer.event
		e.Refs, e.ToolCallID = nil, message.Text("toolUseId", "toolCallId")
		p.cur.event, p.cur.payload, p.cur.entry, p.cur.item = &e, message, nil, i+1
		p.cur.earlier = message.Get("earlier").True()
		p.cur.scope.SubagentID = cmp.Or(message.Text("subagentId", "parentToolUseId"), outer.scope.SubagentID)
		p.addHistoryItem(&e, item)
	}
	p.cur = outer
}

func (p *Projector) addHistoryItem(e *envelope.Event, item jsonx.Value) {
	c := &p.cur
	kind, role := c.payload.Text("kind"), c.payload.Text("role")
	if (kind == "tool_use" || kind == "tool_result") && e.ToolCallID != "" {
		p.addHistoryCall(kind, e.ToolCallID)
		return
	}
	id, text, attachments := c.payload.Text("id", "uuid", "messageId"), c.fullText(), c.payload.Get("attachments")
	if text == "" && attachments == nil || role == "tool" {
		return
	}
	name := cmp.Or(id, string(jsonx.Compact(item)))
	if role == roleUser && c.scope.SubagentID != "" { // another agent wrote it, and not the person
		p.setSubagentPrompt(text)
		return
	}
	shown := c.payload.Get("shown").True() || role == roleUser && p.rows.See(seenListed, name) && p.matchPrompt(text)
	if !p.rows.See(seenMessage, name) || shown {
		return
	}
	partType := PartText
	if kind == "thinking" || role == "reasoning" {
		partType, c.payload = PartReasoning, c.payload.Set("role", nil)
	}
	r := p.addPart(partType, roleOf(partType, c), id, Final)
	r.Text, r.Attachments = text, jsonx.Compact(attachments)
	p.rows.Put(r)
	if role == roleUser && p.core.Opening == "" {
		p.core.Opening, p.core.OpeningOrder = truncate(text, titleBytes), r.Order
	}
}

func (p *Projector) addHistoryCall(kind, id string) {
	switch c, tool := &p.cur, p.findTool(id); {
	case c.payload.Get("shown").True():
		p.rows.See(seenListed, keyOf("call", id))
	case tool == nil && p.rows.Seen(seenListed, keyOf("call", id)): // the session has it under another id
	case kind == "tool_use":
		if tool == nil {
			p.startTool()
		}
	case c.payload.Get("ok").True():
		p.endTool(Completed)
	default:
		p.endTool(Failed)
	}
}

// expectPrompt notes a prompt that a runtime may later list under an id of its own.
func (p *Projector) expectPrompt(text string) {
	p.rows.See(seenPrompt, nth("shown", text, p.tally("shown", text)))
}

// matchPrompt reports whether a listed message is an expected prompt. Each prompt matches one message.
func (p *Projector) matchPrompt(text string) bool {
	n := p.tally("listed", text)
	return p.rows.Seen(seenPrompt, nth("shown", text, n)) && p.rows.See(seenPrompt, nth("listed", text, n))
}

func nth(counter, text string, n int) string { return keyOf(counter, strconv.Itoa(n), text) }

// tally returns how many prompts with a text a counter has noted, in a logarithmic number of look-ups.
func (p *Projector) tally(counter, text string) int {
	free := func(n int) bool { return !p.rows.Seen(seenPrompt, nth(counter, text, n)) }
	limit := 0
	for !free(limit) {
		limit = 2*limit + 1
	}
	return sort.Search(limit, free)
}
