package envelope

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/agentfold/agentfold/internal/base/jsonx"
)

const (
	// maxPatternBytes keeps a pattern small, since every session in memory has one.
	maxPatternBytes = 640
	// relearnAfter is how many deltas pass before a pattern that never matched is replaced.
	relearnAfter = 8
)

// pattern speeds up the decoding of deltas. It is the text of one delta, with gaps for the values that change from one to
// the next. If an event's text is the same outside the gaps, only the gaps have to be parsed.
type pattern struct {
	text  []byte
	gaps  []gap
	event Event // without what goes into the gaps

	payload span
	members jsonx.Object // of the payload
	delta   int          // which of them is a gap

	relearnIn int // deltas until the pattern may be replaced
}

type span struct{ from, to int }

// gap is the place of a member's value. The gap in the payload has no name.
type gap struct {
	span
	name []byte
}

// spanOf returns the place of a value that was parsed from text.
func spanOf(value, text []byte) span {
	from := cap(text) - cap(value)
	return span{from, from + len(value)}
}

// learnPattern makes a pattern of the valid event whose members were just read, if that is a delta.
func (d *Decoder) learnPattern() {
	e := &d.event
	if !IsDelta(e.Type) || len(e.unknown) > 0 || len(e.Refs) > 0 || len(d.text) > maxPatternBytes ||
		!jsonx.Value(e.Payload).IsObject() || bytes.IndexByte(d.text, '\n') >= 0 {
		return
	}
	if d.pattern == nil {
		d.pattern = new(pattern)
	}
	p := d.pattern
	if p.relearnIn--; p.relearnIn > 0 {
		return
	}
	p.text, p.gaps, p.payload, p.relearnIn = append(p.text[:0], d.text...), p.gaps[:0], spanOf(e.Payload, d.text), relearnAfter
	p.members, _ = p.members.Parse(p.text[p.payload.from:p.payload.to])
	p.delta = slices.IndexFunc(p.members, func(m jsonx.Member) bool { return string(m.Name) == "delta" || string(m.Name) == "text" })
	if p.delta < 0 {
		return
	}
	p.gaps = append(p.gaps, gap{span: spanOf(p.members[p.delta].Value, p.text)})
	for _, m := range d.parser.Outer {
		if at := slices.IndexFunc(varyingMembers, func(name []byte) bool { return bytes.Equal(name, m.Name) }); at >= 0 && m.Value.Present() {
			p.gaps = append(p.gaps, gap{spanOf(m.Value, d.text), varyingMembers[at]})
		}
	}
	slices.SortFunc(p.gaps, func(a, b gap) int { return cmp.Compare(a.from, b.from) })
	p.event = *e
	e = &p.event
	e.EventID, e.Sequence, e.ZeroSequence, e.Timestamp, e.LoggedAt, e.Payload, e.unknown = "", 0, false, time.Time{}, time.Time{}, nil, nil
}

var varyingMembers = [][]byte{[]byte("eventId"), []byte("sequence"), []byte("timestamp"), []byte("loggedAt")}

// matchPattern reads the members of the event that data starts with, if that fits the pattern, and returns its length. It
// returns 0 if the event does not fit or is invalid, and the caller then parses it in full.
func (d *Decoder) matchPattern(data []byte) int {
	p := d.pattern
	if p == nil || len(p.gaps) == 0 {
		return 0
	}
	var (
		payload span
		m       jsonx.Member
	)
	at, from := 0, 0
	for i := range p.gaps {
		g := &p.gaps[i]
		if !bytes.HasPrefix(data[at:], p.text[from:g.from]) {
			return 0
		}
		if i == 0 && (!d.ReadOnly || !d.matched) {
			d.event, d.matched = p.event, true
		} else if i == 0 {
			d.event.EventID = "" // it may be one that applyPosition gave
		}
		at, from = at+g.from-from, g.to
		if m.Name, m.Value = g.name, jsonx.Scalar(data[at:]); m.Value == nil || g.name != nil && d.member(&m) != nil {
			return 0
		}
		if g.name == nil {
			payload, p.members[p.delta].Value = span{at - (g.from - p.payload.from), at + len(m.Value) + p.payload.to - g.to}, m.Value
		}
		at += len(m.Value)
	}
	length := at + len(p.text) - from
	if !bytes.HasPrefix(data[at:], p.text[from:]) || length > MaxEventBytes {
		return 0
	}
	d.text, d.event.Payload, p.relearnIn = data[:length], data[payload.from:payload.to], 0
	d.inner, d.innerText, d.parser.Outer = p.members, jsonx.Value(d.event.Payload), d.parser.Outer[:0]
	return length
}
