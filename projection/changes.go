package projection

import (
	"cmp"
	"slices"
)

func (p *Projector) patchOf(rows Rows) *Patch {
	runtime, hydration := p.Runtime(), p.Hydration()
	return &Patch{rows, &runtime, &hydration, p.sourceCount()}
}

// Unpaged returns the rows that are in no page and changed after the event numbered since, with the status and counts.
func (p *Projector) Unpaged(since int64) *Patch { return p.patchOf(exportAll(p.hot, since).Rows) }

// Feed turns what a projector folds into patches.
type Feed struct {
	projector *Projector
	runtime   Runtime
	hydration Hydration
	sources   int
}

// Delta is a patch that does nothing but append text to one part, in few words. Count events came: they add to
// Hydration.EventCount and to the timeline entry with the part's Order, both rows get the new count as their Rev, and
// the last of them is the runtime's latest.
type Delta struct {
	Order          int64
	Text           string
	Count          int64
	LatestEventID  string
	LatestSequence int64
}

// Feed starts noting changes from now on. A projector has at most one feed, which a deletion or Reset ends.
func (p *Projector) Feed() *Feed {
	p.watched = true
	return &Feed{p, p.Runtime(), p.Hydration(), p.sourceCount()}
}

// Next returns what changed since the last call, or nil. If that can be said as a Delta, it returns that too.
func (f *Feed) Next() (*Patch, *Delta) {
	p := f.projector
	before := *f
	f.runtime, f.hydration, f.sources = p.Runtime(), p.Hydration(), p.sourceCount()
	d := exportAll(p.changes, before.hydration.EventCount)
	patch := &Patch{Rows: d.Rows}
	appended := true
	for _, r := range p.changes {
		r.book().changed = false
		if part, ok := r.(*partRow); ok {
			appended = appended && part.grewFrom > 0
			if sent := lookUp(patch.Messages, part.Order); sent != nil && part.grewFrom > 0 {
				sent.Text, sent.TextFrom = sent.Text[max(part.grewFrom-1-sent.TextFrom, 0):], max(part.grewFrom-1, sent.TextFrom)
			}
			appended = appended && !part.reshaped
			part.reshaped = false
		}
	}
	clear(p.changes)
	p.changes = p.changes[:0]
	rows := patch.count()
	if rows == 0 && *f == before {
		return nil, nil
	}
	if runtime := f.runtime; runtime != before.runtime {
		patch.Runtime = &runtime
	}
	if hydration := f.hydration; hydration != before.hydration {
		patch.Hydration = &hydration
	}
	if f.sources != before.sources {
		patch.SourceCount = f.sources
	}
	count := f.hydration.EventCount - before.hydration.EventCount
	before.hydration.EventCount = f.hydration.EventCount
	before.runtime.LatestEventID, before.runtime.LatestSequence = f.runtime.LatestEventID, f.runtime.LatestSequence
	if !appended || *f != before || rows != 2 || len(patch.Messages) != 1 || len(patch.Timeline) != 1 ||
		patch.Messages[0].Order != patch.Timeline[0].Order {
		return patch, nil
	}
	return patch, &Delta{patch.Messages[0].Order, patch.Messages[0].Text, count, f.runtime.LatestEventID, f.runtime.LatestSequence}
}

func (r *Rows) count() int {
	return len(r.Messages) + len(r.Timeline) + len(r.Graph) + len(r.Tools) + len(r.Actions) + len(r.Artifacts) +
		len(r.Evidence) + len(r.Diagnostics) + len(r.LaneEvents) + len(r.Threads) + len(r.Tasks) + len(r.Session)
}

// The lookups below work on the whole session, pages included. They fail as Apply does.

// Action returns the latest request with an id, or nil.
func (p *Projector) Action(id string) (*Action, error) {
	if r := p.findAction(id); r != nil {
		action := r.Action
		return &action, p.err
	}
	return nil, p.err
}

// Turn returns the node of the latest turn with an id, or nil.
func (p *Projector) Turn(id string) (*Node, error) {
	if r := p.findNode(NodeTurn, p.turnAlias(id)); r != nil {
		node := r.Node
		return &node, p.err
	}
	return nil, p.err
}

// PendingActions returns the oldest pending actions, at most limit of them.
func (p *Projector) PendingActions(limit int) ([]Action, error) {
	p.loadTracked()
	records := p.members(group{kind: pending})
	slices.SortFunc(records, func(a, b record) int { return cmp.Compare(a.identity(), b.identity()) })
	return orEmpty(exportAll(records[:min(limit, len(records))], 0).Rows.Actions), p.err
}

// Sequenced returns the runtime of the last event that had a sequence.
func (p *Projector) Sequenced() (runtimeID string) { return p.core.Sequenced }

// Through returns the sequence up to which a runtime's events of the current epoch have been dealt with.
func (p *Projector) Through(runtimeID string) (int64, error) {
	if s := find[*streamRow](&p.table, streamKey, epochName(p.core.EpochLabel), runtimeID); s != nil {
		return s.Through, p.err
	}
	return 0, p.err
}
