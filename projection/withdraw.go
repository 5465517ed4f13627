package projection

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

// withdrawnRow is the last version of the rows of a record that a rewind has withdrawn. It tells readers to drop what
// they hold. It goes to a page with the next save, so it is never in a head and does not make one incomplete.
type withdrawnRow struct {
	rowstore.Meta
	Row
	rows Rows // empty if it was read from a page
}

func (r *withdrawnRow) Size() int       { return 400 * r.rows.count() }
func (r *withdrawnRow) Revision() int64 { return r.Rev }

func (r *withdrawnRow) export(d *document, since int64) {
	if r.Rev > since {
		from := r.rows.lists()
		for i, l := range d.Rows.lists() {
			l.append(from[i])
		}
	}
}

// pageMark is in every page. No earlier page has a row with a higher Order, so a search for later rows can stop there.
type pageMark struct {
	rowstore.Meta
	before int64
}

func (*pageMark) Size() int       { return 0 }
func (*pageMark) Revision() int64 { return 0 }

// orderOf returns the Order of a record's rows, or 0 if it has none.
func orderOf(r rowstore.Record) int64 {
	if r, ok := r.(editable); ok {
		return r.row().Order
	}
	return 0
}

// recordsSince returns the newest version of every record whose Order is at least from, sorted by Order, and of the
// older nodes that are stored among them, which may have got a newer parent. It reads only the pages that were
// written since the first of them.
func (p *Projector) recordsSince(from int64) (records []editable) {
	type identity struct {
		order int64
		kind  reflect.Type
	}
	seen, withdrawn := map[identity]bool{}, map[int64]bool{}
	note := func(record rowstore.Record) (isNew bool) {
		r, ok := record.(editable)
		if !ok {
			return false
		}
		id := identity{r.row().Order, reflect.TypeOf(r)}
		if _, ok := r.(*withdrawnRow); ok {
			withdrawn[id.order] = true
		}
		if _, isNode := r.(*nodeRow); withdrawn[id.order] || seen[id] || id.order < from && !isNode {
			return false
		}
		seen[id], records = true, append(records, r)
		return true
	}
	for r := range p.rows.InMemory() {
		note(r)
	}
	if p.highestPaged >= from {
		for page := range p.rows.PagesBackward() {
			done := false
			for _, r := range slices.Backward(page) {
				if mark, ok := r.(*pageMark); ok {
					done = mark.before < from
				} else if note(r) {
					p.rows.Adopt(r)
				}
			}
			if done {
				break
			}
		}
	}
	slices.SortFunc(records, func(a, b editable) int {
		return cmp.Or(cmp.Compare(a.row().Order, b.row().Order), cmp.Compare(reflect.TypeOf(a).String(), reflect.TypeOf(b).String()))
	})
	return records
}

// A cut is what one rewind withdraws.
type cut struct {
	from    int64
	turnID  string          // the prompt's
	steered *nodeRow        // the prompt's turn, if it had begun before the prompt and so stays
	turns   map[string]bool // the ids of the turns that go
	records []editable      // by Order
	kept    []editable      // the others that were read
}

func (c *cut) firstPrompt() *Part {
	for _, r := range c.records {
		if part, ok := r.(*partRow); ok && part.isPrompt() {
			return &part.Part
		}
	}
	return nil
}

// findCut works out what goes with the prompt or turn that has an Order. That is every later row, except those of the
// turns that came before it: a queued prompt stands among the rows of the turn that it waited for.
func (p *Projector) findCut(order int64, turnID string) *cut {
	c := &cut{from: order, turnID: turnID, turns: map[string]bool{}}
	start := order
	if turn := p.findNode(NodeTurn, turnID); turn != nil && turn.Order <= order {
		c.steered, start = turn, turn.Order
	}
	records := p.recordsSince(start - 1)
	c.widen(records)
	kept := map[int64]bool{p.cur.entry.Order: true}
	for _, r := range records {
		id := turnOfRecord(r)
		if turn := p.findNode(NodeTurn, id); turn != nil && turn.Order < c.from && id != turnID {
			kept[r.row().Order] = true
		}
	}
	for _, r := range records {
		stays := r.row().Order < c.from || kept[r.row().Order]
		switch r := r.(type) {
		case *threadRow:
			stays = true
		case *artifactRow:
			stays = r.Order < c.from || kept[r.Order+1] // its card comes next
		case *diagnosticRow:
			stays = stays || r.Status == Degraded && r.TurnID == "" // it is about the log, which stays as it is
		case *nodeRow:
			if !stays && r.NodeType == NodeTurn {
				c.turns[r.NodeID] = true
			}
		}
		if stays {
			c.kept = append(c.kept, r)
		} else {
			c.records = append(c.records, r)
		}
	}
	return c
}

// widen moves the start of a cut from its prompt back to the prompt's turn, if that had shown nothing before, and to the
// timeline entry of the event that made either.
func (c *cut) widen(records []editable) {
	if turn := c.steered; turn != nil && !slices.ContainsFunc(records, func(r editable) bool {
		switch r.(type) {
		case *partRow, *toolRow:
			return r.row().Order > turn.Order && r.row().Order < c.from && turnOfRecord(r) == c.turnID
		}
		return false
	}) {
		c.from, c.steered = turn.Order, nil
	}
	var entry *entryRow
	for _, r := range records {
		if e, ok := r.(*entryRow); ok && e.Order == c.from-1 {
			entry = e
		} else if j, ok := r.(job); ok && j.work().Order == c.from && entry != nil && entry.SourceEventID == j.work().SourceEventID {
			c.from--
			return
		}
	}
}

func turnOfRecord(r editable) string {
	switch r := r.(type) {
	case job:
		return r.work().TurnID
	case *entryRow:
		return r.TurnID
	case *diagnosticRow:
		return r.TurnID
	}
	return ""
}

// withdraw replaces the records of a cut, whose work has ended, and returns how many events their entries counted.
func (p *Projector) withdraw(c *cut) (events int64) {
	gone := map[int64]bool{}
	for _, r := range c.records {
		var d document
		r.(record).export(&d, 0)
		for _, entry := range d.Rows.Timeline {
			events += entry.EventCount
		}
		w := &withdrawnRow{Row: Row{Order: r.row().Order, Rev: p.nextRev()}, rows: d.Rows}
		p.withdrawSources(&w.rows)
		w.rows.retract(w.Rev)
		if part, ok := r.(*partRow); ok && part.isPrompt() {
			p.unindexPrompt(&part.Part)
		}
		p.rows.Delete(r)
		p.rows.Put(w)
		gone[w.Order] = true
	}
	p.recent, p.rest.json = recent{}, nil
	if gone[p.core.OpeningOrder] {
		p.core.Opening, p.core.OpeningOrder = "", 0
	}
	for _, r := range c.records {
		if action, ok := r.(*actionRow); ok {
			p.syncToolStatus(p.findTool(action.ToolCallID))
		}
	}
	for _, r := range c.kept {
		p.orphan(r, gone)
	}
	return events
}

// orphan clears the parent of a node that stays, if that parent is gone.
func (p *Projector) orphan(r editable, gone map[int64]bool) {
	switch r := r.(type) {
	case *nodeRow:
		if gone[r.ParentOrder] {
			p.edit(r, func() { r.setParent(link{}) })
		}
	case *toolRow:
		if gone[r.parentOrder] {
			p.edit(r, func() { r.link = link{nodeRev: r.Rev} })
		}
	case *actionRow:
		if gone[r.parentOrder] {
			p.edit(r, func() { r.link = link{nodeRev: r.Rev} })
		}
	}
}

// retract marks all rows as withdrawn by the event numbered rev, and drops their bulk.
func (r *Rows) retract(rev int64) {
	for _, l := range r.lists() {
		l.retract(rev)
	}
	for i := range r.Messages {
		part := &r.Messages[i]
		part.State, part.Row.State, part.Cause = Retracted, "", CauseRewind
		part.Text, part.TextFrom, part.HalfRune, part.Attachments = "", 0, 0, nil
		part.Data, part.DataPreview = nil, ""
	}
	for i := range r.Tools {
		tool := &r.Tools[i]
		tool.Input, tool.InputPreview, tool.Output, tool.OutputPreview, tool.Attachments = nil, "", nil, "", nil
	}
	for i := range r.Actions {
		r.Actions[i].Request, r.Actions[i].Answer = nil, nil
	}
}
