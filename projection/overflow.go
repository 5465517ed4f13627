package projection

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// The sizes that decide what leaves a head for a page. A record's size is its estimated weight.
const (
	actionBudget = 8 << 10 // pending actions, which a state shows three times
	liveBudget   = 4 << 10 // other open rows, and what the fold needs for the next event
	recentBudget = 1 << 10 // the newest of the rest
	smallestPage = 4 << 10 // less than this stays in the head
	largestPage  = 64 << 10
	longText     = 2 << 10 // a part with more text than this sends all but textTail ahead to a page
	textTail     = 256
	recentEvents = 1000 // the fold's own records count as live for this many events
)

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
