package client

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

const (
	mostPaused = 8
	pausedFor  = 10 * time.Second
	// mostAhead bounds the bytes of the events that a paused fold holds.
	mostAhead = 2 << 20
)

// replayFold is the fold behind a replay's pages. To start one reads the session's whole index, so it waits a little for
// the request for the next page.
type replayFold struct {
	past   *snapshot.Session
	page   *replay // the one being filled
	bytes  int     // of past, when it started
	cursor string  // from which it can go on

	// A page ends within a message, and the fold only after it.
	ahead      []projection.Outcome
	aheadBytes int
}

func (f *replayFold) observe(o *projection.Outcome) {
	if f.page.observe(o); !f.page.full || f.aheadBytes > mostAhead {
		return
	}
	kept := projection.Outcome{
		Event: new(o.Event.Clone()), Position: o.Position, LoggedAt: o.LoggedAt, Verdict: o.Verdict,
		EventID: o.EventID, Number: o.Number, Epoch: o.Epoch,
	}
	if o.Action != nil {
		kept.Action = new(*o.Action)
	}
	const envelopeBytes = 768
	f.ahead, f.aheadBytes = append(f.ahead, kept), f.aheadBytes+envelopeBytes+len(o.Event.Payload)+len(o.Event.Title)+len(o.Event.Detail)
}

// leadsTo reports whether folding on comes to now. Another caller may have paused the fold later than now was read.
func (f *replayFold) leadsTo(ctx context.Context, now *snapshot.Session) bool {
	return f.past.Position().Messages <= now.Position().Messages && now.Follows(ctx, f.past) == nil
}

// resume starts a page with the events that the last one had no room for.
func (f *replayFold) resume(page *replay) {
	ahead := f.ahead
	f.page, f.ahead, f.aheadBytes = page, nil, 0
	for i := range ahead {
		f.observe(&ahead[i])
	}
}

// pausedFolds holds the folds that were paused last.
type pausedFolds struct {
	mu    sync.Mutex
	folds []*replayFold
}

// pause keeps a fold, unless that has lost events or outgrown what it would cost to start again.
func (p *pausedFolds) pause(f *replayFold, cursor string) {
	if f.aheadBytes > mostAhead || outgrown(f.past, f.bytes) {
		return
	}
	f.page, f.cursor = nil, cursor
	id := f.past.Head().SessionID
	p.mu.Lock()
	defer p.mu.Unlock()
	p.folds = append(slices.Delete(p.folds, 0, max(len(p.folds)-mostPaused+1, 0)), f)
	time.AfterFunc(pausedFor, func() { p.take(id, cursor) })
}

// take returns the fold that was paused at a cursor, or nil.
func (p *pausedFolds) take(session, cursor string) *replayFold {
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
