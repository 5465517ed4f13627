package projection

import (
	"slices"

	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

// Filling a screen stops after so much, since a session may have few messages among its other rows. What the last rewind
// withdrew does not count.
const (
	reloadPages = 64
	reloadBytes = 512 << 10
)

// reloadScreen reads pages back until the screen has the pinned messages that are wanted, and with fill, until it is full.
// A restored projector needs that to fill a head, and any projector when messages have been withdrawn.
func (p *Projector) reloadScreen(wanted [notPinned]bool, fill bool) {
	s := &p.screen
	t := tally{seen: map[int64]bool{}, exempt: map[int64]bool{}, before: p.highestPaged}
	for _, r := range p.rows.Hot() {
		if part, ok := r.(*partRow); ok && part.pinKind() == notPinned {
			t.seen[part.Order] = true // it may have been retracted
		}
	}
	var pages [][]rowstore.Record
	for page := range p.rows.PagesBackward() {
		pages = append(pages, page)
		t.add(page)
		done := !fill || t.messageBytes >= screenBytes || t.pages >= reloadPages || t.bytes >= reloadBytes
		for kind, found := range t.found {
			whole := found.order > t.before && (found.from == 0 || found.end-found.from >= pinBytes[kind])
			done = done && (!wanted[kind] || whole || t.before < s.First[kind])
		}
		if done {
			break
		}
	}
	for _, page := range slices.Backward(pages) {
		s.note(page)
	}
	if s.From = min(s.From, t.before+1); t.before == 0 {
		s.From = 0
	}
	s.Short = s.Short && !fill
}

// tally sums up pages that are read newest first.
type tally struct {
	seen, exempt map[int64]bool // by Order
	lastRewind   int64          // its Rev
	before       int64          // the highest Order in the pages that are left

	pages, bytes, messageBytes int
	found                      [notPinned]struct {
		order     int64
		from, end int // of the text that has been read
	}
}

func (t *tally) add(page []rowstore.Record) {
	counts := false
	for _, record := range slices.Backward(page) {
		order := orderOf(record)
		switch r := record.(type) {
		case *pageMark:
			t.before = r.before
		case *withdrawnRow:
			t.lastRewind = max(t.lastRewind, r.Rev)
			t.seen[order], t.exempt[order] = true, r.Rev == t.lastRewind
		case *toolRow:
			t.addMessage(r.part(r.nodeRev), &r.Tool)
		case *partRow:
			t.addMessage(r.Part, nil)
		}
		if order > 0 && !t.exempt[order] {
			t.bytes, counts = t.bytes+record.Size(), true
		}
	}
	if counts || len(t.exempt) == 0 {
		t.pages++
	}
}

func (t *tally) addMessage(part Part, tool *Tool) {
	newest := !t.seen[part.Order]
	if t.seen[part.Order] = true; newest && part.State != Retracted {
		t.messageBytes += copySize(&part, tool)
	}
	kind := part.pinKind()
	if kind == notPinned {
		return
	}
	if found := &t.found[kind]; part.Order == found.order {
		found.from = min(found.from, part.TextFrom)
	} else if newest && part.Order > found.order {
		found.order, found.from, found.end = part.Order, part.TextFrom, part.TextFrom+len(part.Text)
	}
}
