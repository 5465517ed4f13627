package projection

import (
	"cmp"
	"maps"
	"slices"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

// pinBytes is how much of the end of the latest prompt and of the latest reply every head has.
var pinBytes = [notPinned]int{pinPrompt: 16 << 10, pinReply: 8 << 10}

const (
	actionsToCopy = 64 // more never fit
	quietEvents   = 20 // a part with no delta in so many events, or since the last save, does not count as streaming
)

// copies picks the paged rows that one head repeats.
type copies struct {
	*Projector
	hot    map[int64]shownRecord // the hot parts, tools and actions
	chosen map[int64]*copyRow
	room   int
	// cramped says that the head lacks some of what it should always have.
	cramped bool
}

// newCopies brings the screen up to date for a head, whose hot records are settled.
func (p *Projector) newCopies() *copies {
	c := &copies{Projector: p, hot: map[int64]shownRecord{}}
	for _, r := range p.rows.Hot() {
		switch r.(type) {
		case *partRow, *toolRow, *actionRow:
			c.hot[orderOf(r)] = r.(shownRecord)
		}
	}
	s := &p.screen
	var wanted [notPinned]bool
	for kind := range notPinned {
		part := c.latest(kind)
		wanted[kind] = part == nil && s.Latest[kind] > 0 && s.First[kind] > 0 && s.From > 0 ||
			part != nil && (part.Order < min(s.From, s.Latest[kind]) || part.TextFrom > 0 && c.lacksText(part, pinBytes[kind]))
	}
	if fill := s.Short && s.From > 0 && c.idle(); fill || slices.Contains(wanted[:], true) {
		p.reloadScreen(wanted, fill)
	}
	for kind := range notPinned {
		if part := c.latest(kind); part != nil {
			s.Latest[kind] = part.Order
		} else {
			s.Latest[kind], s.First[kind] = 0, 0
		}
	}
	s.trim()
	return c
}

// idle reports whether a head may be full: no turn is running and no text is streaming, so few commits will follow.
func (c *copies) idle() bool {
	m := &c.core.Machine
	if status := m.status(); status == Running || len(m.Open) > 0 && status != Waiting && status != Stale {
		return false
	}
	for _, r := range c.hot {
		part, _ := r.(*partRow)
		tool, _ := r.(*toolRow)
		streams := part != nil && part.State == Streaming || tool != nil && tool.deltas != nil && tool.deltas.Status == Running
		if streams && r.Revision() > max(c.savedCount, c.seq.Count-quietEvents) {
			return false
		}
	}
	return true
}

// latest returns the newest prompt or reply that is hot or on the screen, or nil.
func (c *copies) latest(kind int) (latest *Part) {
	for _, r := range c.hot {
		if r, ok := r.(*partRow); ok && r.pinKind() == kind && (latest == nil || r.Order > latest.Order) {
			latest = &r.Part
		}
	}
	for _, r := range slices.Backward(c.screen.copies) {
		if latest != nil && r.Order <= latest.Order {
			break
		}
		if r.pin == kind && c.hot[r.Order] == nil {
			return r.message()
		}
	}
	return latest
}

// lacksText reports whether the screen has less than the last n bytes of a part's text, which is longer than it has.
func (c *copies) lacksText(part *Part, n int) bool {
	from := part.TextFrom
	if at, found := c.screen.search(part.Order); found {
		if paged := c.screen.copies[at].message(); paged.TextFrom+len(paged.Text) >= from {
			from = min(from, paged.TextFrom)
		}
	}
	return from > 0 && part.TextFrom+len(part.Text)-from < n
}

// choose picks the copies that fit so many bytes, the most needed first. It returns them, and the screen's state for a
// projector that is restored from the head.
func (c *copies) choose(room int) (map[int64]*copyRow, screenState) {
	s := &c.screen
	c.chosen, c.room, c.cramped = map[int64]*copyRow{}, room, false
	const leastPrompt = 1 << 10
	c.room -= leastPrompt
	c.pin(pinReply)
	c.room += leastPrompt
	c.pin(pinPrompt)
	c.addActions()
	for _, r := range slices.Backward(s.copies) {
		if r.isOpenTool() && c.hot[r.Order] == nil {
			c.add(r)
		}
	}
	state := s.screenState
	state.From, state.Short = c.core.Order+1, true
	if c.idle() {
		state.From, state.Short = c.fill(), s.Short
	}
	for _, order := range slices.Sorted(maps.Keys(c.chosen)) {
		if c.hot[order] == nil {
			state.Copies = append(state.Copies, order)
		}
	}
	return c.chosen, state
}

// pin adds the end of the latest prompt or reply, or as much of it as fits.
func (c *copies) pin(kind int) {
	at, found := c.screen.search(c.screen.Latest[kind])
	for n := pinBytes[kind]; found && n > 0 && !c.addText(c.screen.copies[at], n); n /= 2 {
		c.cramped = c.cramped || len(c.screen.copies[at].message().Attachments) < pinBytes[kind] // or no head would have room
	}
}

// addText adds the last n bytes of a message, and reports whether the head has them now.
func (c *copies) addText(paged *copyRow, n int) bool {
	hot, _ := c.hot[paged.Order].(*partRow)
	switch {
	case hot == nil && paged.textBytes <= n:
		return c.add(paged)
	case hot == nil:
		return c.add(copyOf(paged.message().tail(n), nil))
	case hot.TextFrom == 0 || len(hot.Text) >= n:
		return true
	}
	older := paged.message().tail(n + max(paged.message().TextFrom+paged.textBytes-hot.TextFrom, 0)) // to copy no more than that
	r := copyOf(hot.withEarlier(&older).tail(n), nil)
	r.entry = new(hot.deltas)
	return c.add(r)
}

// addActions adds the pending actions that are not hot, oldest first.
func (c *copies) addActions() {
	s := &c.screen
	last := s.actions
	if s.actions = nil; c.core.Machine.Pending == 0 {
		return
	}
	pending := c.rows.Peek(group{Kind: pendingActions})
	pending = slices.Clone(pending[:min(len(pending), actionsToCopy)])
	slices.SortFunc(pending, func(a, b rowstore.Record) int { return cmp.Compare(orderOf(a), orderOf(b)) })
	for _, record := range pending {
		action := record.(*actionRow)
		if c.hot[action.Order] != nil || 3*len(action.Request) > c.room {
			continue
		}
		r := &copyRow{Row: action.Row, action: new(action.Action)}
		if at := slices.IndexFunc(last, func(old *copyRow) bool { return old.Row == r.Row && old.action.Answer == action.Answer }); at >= 0 {
			r = last[at]
		}
		s.actions = append(s.actions, r)
		c.add(r)
	}
}

// fill adds the newest messages and their tools, and returns the Order from which the head has them all.
func (c *copies) fill() int64 {
	for _, r := range slices.Backward(c.screen.copies) {
		if r.Order < c.screen.From {
			break
		}
		if r.tool == nil && c.addText(r, r.textBytes+screenText) || r.tool != nil && (c.hot[r.Order] != nil || c.add(r)) {
			continue
		}
		if c.chosen[r.Order] == nil && c.hot[r.Order] == nil {
			return r.Order + 1
		}
	}
	return c.screen.From
}

// add adds a copy if it fits, in place of any that was chosen for its Order.
func (c *copies) add(r *copyRow) bool {
	room := c.room
	if old := c.chosen[r.Order]; old != nil {
		room += old.cost
	}
	if r.cost == 0 && (r.part == nil || len(r.part.Text)+len(r.part.Attachments) <= room) {
		r.measure()
	}
	if r.cost == 0 || r.cost > room {
		return false
	}
	c.chosen[r.Order], c.room = r, room-r.cost
	return true
}

// measure encodes a copy. The read model repeats an open tool once and a pending action twice.
func (r *copyRow) measure() {
	const listed = 12 // commas, and its Order among the copies
	e := encoders.Get().(*encoder)
	defer encoders.Put(e)
	r.json, r.Encoded = new(encodedRows), true
	e.encode(r, r.json)
	if r.cost = listed + len(r.json.json); r.isOpenTool() {
		r.cost += len(r.json.json) - int(r.json.ends[0])
	} else if r.action != nil {
		r.cost += 3 * len(jsonx.Must(r.action))
	} else if r.tool != nil {
		r.tool = endedTool
	}
}

// hotBytes estimates the size of a head with no copies.
func (p *Projector) hotBytes() int {
	n := 2 << 10
	for _, r := range p.rows.Hot() {
		if action, ok := r.(*actionRow); ok && action.Status == Pending {
			n += 2 * r.Size()
		}
		n += r.Size()
	}
	return n
}
