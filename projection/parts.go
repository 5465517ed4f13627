package projection

import (
	"cmp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

const (
	roleUser      = "user"
	roleAssistant = "assistant"
	rolePlan      = "plan"
	promptPrefix  = "prompt"
)

// partRow is a part and the timeline entry of its deltas.
type partRow struct {
	bookkeeping
	Part
	deltas Entry
	buffer *strings.Builder // holds Text while that grows

	// For the feed: one more than the text's length at the last patch, or 0 if all of it must be sent; and whether
	// anything but the text has changed since.
	grewFrom int
	reshaped bool
}

// key finds a part by its message, and a card by what it shows. Any other is found only while it streams, through its
// group.
func (r *partRow) key() string {
	switch {
	case r.Superseded:
		return ""
	case r.ArtifactID != "" || r.EvidenceID != "":
		return keyOf(cardKey, r.Type, cmp.Or(r.ArtifactID, r.EvidenceID))
	case r.MessageID == "" || strings.HasPrefix(r.PartID, promptPrefix):
		return ""
	}
	return keyOf(partKey, partClass(r.Type, r.Role), r.MessageID, r.name())
}

// partClass tells apart the parts that one message can have.
func partClass(partType, role string) string {
	if role == rolePlan {
		return rolePlan
	}
	return partType
}

func (s *Scope) name() string {
	return keyOf(0, strconv.FormatInt(s.Epoch, 36), s.RuntimeID, s.ThreadID, s.RunID, s.TurnID, s.TaskID, s.SubagentID)
}

// scopeName is the name of the current scope, which is most often the last event's.
func (p *Projector) scopeName() string {
	if r := &p.recent; r.scopeName == "" || r.scope != p.cur.scope {
		r.scope, r.scopeName = p.cur.scope, p.cur.scope.name()
	}
	return p.recent.scopeName
}

func (r *partRow) groups() memberships {
	m := r.settlers(r.State)
	if r.State == Streaming {
		if m[2] = (group{kind: namedParts, scope: r.name()}); r.MessageID == "" {
			m[2].kind = unnamedParts
		}
	}
	return m
}

func (r *partRow) weight() int {
	return 70 + len(r.Text) + len(r.MessageID) + len(r.Attachments) + r.Work.weight() + r.deltas.weight()
}

func (r *partRow) rev() int64     { return max(r.Rev, r.deltas.Rev) }
func (r *partRow) status() Status { return r.State }

func (r *partRow) export(d *document, since int64) {
	add(&d.Rows.Messages, &r.Part, r.Rev, since)
	add(&d.Rows.Timeline, &r.deltas, r.deltas.Rev, since)
}

// entryStatuses gives the status of a part's timeline entry.
var entryStatuses = map[Status]Status{Streaming: Running, Final: Completed, Interrupted: Interrupted, Retracted: Canceled}

func (r *partRow) enter(p *Projector, state Status) {
	p.editPart(r)
	r.State, r.reshaped = state, true
	switch state {
	case Final:
		if r.HalfRune != 0 {
			r.Text, r.HalfRune = r.Text+string(utf8.RuneError), 0
		}
	case Retracted:
		r.replace("")
	}
	r.buffer = nil
	if r.deltas.EventCount > 0 {
		r.deltas.Status = entryStatuses[state]
		p.touch(&r.deltas.Row)
	}
}

// editPart comes before any change to a part that exists.
func (p *Projector) editPart(r *partRow) {
	if !r.changed {
		r.grewFrom = r.TextFrom + len(r.Text) + 1
	}
	p.touch(&r.Row)
	p.keep(r)
}

func (r *partRow) append(text []byte) {
	if r.buffer == nil {
		r.buffer = new(strings.Builder)
		r.buffer.Grow(len(r.Text) + len(text) + 256)
		r.buffer.WriteString(r.Text)
	}
	r.buffer.Write(text)
	r.Text = r.buffer.String()
}

func (r *partRow) replace(text string) {
	if r.HalfRune = 0; r.TextFrom > 0 || r.Text != text {
		r.Text, r.TextFrom, r.buffer, r.grewFrom = text, 0, nil, 0
	}
}

// addPart makes a part in the current scope. The caller files it.
func (p *Projector) addPart(partType, role, messageID string, state Status) *partRow {
	r := &partRow{Part: Part{Type: partType, Role: role, State: state, MessageID: messageID, AttemptID: p.cur.event.AttemptID, Work: p.newWork()}}
	r.PartID = rowID("part", r.Order)
	if messageID != "" {
		p.see(seenMessage, messageID)
	}
	if t := p.cur.thread; partType == PartText && role == roleAssistant && r.SubagentID == "" && !t.machine.Spoke {
		t.machine.Spoke = true
		p.keep(t)
	}
	return r
}

// streamingParts returns the current scope's streaming parts of one group.
func (p *Projector) streamingParts(kind groupKind) (parts []*partRow) {
	for _, j := range p.jobs(group{kind: kind, scope: p.scopeName()}) {
		parts = append(parts, j.(*partRow))
	}
	return parts
}

// findPart returns the current scope's part for a message, or nil. A retracted part gives way to a new one.
func (p *Projector) findPart(class, messageID string) *partRow {
	if messageID == "" {
		for _, r := range p.streamingParts(unnamedParts) {
			if partClass(r.Type, r.Role) == class {
				return r
			}
		}
		return nil
	}
	r := find[*partRow](&p.table, partKey, class, messageID, p.scopeName())
	if r != nil && r.State == Retracted {
		return nil
	}
	return r
}

// openPart starts a streaming part.
func (p *Projector) openPart(partType, role, messageID string) *partRow {
	c := &p.cur
	if messageID != "" {
		if old := find[*partRow](&p.table, partKey, partClass(partType, role), messageID, p.scopeName()); old != nil {
			p.editPart(old)
			p.supersede(old)
		}
	}
	if c.agentEvent() { // this shape has no event for the end of a message
		for _, r := range p.streamingParts(namedParts) {
			if r.MessageID != messageID || partType == PartText {
				p.move(r, Final, "")
			}
		}
	}
	r := p.addPart(partType, role, messageID, Streaming)
	p.file(r)
	return r
}

// idText reads an id from a payload, where it may be a number.
func idText(v jsonx.Value) []byte {
	if v.IsString() || v.IsObject() || v.IsArray() {
		return v.Bytes()
	}
	return v
}

func (c *current) messageID() []byte { return idText(c.payload.Get("messageId", "message_id")) }

func (c *current) role() string {
	return clip(cmp.Or(c.payload.Text("role"), roleAssistant), titleBytes)
}

func (p *Projector) textDelta() {
	c := &p.cur
	partType, class := PartText, PartText
	switch c.event.Type {
	case envelope.ReasoningDelta:
		partType, class = PartReasoning, PartReasoning
	case envelope.PlanDelta:
		partType, class = PartReasoning, rolePlan
	}
	messageID := c.messageID()
	r := p.recent.part
	if r == nil || r.State != Streaming || r.MessageID != string(messageID) || r.Scope != c.scope || partClass(r.Type, r.Role) != class {
		if r = p.findPart(class, string(messageID)); r == nil {
			r = p.openPart(partType, roleOf(class, c), string(messageID))
		}
		p.recent.part = r
	}
	first := r.deltas.EventCount == 0
	p.countDelta(&r.deltas, r.Order)
	if r.State != Streaming { // what has ended stays ended
		if first {
			r.deltas.Status = Completed
		}
		if !r.changed {
			r.grewFrom = r.TextFrom + len(r.Text) + 1
		}
		r.reshaped = true
		p.keep(r)
		return
	}
	p.editPart(r)
	half, delta := r.HalfRune, c.payload.Get("delta", "text")
	if delta == nil && c.event.Status != "completed" || delta != nil && !delta.IsString() {
		p.fault(codeInvalidPayload, "A delta has no text", c.event.Type+` needs a string as the "delta" or "text" of its payload`)
	}
	r.append(joinDelta(delta, &r.HalfRune))
	r.reshaped = r.reshaped || first || half != r.HalfRune
	if c.event.Status == "completed" {
		if full := c.payload.Get("text"); full.IsString() && c.payload.Get("delta") != nil {
			r.replace(full.Text())
		}
		p.move(r, Final, "")
	}
}

func roleOf(class string, c *current) string {
	switch role := c.role(); {
	case class == rolePlan:
		return rolePlan
	case role == rolePlan:
		return roleAssistant
	default:
		return role
	}
}
