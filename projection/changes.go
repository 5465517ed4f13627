package projection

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
	p.rows.ResetChanges()
	return new(p.feedNow())
}

func (p *Projector) feedNow() Feed { return Feed{p, p.Runtime(), p.Hydration(), p.sourceCount()} }

// Next returns what changed since the last Next or Skip, or nil.
func (f *Feed) Next() *Patch {
	before, changes := *f, f.projector.rows.Changes()
	patch := &Patch{Rows: exportAll(changes, before.hydration.EventCount).Rows}
	for _, r := range changes {
		if part, ok := r.(*partRow); ok {
			if sent := lookUp(patch.Messages, part.Order); sent != nil {
				sent.Text, sent.TextFrom = part.added()
			}
		}
	}
	if f.Skip(); patch.count() == 0 && *f == before {
		return nil
	}
	if f.runtime != before.runtime {
		patch.Runtime = new(f.runtime)
	}
	if f.hydration != before.hydration {
		patch.Hydration = new(f.hydration)
	}
	if f.sources != before.sources {
		patch.SourceCount = f.sources
	}
	return patch
}

// Skip moves on as Next does, but makes no patch. It is for a caller to whom the Delta was enough.
func (f *Feed) Skip() {
	p := f.projector
	for _, r := range p.rows.Changes() {
		if part, ok := r.(*partRow); ok {
			part.reshaped = false
		}
	}
	p.rows.ResetChanges()
	*f = p.feedNow()
}

// Delta returns the short form of what Next would return, if that has one.
func (f *Feed) Delta() (_ Delta, ok bool) {
	since := f.hydration.EventCount
	var grown *partRow
	for _, r := range f.projector.rows.Changes() {
		switch r := r.(type) {
		case *partRow:
			if grown != nil || r.grewFrom == 0 || r.reshaped || r.Rev <= since || r.deltas.Rev <= since || r.deltas.Order != r.Order {
				return Delta{}, false
			}
			grown = r
		case shownRecord, *withdrawnRow:
			if r.Revision() > since {
				return Delta{}, false
			}
		}
	}
	now, expected := f.projector.feedNow(), *f
	expected.hydration.EventCount = now.hydration.EventCount
	expected.runtime.LatestEventID, expected.runtime.LatestSequence = now.runtime.LatestEventID, now.runtime.LatestSequence
	if grown == nil || now != expected {
		return Delta{}, false
	}
	text, _ := grown.added()
	return Delta{grown.Order, text, now.hydration.EventCount - since, now.runtime.LatestEventID, now.runtime.LatestSequence}, true
}

// added returns the text that a feed has not sent yet, and where in the part's whole text it starts.
func (r *partRow) added() (text string, from int) {
	from = max(r.grewFrom-1, r.TextFrom)
	return r.Text[from-r.TextFrom:], from
}

func (r *Rows) count() int {
	return len(r.Messages) + len(r.Timeline) + len(r.Graph) + len(r.Tools) + len(r.Actions) + len(r.Artifacts) +
		len(r.Evidence) + len(r.Diagnostics) + len(r.LaneEvents) + len(r.Threads) + len(r.Tasks) + len(r.Session)
}
