package replay

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/projection"
)

const (
	maxPaused = 8
	pausedFor = 10 * time.Second
	// maxAheadBytes bounds the bytes of the events that a paused fold holds.
	maxAheadBytes = 2 << 20
	// maxGrowth bounds what a fold adds to its memory before a new one takes over.
	maxGrowth = 512 << 10
)

// replayFold is the fold behind a replay's pages. Starting one means finding an earlier head and folding on from it, so
// it is kept for a while in case the next page is asked for.
type replayFold struct {
	past   *sessions.Fold
	page   *replay // the one being filled
	bytes  int     // of past, when it started
	cursor string  // from which it can go on

	// A page may end in the middle of a message, but the fold takes the whole message. These are its other events.
	ahead      []projection.Outcome
	aheadBytes int
}

func (f *replayFold) observe(o *projection.Outcome) {
	if f.page.observe(o); !f.page.full || f.aheadBytes > maxAheadBytes {
		return
	}
	kept := projection.Outcome{
		Event: new(o.Event.Clone()), Position: o.Position, LoggedAt: o.LoggedAt, Verdict: o.Verdict,
		EventID: o.EventID, Number: o.Number, Epoch: o.Epoch, Withdrawn: o.Withdrawn,
	}
	if o.Action != nil {
		kept.Action = new(*o.Action)
	}
	const envelopeBytes = 768
	f.ahead, f.aheadBytes = append(f.ahead, kept), f.aheadBytes+envelopeBytes+len(o.Event.Payload)+len(o.Event.Title)+len(o.Event.Detail)
}

// leadsTo reports whether the fold can go on to now. It may be past now already, if another caller paused it after now
// was read.
func (f *replayFold) leadsTo(ctx context.Context, now *sessions.Fold) bool {
	return f.past.Coverage().Messages <= now.Coverage().Messages && f.past.LeadsTo(ctx, now) == nil
}

// resume starts a page with the events that the last one had no room for.
func (f *replayFold) resume(page *replay) {
	ahead := f.ahead
	f.page, f.ahead, f.aheadBytes = page, nil, 0
	for i := range ahead {
		f.observe(&ahead[i])
	}
}

// Pager serves pages of replays. It keeps the folds of the latest ones for their next page. The zero value is ready.
type Pager struct {
	mu    sync.Mutex
	folds []*replayFold
}

// pause keeps a fold, unless that has lost events or outgrown what it would cost to start again.
func (p *Pager) pause(f *replayFold, cursor string) {
	if f.aheadBytes > maxAheadBytes || f.past.Outgrown(f.bytes, maxGrowth) {
		return
	}
	f.page, f.cursor = nil, cursor
	id := f.past.Head().SessionID
	p.mu.Lock()
	defer p.mu.Unlock()
	p.folds = append(slices.Delete(p.folds, 0, max(len(p.folds)-maxPaused+1, 0)), f)
	time.AfterFunc(pausedFor, func() { p.take(id, cursor) })
}

// take returns the fold that was paused at a cursor, or nil.
func (p *Pager) take(session, cursor string) *replayFold {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, f := range p.folds {
		if f.cursor == cursor && f.past.Head().SessionID == session {
			p.folds = slices.Delete(p.folds, i, i+1)
			return f
		}
	}
	return nil
}
