// Package replay reads a session's past from its log: its events page by page, the state at an earlier cursor, the whole
// value behind a ref, one turn, and the raw export.
package replay

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

const (
	// MaxEvents is the most events in one page of a replay.
	MaxEvents = 2000
	// A page's events and pending actions together fit a stock NATS message.
	replayEventBytes   = 768 << 10
	replayPendingBytes = 192 << 10
)

// Page returns one page of a session's events. It needs no worker, and folds only from the nearest earlier head.
func (p *Pager) Page(ctx context.Context, st *store.Store, session string, request snapshot.ReplayRequest) (*snapshot.ReplayPage, error) {
	now, err := sessions.Current(ctx, st, session, nil)
	if err != nil {
		return nil, err
	}
	return p.pageThrough(ctx, st, now, request)
}

// pageThrough returns a page that ends no later than now.
func (p *Pager) pageThrough(ctx context.Context, st *store.Store, now *sessions.Fold, request snapshot.ReplayRequest) (page *snapshot.ReplayPage, err error) {
	r := &replay{now: now, session: now.Head().SessionID, instance: request.InstanceID, limit: MaxEvents}
	if request.Limit > 0 {
		r.limit = min(request.Limit, r.limit)
	}
	if err := r.plan(request); err != nil {
		return nil, err
	}
	f := p.take(r.session, request.Cursor)
	if f != nil && !r.page.Reset && f.leadsTo(ctx, now) {
		f.resume(r)
	} else {
		f = &replayFold{page: r}
		if f.past, err = now.Earlier(ctx, f.observe, r.earlyEnough); err == nil {
			r.begin(f.past)
			f.bytes = f.past.Bytes()
		}
	}
	trimmed := errors.Is(err, snapshot.ErrTrimmed)
	if trimmed {
		err = r.foldSurvivors(ctx, st)
	} else if err == nil && !r.full {
		err = f.past.Advance(ctx, func(m envelope.Message) bool { return !r.full && m.Seq <= now.Coverage().Seq })
	}
	if err = cmp.Or(err, r.err); err != nil {
		return nil, err
	}
	page = r.finish()
	if page.More && !trimmed {
		p.pause(f, page.Cursor)
	}
	return page, nil
}

// replay collects one page from the outcomes of a fold.
type replay struct {
	now      *sessions.Fold
	session  string
	instance string
	limit    int

	// The page starts after the event numbered after. If epoch is set, it starts in that epoch; if lastSeq is too, after
	// that sequence of runtime.
	after, epoch, lastSeq int64
	runtime               string

	pending      []projection.Action // the actions that are pending now, oldest first
	stillPending map[[2]string]bool  // the same, by action id and the id of the event that asked

	offset int64 // what to add to the outcomes' numbers
	page   snapshot.ReplayPage
	bytes  int
	full   bool
	err    error
}

func (r *replay) plan(request snapshot.ReplayRequest) (err error) {
	fold := r.now.Projector()
	if r.pending, err = fold.PendingActions(math.MaxInt); err != nil {
		return err
	}
	r.stillPending = map[[2]string]bool{}
	for i := range r.pending {
		r.stillPending[[2]string{r.pending[i].ActionID, r.pending[i].SourceEventID}] = true
	}
	current := fold.Runtime()
	r.page.Epoch = current.Epoch
	if n, numbered := current.EpochLabel.Number(); numbered {
		r.page.Epoch = n
	}
	r.page.Reset = !request.Epoch.IsZero() && request.Epoch.String() != current.EpochLabel.String() && request.Epoch != envelope.EpochNumber(r.page.Epoch)
	switch {
	case request.Cursor != "":
		cursor, err := snapshot.ParseCursor(request.Cursor)
		if r.now.Cursor().Reaches(cursor) || cursor.Count == 0 {
			r.after = cursor.Count
		} else {
			r.page.Reset = true
		}
		return err
	case request.LastSeq > 0 && !r.page.Reset:
		r.runtime = cmp.Or(request.InstanceID, fold.Sequenced())
		through, err := fold.Through(r.runtime)
		if err != nil {
			return err
		}
		// A caller that is ahead of the runtime has counted in an earlier epoch.
		if r.page.Reset = through < request.LastSeq && (through == 0 || current.Epoch > 1 && request.Epoch.IsZero()); !r.page.Reset {
			r.lastSeq = request.LastSeq
		}
		r.epoch = current.Epoch
	case !request.Epoch.IsZero():
		r.epoch = current.Epoch
	}
	if r.page.Reset {
		r.instance = ""
	}
	return nil
}

func (r *replay) earlyEnough(s *sessions.Fold) bool {
	state := s.Projector().Runtime()
	if r.epoch == 0 && r.lastSeq == 0 {
		return s.Cursor().Count <= r.after
	}
	if state.Epoch < r.epoch {
		return true
	}
	through, err := s.Projector().Through(r.runtime)
	r.err = cmp.Or(r.err, err)
	return through < r.lastSeq || r.lastSeq > 0 && through == r.lastSeq && state.LatestSequence == through && s.Projector().Sequenced() == r.runtime
}

// begin stops looking for lastSeq if the fold starts right after it, since that event will then not be observed.
func (r *replay) begin(past *sessions.Fold) {
	if through, _ := past.Projector().Through(r.runtime); past.Projector().Runtime().Epoch == r.epoch && through >= r.lastSeq {
		r.lastSeq = 0
	}
}

func (r *replay) observe(o *projection.Outcome) {
	e := o.Event
	if r.full || o.Verdict != projection.Applied && o.Verdict != projection.Silent || o.Epoch < r.epoch {
		return
	}
	if r.lastSeq > 0 {
		if e.RuntimeID != r.runtime || e.Sequence < r.lastSeq {
			return
		}
		had := e.Sequence == r.lastSeq
		if r.lastSeq = 0; had {
			return
		}
	}
	number := o.Number + r.offset
	if o.Verdict != projection.Applied || number <= r.after || r.instance != "" && e.RuntimeID != "" && e.RuntimeID != r.instance || r.settled(o) {
		return
	}
	event := encode(o, r.session)
	if r.bytes += len(event) + 1; len(r.page.Events) == r.limit || r.bytes > replayEventBytes {
		r.full, r.after = true, number-1
		return
	}
	r.page.Events = append(r.page.Events, event)
}

// settled reports whether an event is a request that is no longer pending.
func (r *replay) settled(o *projection.Outcome) bool {
	if o.Event.Type != envelope.ActionRequired || o.Action == nil {
		return o.Event.Type == envelope.ActionRequired && o.Withdrawn
	}
	return !r.stillPending[[2]string{o.Action.ActionID, o.Action.SourceEventID}]
}

func encode(o *projection.Outcome, session string) []byte {
	e := *o.Event
	e.EventID, e.SessionID = o.EventID, session
	if e.Timestamp.IsZero() {
		e.Timestamp = o.LoggedAt
	}
	if len(e.Payload) < replayEventBytes {
		if len(e.Payload) > 0 {
			e.PayloadRef = ""
		}
		if event := e.AppendJSON(nil); len(event) < replayEventBytes {
			return event
		}
	}
	e.Payload, e.PayloadRef = nil, payloadRef(o.Position)
	if event := e.AppendJSON(nil); len(event) < replayEventBytes {
		return event
	}
	return (&envelope.Event{
		Type: e.Type, EventID: e.EventID, SessionID: e.SessionID, Epoch: e.Epoch, RuntimeID: e.RuntimeID,
		Sequence: e.Sequence, Timestamp: e.Timestamp, PayloadRef: e.PayloadRef,
	}).AppendJSON(nil)
}

func (r *replay) finish() *snapshot.ReplayPage {
	cursor := r.now.Cursor()
	if r.full {
		cursor.Count = r.after
	}
	r.page.Cursor, r.page.More = cursor.String(), r.full
	if r.page.Events == nil {
		r.page.Events = []json.RawMessage{}
	}
	pending := r.pending
	r.page.Pending = pending[:0]
	for room := replayPendingBytes; len(pending) > 0; pending = pending[1:] {
		action := pending[0]
		if len(action.Request) > room { // the snapshot has it whole
			action.Request = nil
		}
		if room -= len(jsonx.Must(&action)); room < 0 {
			break
		}
		r.page.Pending = append(r.page.Pending, action)
	}
	return &r.page
}

// foldSurvivors serves a replay whose start lies in or near the trimmed part of the log. No state is left to fold on
// from, so it folds the surviving messages alone, and numbers their events backwards from the present.
func (r *replay) foldSurvivors(ctx context.Context, st *store.Store) error {
	fold := func(observe sessions.Observer) (*projection.Projector, error) {
		f := sessions.Blank(st, r.session, observe)
		giveUpHoles := f.Projector().Finish // what they wait for is gone
		defer giveUpHoles()
		return f.Projector(), f.Advance(ctx, func(m envelope.Message) bool {
			giveUpHoles()
			return m.Seq <= r.now.Coverage().Seq
		})
	}
	firstSeq := map[int64]int64{} // of the runtime, by epoch
	p, err := fold(func(o *projection.Outcome) {
		if o.Event.RuntimeID == r.runtime && firstSeq[o.Epoch] == 0 && o.Verdict != projection.Fenced {
			firstSeq[o.Epoch] = o.Event.Sequence
		}
	})
	if err != nil {
		return err
	}
	r.offset = r.now.Cursor().Count - p.Hydration().EventCount
	if r.page.Gap = r.after < r.offset; r.epoch > 0 || r.lastSeq > 0 {
		r.epoch = p.Runtime().Epoch
		through, _ := r.now.Projector().Through(r.runtime)
		r.page.Gap = cmp.Or(firstSeq[r.epoch], through+1) > r.lastSeq+1 || r.lastSeq == 0 && r.epoch <= 1 && r.offset > 0
	}
	_, err = fold(r.observe)
	return err
}
