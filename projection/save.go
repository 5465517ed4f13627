package projection

import (
	"fmt"
	"slices"

	"github.com/agentfold/agentfold/internal/base/jsonx"
)

const (
	wholeBytes     = 16 << 10 // a state up to this size is not paged at all
	headLimit      = 52 << 10 // of State and Fold together; the rest of 64 KiB is for the lists of pages
	indexBlockSize = 1 << 10  // additions to the index leave the head at this size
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
