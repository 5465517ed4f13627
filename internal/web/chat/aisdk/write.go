package aisdk

import (
	"encoding/json"
	"slices"

	"github.com/agentfold/agentfold/internal/web/chat/conversation"
)

// chunk is any chunk of the UI message stream. The client rejects null, so what is absent is left out.
type chunk struct {
	Type             string          `json:"type"`
	ID               string          `json:"id,omitempty"`
	MessageID        string          `json:"messageId,omitempty"`
	Delta            string          `json:"delta,omitempty"`
	ToolCallID       string          `json:"toolCallId,omitempty"`
	ToolName         string          `json:"toolName,omitempty"`
	ProviderExecuted bool            `json:"providerExecuted,omitzero"`
	Dynamic          bool            `json:"dynamic,omitzero"`
	Input            json.RawMessage `json:"input,omitzero"`
	Output           json.RawMessage `json:"output,omitzero"`
	ErrorText        *string         `json:"errorText,omitzero"`
	ApprovalID       string          `json:"approvalId,omitempty"`
	Approved         *bool           `json:"approved,omitzero"`
	Reason           string          `json:"reason,omitempty"`
	FinishReason     string          `json:"finishReason,omitempty"`
	ToolMetadata     *uiOwner        `json:"toolMetadata,omitzero"`
	ProviderMetadata *uiOwner        `json:"providerMetadata,omitzero"`
	Data             json.RawMessage `json:"data,omitzero"`
	Parts            []uiPart        `json:"parts,omitzero"`
	Transient        bool            `json:"transient,omitzero"`
}

// Writer translates a conversation into one response of the UI message stream: the whole reply so far, then what is
// added to it, until its turn ends or an approval is asked for.
type Writer struct {
	c      *conversation.Conversation
	follow *conversation.Follower
	out    *conversation.Output

	// resuming says that the client begins a new message at each "start". After a POST it keeps the parts that it has.
	resuming bool
	// six is set for a client of version 6.
	six *six
	// holding says that the client's message has parts.
	holding bool
	reply   *conversation.Message
	sent    map[*conversation.Item]*sentPart
}

type sentPart struct {
	open     bool
	length   int
	rewrites int
	// A call's state, and the versions of what was sent of it.
	state, approval, input, output string
}

// NewWriter returns a Writer that has sent nothing yet. resuming says that it answers a GET and not a POST.
func NewWriter(c *conversation.Conversation, goal conversation.Goal, resuming bool, out *conversation.Output) *Writer {
	return &Writer{c: c, follow: c.Follow(goal), out: out, resuming: resuming, holding: goal.Reply != ""}
}

// Idle reports whether there is no reply to send and none to wait for.
func (w *Writer) Idle() bool {
	if !w.follow.Ready() {
		return false
	}
	outcome, _ := w.follow.Outcome()
	return w.follow.Reply() == nil && (outcome == conversation.Completed || outcome == conversation.Canceled)
}

// Write sends what changed in the conversation, and reports whether the response is over.
func (w *Writer) Write() (done bool, err error) {
	if !w.follow.Ready() {
		return false, nil
	}
	changes := w.c.TakeChanges()
	if changes.State && len(w.c.State) > 0 {
		w.out.Emit(chunk{Type: "data-state", Data: w.c.State, Transient: true})
	}
	for more := true; more; more = w.follow.Advance() {
		reply := w.follow.Reply()
		if reply == nil {
			continue
		}
		if w.reply != nil && w.reply.ID != reply.ID && !changes.Reset {
			w.writeReply(w.reply, changes, false) // its last changes may have come with the next one's first
		}
		outcome, _ := w.follow.Outcome()
		paused := asksApproval(w.c, reply)
		w.writeReply(reply, changes, paused && w.six == nil)
		if w.six != nil && w.six.outdated {
			return true, w.Fail("", errOutdated)
		}
		if changes = (conversation.Changes{}); paused && outcome != conversation.Failed && outcome != conversation.Lost {
			w.finish(chunk{Type: "finish", FinishReason: "tool-calls"})
			return true, w.out.Err
		}
	}
	switch outcome, why := w.follow.Outcome(); outcome {
	case conversation.Open:
		return false, w.out.Err
	case conversation.Completed:
		w.finish(chunk{Type: "finish", FinishReason: "stop"})
	case conversation.Canceled:
		w.finish(chunk{Type: "abort", Reason: "the turn was cancelled"})
	default:
		return true, w.Fail("", why)
	}
	return true, w.out.Err
}

// Fail ends the response with an error. The protocol has no place for a code.
func (w *Writer) Fail(_, message string) error {
	w.finish(chunk{Type: "error", ErrorText: &message})
	return w.out.Err
}

func (w *Writer) finish(last chunk) {
	w.closeParts()
	if w.out.Emit(last); w.out.Err == nil {
		w.out.Err = w.out.Send([]byte("[DONE]"))
	}
}

func (w *Writer) closeParts() {
	for _, item := range conversation.Select(w.sent, func(sent *sentPart) bool { return sent.open }) {
		w.setOpen(item, w.sent[item], false)
	}
}

func (w *Writer) writeReply(reply *conversation.Message, changes conversation.Changes, paused bool) {
	if w.six != nil && w.six.outdated {
		return
	}
	isNew := w.reply == nil || reply.ID != w.reply.ID
	if isNew {
		w.closeParts()
		w.out.Emit(chunk{Type: "start", MessageID: reply.ID})
		w.holding = w.holding && !w.resuming
	}
	items := changes.Items
	held := func(item *conversation.Item) bool { return w.sent[item] != nil && heldBack(item, true) }
	if isNew || changes.Reset || slices.ContainsFunc(items, w.outdated) || paused && slices.ContainsFunc(reply.Items, held) {
		w.sent, items = map[*conversation.Item]*sentPart{}, reply.Items
		switch {
		case !w.holding:
		case w.six == nil:
			w.out.Emit(chunk{Type: "reset-step"})
		case w.reply != nil || !w.goOn(reply):
			w.six.outdated = true
			return
		}
	}
	w.reply, w.holding = reply, true
	for _, item := range items {
		switch {
		case item.Message != reply || !shown(item):
		case item.Kind == conversation.Text || item.Kind == conversation.Reasoning:
			w.writeText(item)
		case isCall(item) && !heldBack(item, paused):
			w.writeCall(item)
		case item.Kind != conversation.Prompt || w.sent[item] == nil: // a data part replaces itself, a prompt would not
			part := partOf(item, paused, w.out)
			if w.six != nil {
				part = sixPart(part)
			}
			w.out.Emit(chunk{Type: part.Type, ID: part.ID, Data: part.Data, Parts: part.Parts})
			if item.Kind == conversation.Prompt {
				w.sent[item] = &sentPart{length: len(item.Text), rewrites: item.Rewrites}
			}
		}
	}
}

// outdated reports whether the client holds something of an item that no chunk can change.
func (w *Writer) outdated(item *conversation.Item) bool {
	sent := w.sent[item]
	switch {
	case sent == nil:
		return false
	case item.Hidden:
		return true
	case isCall(item):
		_, approval := callState(item)
		return sent.approval != "" && approval == nil
	case w.six != nil: // what is added to an ended part becomes another
		return sent.rewrites != item.Rewrites
	}
	return sent.rewrites != item.Rewrites || !sent.open && (item.Streaming || len(item.Text) > sent.length)
}

func (w *Writer) writeText(item *conversation.Item) {
	sent := w.sent[item]
	if sent == nil {
		sent = &sentPart{rewrites: item.Rewrites}
		w.sent[item] = sent
		w.setOpen(item, sent, true)
	}
	for piece := range conversation.Pieces(item.Text[sent.length:]) {
		w.setOpen(item, sent, true)
		w.out.Emit(chunk{Type: textType(item) + "-delta", ID: item.ID, Delta: piece})
	}
	sent.length = len(item.Text)
	w.setOpen(item, sent, sent.open && item.Streaming)
}

func (w *Writer) setOpen(item *conversation.Item, sent *sentPart, open bool) {
	switch {
	case sent.open == open:
	case open:
		w.out.Emit(chunk{Type: textType(item) + "-start", ID: item.ID, ProviderMetadata: ownerOf(item)})
	default:
		w.out.Emit(chunk{Type: textType(item) + "-end", ID: item.ID})
	}
	sent.open = open
}

// writeCall takes a tool part to its present state. New arguments put the client's part back to its first state, so all
// that follows them is sent again.
func (w *Writer) writeCall(item *conversation.Item) {
	var now sentPart
	state, approval := callState(item)
	if now.state = state; approval != nil {
		now.approval = approval.ID
	}
	if item.Kind == conversation.Tool && state != inputStreaming {
		now.input, now.output = "="+item.Tool.Name+" "+item.InputVersion(), item.OutputVersion()
	}
	before := w.sent[item]
	if before != nil && *before == now {
		return
	}
	w.sent[item] = &now
	part := callPart(item, w.out)
	call := chunk{ToolCallID: part.ToolCallID, ProviderExecuted: true, Dynamic: true}
	emit := func(kind string, c chunk) {
		c.Type = kind
		w.out.Emit(c)
	}
	if opening := call; before == nil || before.input != now.input || state == inputAvailable || state == inputStreaming {
		opening.ToolName, opening.ToolMetadata, opening.Input = part.ToolName, part.ToolMetadata, part.Input
		if state == inputStreaming {
			emit("tool-input-start", opening)
		} else {
			emit("tool-input-available", opening)
		}
	}
	if approval != nil && (w.six == nil || w.six.tells(approval)) {
		emit("tool-approval-request", chunk{ToolCallID: part.ToolCallID, ApprovalID: approval.ID, Reason: approval.RequestReason})
		if approval.Approved != nil && w.six == nil {
			emit("tool-approval-response", chunk{ApprovalID: approval.ID, Approved: approval.Approved, Reason: approval.Reason})
		}
	}
	switch call.Output, call.ErrorText = part.Output, part.ErrorText; state {
	case outputAvailable, outputError:
		emit("tool-"+state, call)
	case outputDenied:
		emit("tool-"+state, chunk{ToolCallID: part.ToolCallID})
	}
}
