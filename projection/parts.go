package projection

import (
	"cmp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

const (
	roleUser      = "user"
	roleAssistant = "assistant"
	rolePlan      = "plan"
	promptPrefix  = "prompt"

	shortText = 2 << 10
)

// partRow is a part and the timeline entry of its deltas.
type partRow struct {
	shown
	Part
	deltas    Entry
	scopeName cachedName
	buffer    *strings.Builder // holds Text while that grows

	// For the feed: one more than the text's length at the last patch, or 0 if all of it must be sent; and whether
	// anything but the text has changed since.
	grewFrom int
	reshaped bool
}

// AppendKey lets events find a part by its message, and a card by what it shows. Any other part is found through its
// group while it streams, and by its Order if a late delta could belong to it.
func (r *partRow) AppendKey(dst []byte) []byte {
	switch {
	case r.Superseded:
		return dst
	case r.Type == PartCustom && r.ID != "":
		return rowstore.AppendKey(dst, customKey, r.Name, r.ID)
	case r.ArtifactID != "" || r.EvidenceID != "":
		return rowstore.AppendKey(dst, cardKey, r.Type, cmp.Or(r.ArtifactID, r.EvidenceID))
	case r.MessageID == "" && r.deltas.Sequence > 0:
		return rowstore.AppendKey(dst, partKey, strconv.FormatInt(r.Order, 36))
	case r.MessageID == "" || strings.HasPrefix(r.PartID, promptPrefix):
		return dst
	}
	return rowstore.AppendKey(dst, partKey, partClass(r.Type, r.Role), r.MessageID, r.scopeName.of(&r.Scope))
}

// partClass tells apart the parts that one message can have.
func partClass(partType, role string) string {
	if role == rolePlan {
		return rolePlan
	}
	return partType
}

func (s *Scope) name() string {
	return keyOf(strconv.FormatInt(s.Epoch, 36), s.RuntimeID, s.ThreadID, s.RunID, s.TurnID, s.TaskID, s.SubagentID)
}

// cachedName is the name of a record's scope, which would otherwise be built whenever the record is reindexed.
type cachedName string

func (n *cachedName) of(s *Scope) string {
	if *n == "" {
		*n = cachedName(s.name())
	}
	return string(*n)
}

// scopeName is the name of the current scope, which is most often the last event's.
func (p *Projector) scopeName() string {
	if r := &p.recent; r.scopeName == "" || r.scope != p.cur.scope {
		r.scope, r.scopeName = p.cur.scope, p.cur.scope.name()
	}
	return p.recent.scopeName
}

func (r *partRow) Groups(m *rowstore.Groups) uint64 {
	r.settleGroups(m, r.State)
	if r.State == Streaming {
		if m[2] = (group{Kind: namedParts, Scope: r.scopeName.of(&r.Scope)}); r.MessageID == "" {
			m[2].Kind = unnamedParts
		}
	}
	return uint64(r.Order)
}

func (r *partRow) Size() int {
	return 70 + len(r.Text) + len(r.MessageID) + len(r.By) + len(r.Attachments) + r.customSize() + r.workSize() + r.deltas.size()
}

func (p *Part) customSize() int { return len(p.Name) + len(p.ID) + len(p.Data) + len(p.DataPreview) }

func (r *partRow) Revision() int64 { return max(r.Rev, r.deltas.Rev) }
func (r *partRow) status() Status  { return r.State }

func (r *partRow) export(d *document, since int64) {
	add(&d.Rows.Messages, &r.Part, r.Rev, since)
	add(&d.Rows.Timeline, &r.deltas, r.deltas.Rev, since)
}

// entryStatuses gives the status of a part's timeline entry.
var entryStatuses = map[Status]Status{Streaming: Running, Final: Completed, Interrupted: Interrupted, Retracted: Canceled}

func (r *partRow) enter(_ *Projector, state Status) {
	r.noteLength()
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
		r.deltas.Status, r.deltas.Rev = entryStatuses[state], r.Rev
	}
}

// noteLength comes before any change to a part, so that the feed can send only the text that was added.
func (r *partRow) noteLength() {
	if !r.Changed {
		r.grewFrom = r.TextFrom + len(r.Text) + 1
	}
}

func (p *Projector) replaceText(r *partRow, text string) {
	r.noteLength()
	r.reshaped = true
	p.edit(r, func() { r.replace(text) })
	p.forgetGaps(r)
}

// TextLen and Split let the row store page the start of a long text while its end is still growing.
func (r *partRow) TextLen() int { return len(r.Text) }

func (r *partRow) Split(n int) rowstore.Record {
	for n < len(r.Text) && !utf8.RuneStart(r.Text[n]) {
		n--
	}
	earlier := &partRow{Part: r.Part}
	earlier.Text, earlier.Superseded = r.Text[:n], true
	r.Text, r.TextFrom, r.buffer, r.Encoded = r.Text[n:], r.TextFrom+n, nil, false
	if len(r.Text) <= shortText {
		r.Text = strings.Clone(r.Text) // or this short end would keep the whole text in memory
	}
	return earlier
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

// addPart makes a part in the current scope. The caller puts it into the store.
func (p *Projector) addPart(partType, role, messageID string, state Status) *partRow {
	r := &partRow{Part: Part{Type: partType, Role: role, State: state, MessageID: messageID, AttemptID: p.cur.event.AttemptID, Work: p.newWork()}}
	r.PartID, r.scopeName = rowID("part", r.Order), cachedName(p.scopeName())
	if messageID != "" {
		p.rows.See(seenMessage, messageID)
	}
	if r.isPrompt() {
		p.indexPrompt(&r.Part)
	}
	if t := p.cur.thread; partType == PartText && role == roleAssistant && r.SubagentID == "" && !t.machine.Spoke {
		t.machine.Spoke = true
		p.rows.Put(t)
	}
	return r
}

// streamingParts returns the current scope's streaming parts of one group.
func (p *Projector) streamingParts(kind byte) []*partRow {
	return rowstore.Members[*partRow](p.rows, group{Kind: kind, Scope: p.scopeName()})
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
	r := rowstore.Find[*partRow](p.rows, partKey, class, messageID, p.scopeName())
	if r != nil && r.State == Retracted {
		return nil
	}
	return r
}

// openPart starts a streaming part.
func (p *Projector) openPart(partType, role, messageID string) *partRow {
	if messageID != "" {
		if old := rowstore.Find[*partRow](p.rows, partKey, partClass(partType, role), messageID, p.scopeName()); old != nil {
			old.noteLength()
			p.supersede(old)
		}
	}
	p.agentEventPartOpens(partType, messageID)
	r := p.addPart(partType, role, messageID, Streaming)
	p.rows.Put(r)
	if sequence := p.cur.event.Sequence; p.seq.Gaps > 0 && sequence > 1 {
		p.markGap(r, 1, sequence-1)
	}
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
	return truncate(cmp.Or(c.payload.Text("role"), roleAssistant), titleBytes)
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
	if c.late && p.lateDelta(class, string(messageID)) {
		return
	}
	r := p.recent.part
	if r == nil || r.State != Streaming || r.MessageID != string(messageID) || r.Scope != c.scope || partClass(r.Type, r.Role) != class {
		if r = p.findPart(class, string(messageID)); r == nil {
			r = p.openPart(partType, roleOf(class, c), string(messageID))
			if c.late { // more of its deltas may be missing, before this one and after it
				defer p.markGap(r, c.event.Sequence+1, p.seq.Through(c.event.RuntimeID))
			}
		}
		p.recent.part = r
	}
	first := r.deltas.EventCount == 0
	r.noteLength()
	p.countDelta(&r.deltas, r.Order)
	if r.State != Streaming { // a part that has ended stays as it is; only its timeline entry counts the delta
		if first {
			r.deltas.Status = Completed
		}
		r.reshaped = true
		p.rows.Put(r)
		return
	}
	half, delta := r.HalfRune, c.payload.Get("delta", "text")
	if p.seq.Gaps == 0 && p.seq.Late == 0 || !p.continueGap(r, delta) {
		p.edit(r, func() { r.append(joinDelta(delta, &r.HalfRune)) })
	}
	if delta == nil && c.event.Status != "completed" || delta != nil && !delta.IsString() {
		p.fault(codeInvalidPayload, "A delta has no text", c.event.Type+` needs a string as the "delta" or "text" of its payload`)
	}
	r.reshaped = r.reshaped || first || half != r.HalfRune
	if c.event.Status == "completed" {
		if full := c.payload.Get("text"); full.IsString() && c.payload.Get("delta") != nil {
			p.replaceText(r, full.Text())
		}
		p.setStatus(r, Final, "")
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
