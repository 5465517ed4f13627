package projection

import "github.com/agentfold/agentfold/internal/fold/rowstore"

func (p *Projector) patchOf(rows Rows) *Patch {
	runtime, hydration := p.Runtime(), p.Hydration()
	return &Patch{rows, &runtime, &hydration, p.sourceCount()}
}

// Unpaged returns the rows that are in no page and changed after the event numbered since, with the status and counts.
func (p *Projector) Unpaged(since int64) *Patch {
	return p.patchOf(exportAll(p.rows.Hot(), since).Rows)
}

// Feed turns what a projector folds into patches.
type Feed struct {
	projector *Projector
	runtime   Runtime
	hydration Hydration
	sources   int
}

// Delta is the short form of a patch that only appends text to one part. Count events came: they add to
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
	p.rows.Changes(func([]rowstore.Record) {})
	return &Feed{p, p.Runtime(), p.Hydration(), p.sourceCount()}
}

// Next returns what changed since the last call, or nil. If that can be said as a Delta, it returns that too.
func (f *Feed) Next() (*Patch, *Delta) {
	p := f.projector
	before := *f
	f.runtime, f.hydration, f.sources = p.Runtime(), p.Hydration(), p.sourceCount()
	patch, appended := new(Patch), true
	p.rows.Changes(func(changes []rowstore.Record) {
		patch.Rows = exportAll(changes, before.hydration.EventCount).Rows
		for _, r := range changes {
			if part, ok := r.(*partRow); ok {
				if sent := lookUp(patch.Messages, part.Order); sent != nil && part.grewFrom > 0 {
					sent.Text, sent.TextFrom = sent.Text[max(part.grewFrom-1-sent.TextFrom, 0):], max(part.grewFrom-1, sent.TextFrom)
				}
				appended, part.reshaped = appended && part.grewFrom > 0 && !part.reshaped, false
			}
		}
	})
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
