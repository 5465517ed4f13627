package projection

import (
	"cmp"
	"slices"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

func (c *current) fullText() string { return textOf(c.payload.Get("text", "content")) }

// partToComplete finds the part that a full text or an end is meant for, though one side may have left the id out.
func (p *Projector) partToComplete(class, messageID string) *partRow {
	if r := p.findPart(class, messageID); r != nil {
		return r
	}
	if messageID != "" {
		return cmp.Or(p.findPart(class, ""), p.partElsewhere(class, messageID))
	}
	for _, r := range slices.Backward(p.streamingParts(namedParts)) {
		if partClass(r.Type, r.Role) == class {
			return r
		}
	}
	return nil
}

// partElsewhere finds a message whose deltas named a run or a task that its end leaves out, or whose turn has ended.
func (p *Projector) partElsewhere(class, messageID string) *partRow {
	c := &p.cur
	if !p.rows.Seen(seenMessage, messageID) {
		return nil
	}
	if last := c.scope; last.TurnID == "" {
		last.TurnID = c.thread.machine.LastTurn
		if r := rowstore.Find[*partRow](p.rows, partKey, class, messageID, last.name()); r != nil && r.State != Retracted {
			return r
		}
	}
	if c.scope.RunID != "" || c.scope.TaskID != "" || len(p.rows.Peek(c.scope.container())) > maxListLength {
		return nil
	}
	for _, j := range p.jobs(c.scope.container()) {
		if r, ok := j.(*partRow); ok && r.MessageID == messageID && r.RuntimeID == c.scope.RuntimeID && partClass(r.Type, r.Role) == class {
			return r
		}
	}
	return nil
}

// setText gives a part its full text, and makes the part if there is none. It returns nil if there is neither.
func (p *Projector) setText(partType, class, messageID, text string) *partRow {
	r := p.partToComplete(class, messageID)
	if text == "" {
		return r
	}
	if r == nil {
		r = p.openPart(partType, roleOf(class, &p.cur), messageID)
	}
	p.replaceText(r, text)
	return r
}

func (p *Projector) completePart(partType, class, messageID, text string) {
	if r := p.setText(partType, class, messageID, text); r != nil && mayEnd(r) {
		p.setStatus(r, Final, "")
	}
}

// partsOfMessage returns the parts that a message id names in the current scope, or without one all that stream there.
func (p *Projector) partsOfMessage(messageID string) (parts []*partRow) {
	if messageID == "" {
		return append(p.streamingParts(unnamedParts), p.streamingParts(namedParts)...)
	}
	for _, class := range []string{PartText, PartReasoning, rolePlan} {
		if r := p.findPart(class, messageID); r != nil {
			parts = append(parts, r)
		}
	}
	return parts
}

func (p *Projector) completeMessage() {
	messageID := string(p.cur.messageID())
	if attachments := p.cur.payload.Get("attachments"); attachments.IsArray() {
		r := p.partToComplete(PartText, messageID)
		if r == nil {
			r = p.openPart(PartText, roleOf(PartText, &p.cur), messageID)
		}
		r.reshaped = true
		p.edit(r, func() { r.Attachments = jsonx.Compact(attachments) })
	}
	p.completePart(PartText, PartText, messageID, p.cur.fullText())
	p.countMessage(messageID)
	for _, r := range p.partsOfMessage(messageID) {
		if mayEnd(r) {
			p.setStatus(r, Final, "")
		}
	}
}

func (p *Projector) completeReasoning() {
	c := &p.cur
	p.completePart(PartReasoning, PartReasoning, string(c.messageID()), cmp.Or(c.fullText(), textOf(c.payload.Get("summary"))))
}

func (p *Projector) completePlan() {
	c := &p.cur
	p.completePart(PartReasoning, rolePlan, string(c.messageID()), c.fullText())
	p.setFact("plan", c.event.Payload)
}

func (p *Projector) failMessage() {
	for _, r := range p.partsOfMessage(string(p.cur.messageID())) {
		if r.State == Streaming {
			p.setStatus(r, Interrupted, "")
		}
	}
	p.diagnoseEvent(codeModelFailed, Failed, "The model request failed", true)
}

// retract withdraws a failed attempt: its parts leave the messages, and its tools stop.
func (p *Projector) retract() {
	c := &p.cur
	messageID, attemptID := string(c.messageID()), c.event.AttemptID
	if messageID != "" && p.rows.Seen(seenMessage, messageID) {
		defer func(own Scope) { c.scope = own }(c.scope)
		if !p.enterScopeOf(messageID) {
			p.fault(codeUnknownMessage, "A message could not be retracted", "the message "+messageID+" is not in the current or the last turn; name its turnId and runtimeId")
		}
	}
	var withdrawn []job
	from := p.core.Order // the tools of no message that started after this belong to the attempt
	if messageID == "" {
		from = 0
	}
	if messageID == "" && attemptID != "" {
		withdrawn = slices.DeleteFunc(p.jobs(c.scope.container()), func(j job) bool {
			part, _ := j.(*partRow)
			tool, _ := j.(*toolRow)
			return (part == nil || part.AttemptID != attemptID) && (tool == nil || tool.AttemptID != attemptID)
		})
	}
	listed := c.payload.Get("toolCallIds").Items()
	if len(withdrawn) == 0 && (messageID != "" || len(listed) == 0) {
		for _, r := range p.partsOfMessage(messageID) {
			withdrawn, from = append(withdrawn, r), min(from, r.Order)
			if r.MessageID != "" && messageID == "" {
				withdrawn = append(withdrawn, p.jobs(toolsOf(p.scopeName(), r.MessageID))...)
			}
		}
		if messageID != "" {
			withdrawn = append(withdrawn, p.jobs(toolsOf(p.scopeName(), messageID))...)
		}
		for _, j := range p.jobs(toolsOf(p.scopeName(), "")) {
			if j.work().Order > from && j.status() == Running {
				withdrawn = append(withdrawn, j)
			}
		}
	}
	for _, id := range listed {
		if tool := p.findTool(id.Text()); tool != nil {
			withdrawn = append(withdrawn, tool)
		}
	}
	for _, j := range withdrawn {
		if tool, ok := j.(*toolRow); !ok {
			p.setStatus(j, Retracted, "")
		} else if tool.Status.Open() {
			p.setStatus(j, Interrupted, CauseRetracted)
			p.endActionsOf(tool.ToolCallID, Cancelled, CauseRetracted)
		}
	}
}

// enterScopeOf makes a message's scope the current one, though the event may leave out any part of it. It looks in the
// event's turn and in the last one, and reports whether it found the message.
func (p *Projector) enterScopeOf(messageID string) bool {
	c := &p.cur
	scopes := []Scope{c.scope}
	for _, turnID := range []string{c.scope.TurnID, cmp.Or(p.turnAlias(c.event.TurnID), c.thread.machine.LastTurn)} {
		s := c.scope
		if turn := p.findNode(NodeTurn, turnID); turn != nil {
			s.Epoch, s.TurnID, s.RuntimeID, s.RunID = turn.Epoch, turnID, cmp.Or(s.RuntimeID, turn.RuntimeID), cmp.Or(s.RunID, turn.RunID)
		}
		scopes = append(scopes, s)
		s.RuntimeID = cmp.Or(c.event.RuntimeID, c.thread.machine.Owner)
		scopes = append(scopes, s)
	}
	for _, j := range p.jobs(c.scope.container()) {
		if r, ok := j.(*partRow); ok && r.MessageID == messageID && cmp.Or(c.event.RuntimeID, r.RuntimeID) == r.RuntimeID {
			scopes = append(scopes, r.Scope)
		}
	}
	for _, s := range scopes {
		for _, class := range []string{PartText, PartReasoning, rolePlan} {
			if rowstore.Find[*partRow](p.rows, partKey, class, messageID, s.name()) != nil {
				c.scope = s
				return true
			}
		}
	}
	return false
}

// addPrompt shows what the user said.
func (p *Projector) addPrompt(text string) {
	c := &p.cur
	attachments := c.payload.Get("attachments")
	if text == "" && attachments == nil {
		return
	}
	if c.event.Type == envelope.PromptSent || c.payload.Get("historyFollows").True() {
		p.expectPrompt(text)
	}
	r := p.addPart(PartText, roleUser, string(c.messageID()), Final)
	r.PartID, r.Text, r.Attachments = rowID(promptPrefix, r.Order), text, jsonx.Compact(attachments)
	r.By = truncate(c.payload.Text("by"), titleBytes)
	p.rows.Put(r)
	if p.core.Opening == "" {
		p.core.Opening, p.core.OpeningOrder = truncate(text, titleBytes), r.Order
	}
}
