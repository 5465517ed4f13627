package chat

import (
	"encoding/json"
	"slices"

	"github.com/agentfold/agentfold/projection"
)

// uiChunk is any chunk of the UI message stream. The client rejects null, so what is absent is left out.
type uiChunk struct {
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
	MessageMetadata  *uiOutcome      `json:"messageMetadata,omitzero"`
	uiReference
}

// aisdkWriter translates a conversation into one response of the UI message stream: the whole reply so far, then what is
// added to it, until its turn ends or an approval is asked for. It starts no steps, so the chunk "reset-step" empties the
// whole message, but for the steps that the client had from the history. That is how the writer takes back what it has sent.
type aisdkWriter struct {
	response
	// resuming says that the client begins a new message at each "start". After a POST it keeps the parts that it has.
	resuming bool
	holding  bool // the client's message has parts
	reply    *chatMessage
	kept     map[*chatItem]bool // in the steps that the client has from the history

	// Of a client of version 6: continued says that it holds the reply's approvals, with its own responses, and stuck that
	// it holds something that is no longer so.
	continued, stuck bool
}

// NewAISDKWriter returns a Writer for the npm package "ai", version 7 or 6. resuming says that it answers a GET and not a
// POST; it then returns nil if there is no reply to send and none to wait for.
func NewAISDKWriter(c *Conversation, plan *Plan, resuming bool, out *Output) Writer {
	w := &aisdkWriter{response: newResponse(c, plan, out), resuming: resuming, holding: plan.request.held.id != ""}
	if resuming && w.follow.isReady() && w.follow.reply() == nil {
		if outcome, _ := w.follow.outcome(); outcome == projection.Completed || outcome == projection.Canceled {
			return nil
		}
	}
	return w
}

func (w *aisdkWriter) Write() (done bool, err error) {
	if !w.follow.isReady() {
		return false, nil
	}
	changes := w.c.takeChanges()
	if changes.State && len(w.c.appState) > 0 {
		w.out.emit(uiChunk{Type: "data-state", Data: parseable(w.c.appState), Transient: true})
	}
	for more := true; more; more = w.follow.advance() {
		reply := w.follow.reply()
		if reply == nil {
			continue
		}
		w.settleEarlier(reply)
		if w.reply != nil && w.reply.ID != reply.ID && !changes.Reset {
			w.writeReply(w.reply, changes, false) // its last changes may have come with the next one's first
		}
		outcome, _ := w.follow.outcome()
		paused := awaitsClient(w.c, reply)
		w.writeReply(reply, changes, paused && !w.request.V6)
		if w.stuck {
			w.Fail("", errOutdated)
			return true, w.out.err
		}
		if changes = (changeSet{}); paused && outcome != projection.Failed && outcome != projection.Stale {
			w.finish(uiChunk{Type: "finish", FinishReason: "tool-calls"})
			return true, w.out.err
		}
	}
	outcome, why := w.follow.outcome()
	if outcome == projection.Running {
		return false, w.out.err
	}
	if w.settleEarlier(nil); w.reply != nil && outcomeOf(w.reply) != nil {
		w.out.emit(uiChunk{Type: "message-metadata", MessageMetadata: outcomeOf(w.reply)})
	}
	switch outcome {
	case projection.Completed:
		w.finish(uiChunk{Type: "finish", FinishReason: "stop"})
	case projection.Canceled:
		w.finish(uiChunk{Type: "abort", Reason: "the turn was cancelled"})
	default:
		w.Fail("", why)
	}
	return true, w.out.err
}

// settleEarlier sends the end of the reply that the client held unfinished when it sent its prompt. The client puts a
// message that it has in its old place. It also carries its metadata over to the next, so that is left to the history.
func (w *aisdkWriter) settleEarlier(next *chatMessage) {
	earlier := w.c.replies[w.request.unsettledID]
	if w.request.unsettledID = ""; earlier != nil && earlier != next && w.request.held.id == "" && !w.request.V6 {
		w.writeReply(earlier, changeSet{}, false)
		w.closeAll(w.setOpen)
		if next == nil {
			w.reply = nil
		}
	}
}

// Fail drops the code, for which the protocol has no place.
func (w *aisdkWriter) Fail(_, message string) {
	w.finish(uiChunk{Type: "error", ErrorText: &message})
}

func (w *aisdkWriter) finish(last uiChunk) {
	w.closeAll(w.setOpen)
	if w.out.emit(last); w.out.err == nil {
		w.out.err = w.out.Send([]byte("[DONE]"))
	}
}

func (w *aisdkWriter) writeReply(reply *chatMessage, changes changeSet, paused bool) {
	if w.stuck {
		return
	}
	isNew := w.reply == nil || reply.ID != w.reply.ID
	if isNew {
		w.closeAll(w.setOpen)
		w.out.emit(uiChunk{Type: "start", MessageID: reply.ID})
		w.holding = w.holding && !w.resuming
	}
	items := changes.Items
	held := func(item *chatItem) bool { return w.sent[item] != nil && heldBack(item, true) }
	if isNew || changes.Reset || slices.ContainsFunc(items, w.outdated) || paused && slices.ContainsFunc(reply.Items, held) {
		w.sent, items = map[*chatItem]*sentItem{}, reply.Items[w.firstResettable(reply):]
		switch {
		case !w.holding:
		case !w.request.V6:
			w.out.emit(uiChunk{Type: "reset-step"})
		case w.reply != nil || !w.skipHeldText(reply):
			w.stuck = true
			return
		}
	}
	w.reply, w.holding = reply, true
	for _, item := range items {
		switch {
		case item.Message != reply || !hasPart(item) || w.kept[item] && !item.replacesItself():
		case item.Kind == kindText || item.Kind == kindReasoning:
			w.writeText(item)
		case isToolPart(item) && !heldBack(item, paused):
			w.writeCall(item)
		case item.replacesItself() || w.sent[item] == nil:
			for _, part := range partsOf(item, paused, w.request.V6, w.out) {
				w.out.emit(uiChunk{Type: part.Type, ID: part.ID, Data: part.Data, Parts: part.Parts, uiReference: part.uiReference})
			}
			if !item.replacesItself() || item.Kind == kindCustom {
				w.sent[item] = &sentItem{length: len(item.Text), rewrites: item.Rewrites}
			}
		}
	}
}

// replacesItself reports whether an item that is no text or call is a data part, which can be sent again.
func (it *chatItem) replacesItself() bool {
	return it.Kind == kindAction || it.Kind == kindSubagent || it.Kind == kindCustom || it.Kind == kindTool && !hasEnded(it.Tool.Status)
}

// firstResettable returns the index of the first item that "reset-step" removes at the client, and notes those before it.
func (w *aisdkWriter) firstResettable(reply *chatMessage) (first int) {
	held, steps := w.request.held, stepStarts(reply)
	if held.id != reply.ID || w.request.V6 || min(held.steps, len(steps)) == 0 {
		return 0
	}
	first, w.kept = steps[min(held.steps, len(steps))-1], map[*chatItem]bool{}
	for _, item := range reply.Items[:first] {
		w.kept[item] = true
	}
	return first
}

// outdated reports whether the client holds something of an item that no chunk can change.
func (w *aisdkWriter) outdated(item *chatItem) bool {
	sent := w.sent[item]
	switch {
	case sent == nil:
		return false
	case item.Hidden:
		return true
	case isToolPart(item):
		_, approval := callState(item)
		return sent.approval != "" && approval == nil || !w.request.V6 && sent.delegated != (item.Delegation != nil)
	case w.request.V6: // what is added to an ended part becomes another
		return sent.rewrites != item.Rewrites
	}
	return sent.rewrites != item.Rewrites || !sent.open && (item.Streaming || len(item.Text) > sent.length)
}

func (w *aisdkWriter) writeText(item *chatItem) {
	sent, isNew := w.track(item)
	if isNew {
		w.setOpen(item, sent, true)
	}
	for piece := range splitText(item.Text[sent.length:]) {
		w.setOpen(item, sent, true)
		w.out.emit(uiChunk{Type: textType(item) + "-delta", ID: item.ID, Delta: piece})
	}
	sent.length = len(item.Text)
	w.setOpen(item, sent, sent.open && item.Streaming)
}

func (w *aisdkWriter) setOpen(item *chatItem, sent *sentItem, open bool) {
	switch {
	case sent.open == open:
	case open:
		w.out.emit(uiChunk{Type: textType(item) + "-start", ID: item.ID, ProviderMetadata: ownerOf(item)})
	default:
		w.out.emit(uiChunk{Type: textType(item) + "-end", ID: item.ID})
	}
	sent.open = open
}

// writeCall takes a tool part to its present state. New arguments put the client's part back to its first state, so all
// that follows them is sent again.
func (w *aisdkWriter) writeCall(item *chatItem) {
	var now sentItem
	state, approval := callState(item)
	if now.state = state; approval != nil {
		now.approval = approval.ID
	}
	if item.Kind == kindTool && state != inputStreaming {
		now.input, now.output = "="+item.Tool.Name+" "+item.inputVersion(), item.outputVersion()
	}
	now.delegated = item.Delegation != nil
	before := w.sent[item]
	if before != nil && *before == now {
		return
	}
	w.sent[item] = &now
	part := callPart(item, w.out)
	call := uiChunk{ToolCallID: part.ToolCallID, ProviderExecuted: part.ProviderExecuted, Dynamic: item.Delegation == nil || w.request.V6}
	emit := func(kind string, c uiChunk) {
		c.Type = kind
		w.out.emit(c)
	}
	if opening := call; before == nil || before.input != now.input || state == inputAvailable || state == inputStreaming {
		opening.ToolName, opening.ToolMetadata, opening.Input = part.ToolName, part.ToolMetadata, part.Input
		if state == inputStreaming {
			emit("tool-input-start", opening)
		} else {
			emit("tool-input-available", opening)
		}
	}
	if approval != nil && (!w.request.V6 || w.needsRequest(approval)) {
		emit("tool-approval-request", uiChunk{ToolCallID: part.ToolCallID, ApprovalID: approval.ID, Reason: approval.RequestReason})
		if approval.Approved != nil && !w.request.V6 {
			emit("tool-approval-response", uiChunk{ApprovalID: approval.ID, Approved: approval.Approved, Reason: approval.Reason})
		}
	}
	switch call.Output, call.ErrorText = part.Output, part.ErrorText; state {
	case outputAvailable, outputError:
		emit("tool-"+state, call)
	case outputDenied:
		emit("tool-"+state, uiChunk{ToolCallID: part.ToolCallID})
	}
}
