package projection

import (
	"fmt"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
	"github.com/agentfold/agentfold/internal/fold/sequencer"
)

// The sizes of a head. A budget is the room for one class of record, by their estimated sizes; the rest goes to pages.
const (
	wholeBytes   = 16 << 10 // a state up to this size is not paged at all
	headLimit    = 52 << 10 // of State and Fold together; the rest of 64 KiB is for the lists of pages
	actionBudget = 8 << 10  // pending actions, which a state shows three times
	liveBudget   = 4 << 10  // other open rows, threads, small facts, and what the fold needs for the next event
	recentBudget = 1 << 10  // the newest of the rest
	smallFact    = 256
)

// ErrCorrupt says that what was saved cannot be restored.
var ErrCorrupt = rowstore.ErrCorrupt

// Archive gives a restored projector what earlier saves moved out of memory.
type Archive interface {
	// Page returns the Data of a saved page. They are numbered from 1.
	Page(number int64) ([]byte, error)
	// Index returns the index blocks from before the restore that may hold a hash and that it has not returned yet, by
	// their numbers, which start at 1. It may return all at once. more is false once none is left.
	Index(hash uint64) (blocks map[int64][]byte, more bool, err error)
}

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
// last save, and it may read the newest pages back: check Err afterwards. State and Fold are written into buffer, which
// may be nil, if they fit it.
func (p *Projector) Save(buffer []byte) Saved {
	p.seq.BeginSave()
	saved := Saved{State: buffer}
	if (p.paged || !p.saveWhole(&saved)) && !p.saveHead(&saved, p.budgets(false)) {
		p.saveHead(&saved, nil) // escapes can make text six times its estimate
	}
	return p.withPages(saved)
}

// Spill is Save for a caller that only wants to free memory. It may leave out State and Fold, which are a large part of
// the cost.
func (p *Projector) Spill() Saved {
	if !p.paged { // only encoding tells whether the state stays whole
		return p.Save(nil)
	}
	p.seq.BeginSave()
	p.rows.Spill(p.budgets(false), p.encodePage)
	p.newCopies()
	return p.withPages(Saved{})
}

// withPages ends a save, and adds what it has moved out of memory.
func (p *Projector) withPages(saved Saved) Saved {
	var pages []rowstore.Page
	pages, saved.Index = p.rows.EndSave()
	for _, page := range pages {
		saved.Pages = append(saved.Pages, SavedPage(page))
	}
	p.finishSave()
	return saved
}

func (p *Projector) finishSave() {
	p.recent, p.savedCount = recent{}, p.seq.Count
	p.releaseInput()
	p.measure()
}

// measure looks at every row in memory, so that Bytes does not have to.
func (p *Projector) measure() { p.savedBytes = p.hotBytes() + p.screen.bytes() }

// Shed frees memory as Save does, but encodes nothing, for a projector whose only use is its outcomes. It keeps open work
// and about keep bytes of the newest rows. An event that needs one of the others asks the archive for a page that it lacks.
func (p *Projector) Shed(keep int) {
	p.seq.BeginSave()
	// Sources have no revision, so in a shared budget they would go first, even that of an input which is still streaming.
	places, data := keep/16, keep
	p.rows.Spill(func(r rowstore.Record) *int {
		switch r := r.(type) {
		case *threadRow, *factRow, *totalRow: // any turn may need these
			return nil
		case *sourceRow:
			if r.Whole != nil {
				return &data
			}
			return &places
		}
		if p.seq.InUse(r) || p.rows.Tracked(r) {
			return nil
		}
		return &keep
	}, func(records []rowstore.Record) []byte {
		p.notePaged(records)
		return nil
	})
	p.rows.EndSave()
	p.finishSave()
}

// saveWhole saves a head with the whole state, if that is small.
func (p *Projector) saveWhole(saved *Saved) bool {
	estimate, repeated := 0, 0
	for _, r := range p.rows.Hot() {
		if _, ok := r.(shownRecord); ok {
			estimate += r.Size()
			if _, ok := r.(*partRow); !ok && p.rows.Tracked(r) {
				repeated += 2 * r.Size() // shown again in the read model, but only while it is open
			}
		}
	}
	if estimate > 3*wholeBytes {
		return false
	}
	return p.saveHead(saved, p.budgets(true)) && len(saved.State)-repeated <= wholeBytes
}

// budgets returns the function that says which of a head's budgets a record draws on. In a whole head, the rows that
// readers see draw on none.
func (p *Projector) budgets(whole bool) func(rowstore.Record) *int {
	actions, live, recent, none := actionBudget, liveBudget, recentBudget, -1
	return func(r rowstore.Record) *int {
		if _, ok := r.(shownRecord); ok && whole {
			return nil
		}
		if _, ok := r.(*withdrawnRow); ok {
			return &none
		}
		action, _ := r.(*actionRow)
		fact, _ := r.(*factRow)
		_, total := r.(*totalRow)
		switch thread, _ := r.(*threadRow); {
		case thread != nil && thread.ThreadID == MainThread: // nearly every event needs it
			return nil
		case action != nil && action.Status == Pending:
			return &actions
		case thread != nil, total, fact != nil && len(fact.value) <= smallFact, p.seq.InUse(r), p.rows.Tracked(r):
			return &live
		}
		return &recent
	}
}

// saveHead pages the records that are over budget, or all of them for nil, and encodes the rest with the copies that fit.
// It reports whether the head is within its limit and has room for the latest prompt and reply.
func (p *Projector) saveHead(saved *Saved, budget func(rowstore.Record) *int) bool {
	p.rows.Spill(budget, p.encodePage)
	if !p.paged {
		return p.encodeHead(saved, nil, screenState{}) <= 0
	}
	c := p.newCopies()
	for room := headLimit - p.hotBytes(); ; {
		chosen, screen := c.choose(room)
		excess := p.encodeHead(saved, chosen, screen)
		if excess <= 0 || len(chosen) == 0 {
			return excess <= 0 && !c.cramped
		}
		room -= c.room + excess
	}
}

// encodeHead returns by how many bytes the head is over its limit.
func (p *Projector) encodeHead(saved *Saved, copies map[int64]*copyRow, screen screenState) (excess int) {
	head, records := p.appendState(saved.State[:0], copies)
	stateBytes := len(head)
	head = jsonx.Append(head, &savedFold{&savedCore{p.core, p.seq.State}, &savedPaging{p.rows.Paging, p.paged, p.highestPaged}, screen, records})
	saved.State, saved.Fold, saved.Complete = head[:stateBytes], head[stateBytes:], !p.paged
	return len(head) - headLimit
}

// savedFold is Saved.Fold.
type savedFold struct {
	Core    *savedCore   `json:"core"`
	Paging  *savedPaging `json:"paging"`
	Screen  screenState  `json:"screen,omitzero"`
	Records foldRecords  `json:"records,omitzero"`
}

type savedCore struct {
	core
	sequencer.State
}

type savedPaging struct {
	rowstore.Paging
	Incomplete bool  `json:"incomplete,omitzero"`
	Highest    int64 `json:"highest,omitzero"`
}

// Restore returns the projector that made a save. It reads the archive only when an event needs to.
func Restore(state State, fold []byte, archive Archive, o Options) (*Projector, error) {
	saved := savedFold{Core: new(savedCore), Paging: new(savedPaging)}
	if err := jsonx.Unmarshal(fold, &saved); err != nil || saved.Core == nil || saved.Paging == nil || saved.Core.Count != state.Hydration.EventCount {
		return nil, fmt.Errorf("%w: the head's fold does not fit its state", ErrCorrupt)
	}
	p := newProjector(saved.Core.State, saved.Paging.Paging, archive, o)
	p.core, p.paged, p.savedCount = saved.Core.core, saved.Paging.Incomplete, saved.Core.Count
	if p.highestPaged = saved.Paging.Highest; p.paged && p.highestPaged == 0 { // projector 1 did not note it
		p.highestPaged = p.core.Order
	}
	d := document{state.Patch().Rows, saved.Records}
	p.restoreScreen(saved.Screen, &d.Rows)
	for _, r := range d.records() {
		p.rows.Put(r)
	}
	p.measure()
	return p, nil
}

// Bytes estimates the memory that the projector holds, in constant time. It counts every row, but the texts and values in
// them only as of the last Save, Shed or Restore: add the size of the events since.
func (p *Projector) Bytes() int {
	const fixed = 4 << 10
	records, index := p.rows.Bytes()
	return fixed + records + p.savedBytes + index
}

// UnpagedBytes estimates the size of the rows that are in no page. It looks at each of them.
func (p *Projector) UnpagedBytes() (bytes int) {
	for _, r := range p.rows.Hot() {
		bytes += r.Size()
	}
	return bytes
}

// IndexBytes is the share of Bytes that a restored projector has to read again.
func (p *Projector) IndexBytes() int {
	_, index := p.rows.Bytes()
	return index
}
