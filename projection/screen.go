package projection

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

// A head that is not complete still has what a chat needs for its first screen. For that it repeats rows that are in
// pages, which the join rule allows. This file remembers those rows as they are paged; copies.go picks a head's share.

const (
	screenBytes   = headLimit // of the newest messages and their tools
	screenText    = 32 << 10  // of the end of one text
	openToolBytes = 16 << 10  // of the older tools that are still open
)

// copyRow is a message, a tool with its part, or an action, as its newest page has it. What it shows never changes. A
// session holds dozens, which is most of its memory and of the garbage collector's work, so most keep only their JSON.
type copyRow struct {
	shown
	Row
	part      *Part // read it through message; toolPart for a tool, whose real part follows from it and from Rev
	tool      *Tool // endedTool once a tool that has ended is encoded
	action    *Action
	entry     *Entry // set if the copy stands in for a hot part, to give it more of its text
	pin       int    // the pinKind of its part
	textBytes int
	size      int
	cost      int // the bytes that it adds to a head, once known
}

var toolPart, endedTool = &Part{Type: PartTool}, &Tool{Status: Completed}

func (r *copyRow) Size() int       { return r.size }
func (r *copyRow) Revision() int64 { return r.Rev }

func (r *copyRow) export(d *document, since int64) {
	if r.tool != nil {
		d.Rows.Messages, d.Rows.Tools = append(d.Rows.Messages, r.tool.part(r.Rev)), append(d.Rows.Tools, *r.tool)
	} else if r.part != nil {
		d.Rows.Messages = append(d.Rows.Messages, *r.part)
	}
	if r.action != nil {
		d.Rows.Actions = append(d.Rows.Actions, *r.action)
	}
	if r.entry != nil {
		add(&d.Rows.Timeline, r.entry, r.entry.Rev, since)
	}
}

// message returns the copy's part, which it decodes if it has kept only the JSON.
func (r *copyRow) message() *Part {
	if r.part == nil {
		r.part = new(Part)
		_ = jsonx.Unmarshal(r.json.json[:r.json.ends[0]], r.part) // it was encoded from a Part
	}
	return r.part
}

// shrink encodes a copy, and lets go of its rows. A long text is left alone, since a head may have room for only its end.
func (r *copyRow) shrink(pinned bool) {
	if r.textBytes > shortText {
		return
	}
	if r.cost == 0 {
		r.measure()
	}
	if r.tool == nil && !pinned { // every save looks at a pinned one
		r.part = nil
	}
}

func (r *copyRow) isOpenTool() bool { return r.tool != nil && r.tool.Status.Open() }

func copyOf(part Part, tool *Tool) *copyRow {
	r := &copyRow{Row: part.Row, part: toolPart, tool: tool, pin: part.pinKind(), size: copySize(&part, tool)}
	if tool == nil {
		r.part, r.textBytes = new(part), len(part.Text)
	}
	return r
}

// copySize is no more than the bytes that a message or a tool adds to a head.
func copySize(part *Part, tool *Tool) int {
	size := 70 + len(part.Text) + len(part.Attachments) + part.customSize() + part.workSize()
	if tool != nil {
		size += 40 + tool.workSize() + len(tool.Input) + len(tool.InputPreview) + len(tool.Output) + len(tool.OutputPreview) + len(tool.Attachments)
	}
	return size
}

// The two messages that every head has: the latest prompt and the latest reply.
const (
	pinPrompt = iota
	pinReply
	notPinned
)

func (p *Part) pinKind() int {
	switch {
	case p.Type != PartText || p.SubagentID != "" || p.State == Retracted:
	case p.Role == roleUser:
		return pinPrompt
	case p.Role == roleAssistant && p.TextFrom+len(p.Text) > 0:
		return pinReply
	}
	return notPinned
}

// withEarlier returns the part with as much of its earlier text as an older version has.
func (p Part) withEarlier(older *Part) Part {
	if kept := p.TextFrom - older.TextFrom; kept > 0 && kept <= len(older.Text) {
		p.Text, p.TextFrom = older.Text[:kept]+p.Text, older.TextFrom
	}
	return p
}

// tail returns the part with only the last n bytes of its text, or up to a character more.
func (p Part) tail(n int) Part {
	cut := len(p.Text) - n
	for cut > 0 && cut < len(p.Text) && !utf8.RuneStart(p.Text[cut]) {
		cut--
	}
	if cut > 0 {
		p.Text, p.TextFrom = p.Text[cut:], p.TextFrom+cut
	}
	return p
}

// screen holds the paged messages that a head may repeat. Its size is bounded.
type screen struct {
	screenState
	copies  []*copyRow // by Order
	actions []*copyRow // those of the last head
	inRest  []*copyRow // those of the last head that show outside the long lists
	changed bool       // since the last trim
}

// screenState is the part of a screen that is saved.
type screenState struct {
	// From is the Order from which the screen has every paged message.
	From int64 `json:"from,omitzero"`
	// Short says that older messages would fit, and are worth reading back for a head that is to be full.
	Short bool `json:"short,omitzero"`
	// Latest has the Orders of the two pinned messages at the last save, and First those of the oldest of their kinds
	// that were ever paged, beyond which there is no need to search.
	Latest [notPinned]int64 `json:"latest,omitzero"`
	First  [notPinned]int64 `json:"first,omitzero"`
	// Copies has the Orders of the head's rows that are copies.
	Copies []int64 `json:"copies,omitempty"`
}

func (s *screen) search(order int64) (int, bool) {
	return slices.BinarySearchFunc(s.copies, order, func(r *copyRow, order int64) int { return cmp.Compare(r.Order, order) })
}

// note takes in the records of a page. It must be given pages oldest first.
func (s *screen) note(records []rowstore.Record) {
	for _, record := range records {
		switch r := record.(type) {
		case *withdrawnRow:
			s.remove(r.Order)
		case *toolRow:
			s.set(r.part(r.nodeRev), new(r.Tool))
		case *partRow:
			part := r.Part
			if at, found := s.search(r.Order); found && part.TextFrom > 0 {
				part = part.withEarlier(s.copies[at].message())
			}
			part = part.tail(screenText)
			part.Text = strings.Clone(part.Text) // or it would keep a longer text in memory
			s.set(part, nil)
		}
	}
}

func (s *screen) set(part Part, tool *Tool) {
	if part.State == Retracted {
		s.remove(part.Order)
		return
	}
	r := copyOf(part, tool)
	if r.pin != notPinned && (s.First[r.pin] == 0 || r.Order < s.First[r.pin]) {
		s.First[r.pin] = r.Order
	}
	s.changed = true
	if at, found := s.search(r.Order); found {
		s.copies[at] = r
	} else {
		s.copies = slices.Insert(s.copies, at, r)
	}
}

func (s *screen) remove(order int64) {
	if at, found := s.search(order); found {
		s.copies, s.Short = slices.Delete(s.copies, at, at+1), true
	}
}

// trim lets go of the copies that no head would have room for.
func (s *screen) trim() {
	if !s.changed {
		return
	}
	s.changed = false
	room, toolRoom := screenBytes, openToolBytes
	var kept []*copyRow
	for _, r := range slices.Backward(s.copies) {
		if r.Order >= s.From && room <= 0 {
			s.From, s.Short = r.Order+1, false
		}
		switch {
		case r.Order >= s.From:
			r.shrink(slices.Contains(s.Latest[:], r.Order))
			room -= max(r.size, r.cost)
		case r.isOpenTool() && r.size <= toolRoom:
			toolRoom -= r.size
		case !slices.Contains(s.Latest[:], r.Order):
			continue
		}
		kept = append(kept, r)
	}
	slices.Reverse(kept)
	s.copies = kept
}

func (s *screen) bytes() (n int) {
	for _, r := range s.copies {
		const copyBytes, rowBytes = 280, 600
		if n += copyBytes + r.cost; r.tool != endedTool && r.part != nil {
			n += rowBytes + r.size
		}
	}
	return n
}

// restoreScreen moves the rows of a head that are copies to the screen.
func (p *Projector) restoreScreen(state screenState, rows *Rows) {
	s := &p.screen
	s.screenState = state
	isCopy := func(row Row) bool { return slices.Contains(state.Copies, row.Order) }
	for _, part := range rows.Messages {
		if isCopy(part.Row) {
			var tool *Tool
			if found := lookUp(rows.Tools, part.Order); found != nil {
				tool = new(*found)
			}
			s.copies = append(s.copies, copyOf(part, tool))
		}
	}
	rows.Messages = without(rows.Messages, func(r *Part) bool { return isCopy(r.Row) })
	rows.Tools = without(rows.Tools, func(r *Tool) bool { return isCopy(r.Row) })
	rows.Actions = without(rows.Actions, func(r *Action) bool { return isCopy(r.Row) })
	s.Copies = nil
}
