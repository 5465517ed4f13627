package projection

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agentfold/agentfold/internal/jsonx"
)

// The sizes that decide what a head holds. All but the first two are compared with estimates.
const (
	wholeBytes     = 16 << 10 // a state up to this size is not paged at all
	headLimit      = 52 << 10 // of State and Fold together; the rest of 64 KiB is for the lists of pages
	actionBudget   = 8 << 10  // pending actions, which a state shows three times
	liveBudget     = 4 << 10  // other open rows, and what the fold needs for the next event
	recentBudget   = 1 << 10  // the newest of the rest
	smallestPage   = 4 << 10  // less than this stays in the head
	largestPage    = 64 << 10
	longText       = 2 << 10 // a streaming part with more text than this sends all but textTail ahead to a page
	textTail       = 256
	indexBlockSize = 1 << 10
	recentEvents   = 1000 // the fold's own records count as live for this many events
)

// Saved is a projector as a small head, and what left the head with this save.
type Saved struct {
	// State is the JSON of the state, or if Complete is false of its newest rows. Fold is the rest of the head.
	State, Fold []byte
	Complete    bool
	Pages       []SavedPage
	Index       []byte // a new index block, or nil
}

// SavedPage is the JSON object {"rows": Rows, "fold": …}.
type SavedPage struct {
	Number int64
	Rev    int64 // the highest of its rows'
	Data   []byte
}

// Save returns a head of a bounded size, and lets go of the rows that do not fit it. The projector's Archive must
// serve the new pages and index block before the next event is applied. The cost is that of what changed since the
// last save. State and Fold are written into buffer, which may be nil, if they fit it.
func (p *Projector) Save(buffer []byte) Saved {
	p.core.Deadline = p.Deadline()
	p.hot = slices.DeleteFunc(p.hot, func(r record) bool { return r.book().dropped })
	saved := Saved{State: buffer}
	if p.Incomplete || !p.saveWhole(&saved) {
		p.pageOut(&saved, p.overflow(false))
		p.saveHead(&saved)
	}
	if len(saved.State)+len(saved.Fold) > headLimit { // escapes can make text six times its estimate
		everything := p.hot
		p.hot = nil
		p.pageOut(&saved, everything)
		p.saveHead(&saved)
	}
	for _, r := range p.fetched {
		if !r.book().hot && !tracked(r) {
			p.setKey(r, "")
		}
	}
	p.fetched, p.pages, p.recent = nil, nil, recent{}
	p.releaseInput()
	return saved
}

// saveWhole saves a head with the whole state, if that is small.
func (p *Projector) saveWhole(saved *Saved) bool {
	estimate, repeated := 0, 0
	for _, r := range p.hot {
		if public(r) {
			estimate += r.weight()
			if _, ok := r.(*partRow); !ok && tracked(r) {
				repeated += 2 * r.weight() // shown again in the read model, but only while it is open
			}
		}
	}
	if estimate > 3*wholeBytes {
		return false
	}
	p.pageOut(saved, p.overflow(true))
	p.saveHead(saved)
	return len(saved.State)-repeated <= wholeBytes
}

func (p *Projector) saveHead(saved *Saved) {
	if p.Unsaved.size() >= indexBlockSize {
		if saved.Index != nil { // this save has made one already
			var earlier indexBlock
			_ = jsonx.Unmarshal(saved.Index, &earlier)
			p.Unsaved = indexBlock{
				append(earlier.IDs, p.Unsaved.IDs...), append(earlier.Keys, p.Unsaved.Keys...), append(earlier.Tracked, p.Unsaved.Tracked...),
			}
			p.Blocks--
		}
		saved.Index, p.Unsaved = jsonx.Must(&p.Unsaved), indexBlock{}
		p.Blocks++
	}
	head, records := p.appendState(saved.State[:0])
	stateBytes := len(head)
	head = jsonx.Append(head, &savedFold{&p.core, &p.paging, records})
	saved.State, saved.Fold, saved.Complete, p.headBytes = head[:stateBytes], head[stateBytes:], !p.Incomplete, stateBytes
}

type savedFold struct {
	Core    *core   `json:"core"`
	Paging  *paging `json:"paging"`
	Records private `json:"records,omitzero"`
}

// Restore returns the projector that made a save. It reads the archive only when an event needs to.
func Restore(state State, fold []byte, archive Archive, o Options) (*Projector, error) {
	saved := savedFold{Core: new(core), Paging: new(paging)}
	if err := jsonx.Unmarshal(fold, &saved); err != nil || saved.Core == nil || saved.Paging == nil || saved.Core.Count != state.Hydration.EventCount {
		return nil, fmt.Errorf("%w: the head's fold does not fit its state", ErrCorrupt)
	}
	p := &Projector{options: o, core: *saved.Core, table: newTable(archive)}
	p.paging, p.trackedLoaded = *saved.Paging, saved.Paging.PagedOpen == 0
	d := document{state.Patch().Rows, saved.Records}
	for _, r := range d.records() {
		p.file(r)
	}
	return p, nil
}

// NewArchived is New for a projector that will be saved.
func NewArchived(archive Archive, o Options) *Projector {
	p := New(o)
	p.archive = archive
	return p
}

func exportAll(records []record, since int64) *document {
	d := new(document)
	if len(records) > 4 { // rows are large, so growing their lists step by step would cost as much as encoding them
		var parts, tools, nodes, entries int
		for _, r := range records {
			switch r.(type) {
			case *partRow:
				parts++
			case *toolRow:
				tools++
			case *nodeRow:
				nodes++
			case *entryRow:
				entries++
			}
		}
		d.Rows = Rows{
			Messages: make([]Part, 0, parts+tools), Timeline: make([]Entry, 0, entries+parts),
			Graph: make([]Node, 0, nodes+tools), Tools: make([]Tool, 0, tools),
		}
	}
	for _, r := range records {
		if !r.book().dropped {
			r.export(d, since)
		}
	}
	d.Rows.sort()
	return d
}

func public(r record) bool {
	switch r.(type) {
	case *streamRow, *heldRow, *counterRow, *aliasRow, *sourceRow:
		return false
	}
	return true
}

// budgetOf says which budget a record draws on.
func (p *Projector) budgetOf(r record) int {
	switch r := r.(type) {
	case *actionRow:
		if r.Status == Pending {
			return 0
		}
	case *threadRow:
		return 1
	case *factRow:
		if len(r.value) <= textTail {
			return 1
		}
	case *streamRow, *counterRow:
		if r.rev() > p.core.Count-recentEvents {
			return 1
		}
	}
	if tracked(r) {
		return 1
	}
	return 2
}

// overflow takes from the hot records those that the head has no room for, oldest first.
func (p *Projector) overflow(onlyPrivate bool) (out []record) {
	slices.SortStableFunc(p.hot, func(a, b record) int { return cmp.Compare(a.rev(), b.rev()) })
	budgets := [...]int{actionBudget, liveBudget, recentBudget}
	leaves := make([]bool, len(p.hot))
	var long []*partRow
	leaving := 0
	for i, r := range slices.Backward(p.hot) {
		if onlyPrivate && public(r) {
			continue
		}
		weight, budget := r.weight(), &budgets[p.budgetOf(r)]
		if part, ok := r.(*partRow); ok && len(part.Text) > longText && weight-len(part.Text)+textTail <= *budget {
			long = append(long, part)
			leaving += len(part.Text) - textTail
			weight -= len(part.Text) - textTail
		}
		if leaves[i] = weight > *budget; leaves[i] {
			leaving += weight
		} else {
			*budget -= weight
		}
	}
	if leaving < smallestPage {
		return nil
	}
	kept := p.hot[:0]
	for i, r := range p.hot {
		if leaves[i] {
			out = append(out, r)
		} else {
			kept = append(kept, r)
		}
	}
	clear(p.hot[len(kept):])
	p.hot = kept
	for _, part := range long {
		out = append(out, part.cut(len(part.Text)-textTail))
	}
	return out
}

// pageOut writes records to new pages.
func (p *Projector) pageOut(saved *Saved, records []record) {
	var page []record
	size := 0
	flush := func() {
		p.Pages++
		rev := int64(0)
		for _, r := range page {
			rev = max(rev, r.rev())
			p.Incomplete = p.Incomplete || public(r)
		}
		saved.Pages = append(saved.Pages, SavedPage{p.Pages, rev, jsonx.Must(exportAll(page, 0))})
		for _, r := range page {
			p.paged(r, p.Pages)
			if part, ok := r.(*partRow); ok && tracked(r) && len(part.Text) > longText {
				part.cut(len(part.Text)) // a later version need not repeat what this page holds
			}
		}
		page, size = page[:0], 0
	}
	for _, r := range records {
		if size > 0 && size+r.weight() > largestPage {
			flush()
		}
		for part, _ := r.(*partRow); part != nil && len(part.Text) > largestPage; {
			page = append(page, part.cut(largestPage))
			flush()
		}
		page, size = append(page, r), size+r.weight()
	}
	if len(page) > 0 {
		flush()
	}
}

// cut moves about n bytes from the start of the part's text into an earlier version of it, which nothing finds.
func (r *partRow) cut(n int) *partRow {
	for n < len(r.Text) && !utf8.RuneStart(r.Text[n]) {
		n--
	}
	earlier := &partRow{Part: r.Part}
	earlier.Text, earlier.Superseded = r.Text[:n], true
	r.Text, r.TextFrom, r.buffer, r.encoded = r.Text[n:], r.TextFrom+n, nil, false
	if len(r.Text) <= longText {
		r.Text = strings.Clone(r.Text) // or it would keep all that was cut alive
	}
	return earlier
}

// Bytes estimates the memory that the projector holds, right after a save.
func (p *Projector) Bytes() int {
	const fixed, perRecord = 4 << 10, 1 << 10
	return fixed + (len(p.hot)+p.PagedOpen+len(p.fetched))*perRecord + p.headBytes + p.IndexBytes()
}

// IndexBytes is the share of Bytes that a restored projector has to read again.
func (p *Projector) IndexBytes() int {
	const perKey = 36
	return len(p.seen.slots)*hashBytes + len(p.pageOfKey)*perKey
}
