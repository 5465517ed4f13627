// Package sessions is the one way to open a stored session and fold its log. The worker, the gateway, the client and the
// commands all use it.
//
// A Fold starts from the stored head (Load), from an earlier one (Fold.Earlier, At) or from nothing (Blank). It goes forward
// by messages that the caller has (Apply), by reading the log (Advance), or by following it (Follow). A Writer is a Fold
// that can also be committed.
package sessions

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/memory"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

// Observer is told what became of each event. Wherever this package takes one, it may be nil.
type Observer = func(*projection.Outcome)

// Fold is one session, folded up to some place in the log. One goroutine owns it. After any error it must be dropped.
type Fold struct {
	pageReader
	head      storedHead // without State and Fold
	projector *projection.Projector
	ctx       context.Context  // of the call in progress: the projector reads pages, and takes no context
	history   string           // caches head.history()
	logID     string           // the log whose messages are known to continue the head's
	deletedAt uint64           // the sequence of the last deletion
	listed    snapshot.Summary // the stored summary, if it has been read
	recent    *recentPages
	index     indexReader

	fetchSlots  chan struct{} // if set, in place of the process's
	interrupted Observer      // if set, is projection.Options.Interrupted
	keptBytes   int           // after the last Shed
	shedAfter   int           // the unsavedBytes up to which Shed does nothing

	// afterLoss, if set, is called before the first message that follows a loss in the log.
	afterLoss func(context.Context) error
	lost      bool // the log has lost messages since the last save

	fixedGeneration bool // a deletion or a loss does not raise the generation, which counts them already
	holdsFetchSlot  bool
	dirty           bool // it differs from the stored head
	unsavedBytes    int  // of the messages folded since the last save
}

// Blank returns a fold of none of a session's messages.
func Blank(st *store.Store, id string, observe Observer) *Fold {
	f := &Fold{pageReader: pageReader{st, id}, logID: st.LogID}
	f.head.Head = snapshot.Head{Format: snapshot.Format, Projector: projection.Version, SessionID: id, Generation: 1, Log: snapshot.Coverage{ID: st.LogID}}
	f.projector = projection.NewArchived(archive{f}, f.options(observe))
	return f
}

// Load returns the fold that a session's head holds, or a blank one if it has no head.
func Load(ctx context.Context, st *store.Store, id string, observe Observer) (*Fold, error) {
	f, _, err := load(ctx, st, id, observe)
	return f, err
}

// load also returns the revision of the head's key.
func load(ctx context.Context, st *store.Store, id string, observe Observer) (f *Fold, revision uint64, err error) {
	h, revision, err := getHead(ctx, st, id, true)
	if errors.Is(err, store.ErrNotFound) {
		f = Blank(st, id, observe)
		f.ctx = ctx
		f.listed, _, err = readSummary(ctx, st, id)
	} else if err == nil {
		f, err = restore(ctx, st, h, observe)
	}
	return f, revision, err
}

func restore(ctx context.Context, st *store.Store, h *storedHead, observe Observer) (f *Fold, err error) {
	f = &Fold{pageReader: pageReader{st, h.SessionID}, head: *h, ctx: ctx, logID: st.LogID, index: indexReader{head: h.Index}}
	f.head.State, f.head.Fold = projection.State{}, nil
	if f.projector, err = projection.Restore(h.State, h.Fold, archive{f}, f.options(observe)); err != nil {
		return nil, damaged(err)
	}
	f.deletedAt = f.projector.Overview().DeletedAt
	return f, nil
}

func damaged(err error) error {
	if errors.Is(err, projection.ErrCorrupt) {
		return fmt.Errorf("%w: %w", snapshot.ErrDamaged, err)
	}
	return err
}

// archive gives the projector its pages and its index.
type archive struct{ *Fold }

func (a archive) Page(number int64) ([]byte, error) { return a.leaf(a.ctx, a.head.Pages, number) }

func (a archive) Index(hash uint64) (map[int64][]byte, bool, error) {
	return a.index.read(a.ctx, a.pageReader, hash)
}

// fetchSlots bounds how many of a process's sessions hold a stored payload at once, since each may have 64 MiB.
var fetchSlots = make(chan struct{}, 2)

func (f *Fold) options(observe Observer) projection.Options {
	interrupted := func(o *projection.Outcome) {
		if f.interrupted != nil {
			f.interrupted(o)
		}
	}
	return projection.Options{SessionID: f.id, Observe: observe, Interrupted: interrupted, Payload: func(ref string) ([]byte, error) {
		if !f.holdsFetchSlot {
			select {
			case cmp.Or(f.fetchSlots, fetchSlots) <- struct{}{}:
				f.holdsFetchSlot = true
			case <-f.ctx.Done():
				return nil, context.Cause(f.ctx)
			}
		}
		payload, err := f.st.Object(f.ctx, f.id, ref)
		if errors.Is(err, store.ErrNotFound) {
			err = projection.ErrNoPayload
		}
		return payload, err
	}}
}

func (f *Fold) releaseFetchSlot() {
	if f.holdsFetchSlot {
		f.holdsFetchSlot = false
		<-cmp.Or(f.fetchSlots, fetchSlots)
	}
}

// Apply folds one of the session's messages, unless the fold holds it already. If the message shows that the log was
// recreated or lost its newest messages, the state keeps what it has, reports that, and goes on.
func (f *Fold) Apply(ctx context.Context, m envelope.Message) error {
	f.ctx = ctx
	at := &f.head.Log
	if at.Covers(m) || at.ID != f.logID && !m.Time.After(at.Time) {
		return nil
	}
	if m.Seq <= at.Seq || at.ID != f.logID {
		if err := f.locate(ctx); err != nil || m.Seq <= at.Seq {
			return err
		}
	}
	if f.lost && f.afterLoss != nil {
		if err := f.afterLoss(ctx); err != nil {
			return err
		}
	}
	if at.Messages == 0 {
		if err := f.noteOrigin(m); err != nil {
			return err
		}
	}
	m.Session = f.id
	defer f.releaseFetchSlot()
	if err := f.projector.ApplyMessage(m); err != nil {
		return damaged(err)
	}
	at.Seq, at.Time = m.Seq, m.Time.UTC()
	at.Messages++
	if f.dirty, f.unsavedBytes = true, f.unsavedBytes+len(m.Data); f.holdsFetchSlot { // rows keep anything from none to all of a payload
		f.unsavedBytes = max(f.unsavedBytes, f.projector.UnpagedBytes())
	}
	if deletedAt := f.projector.Overview().DeletedAt; deletedAt != f.deletedAt {
		f.deletedAt, f.recent = deletedAt, nil
		f.head.Pages, f.head.Index, f.head.Earlier = nil, nil, nil
		*at = snapshot.Coverage{ID: at.ID, Seq: at.Seq, Time: at.Time, Origin: at.Time, Messages: 1}
		f.head.Projector = projection.Version
		f.nextGeneration()
	}
	return nil
}

func (f *Fold) nextGeneration() {
	if f.history = ""; !f.fixedGeneration {
		f.head.Generation++
	}
}

// Head describes the session as it is folded now. It has no State.
func (f *Fold) Head() snapshot.Head {
	h := f.head.Head
	h.Epoch, h.Cursor, h.Deleted = f.projector.Runtime().Epoch, f.Cursor().String(), f.deleted()
	return h
}

// deleted reports whether no event has followed the last deletion.
func (f *Fold) deleted() bool { return f.deletedAt != 0 && f.projector.Hydration().EventCount == 0 }

// Cursor returns the place in the session's history that the fold has reached.
func (f *Fold) Cursor() snapshot.Cursor {
	if f.history == "" {
		f.history = f.head.history()
	}
	return snapshot.Cursor{History: f.history, Count: f.projector.Hydration().EventCount}
}

// Coverage returns how much of the log is folded.
func (f *Fold) Coverage() snapshot.Coverage { return f.head.Log }

// Exists reports whether anything was published to the session since it was last deleted.
func (f *Fold) Exists() bool { return f.head.Log.Messages > 0 && !f.deleted() }

// Projector returns the projector, for lookups. They read pages under the context of the fold's last call.
func (f *Fold) Projector() *projection.Projector { return f.projector }

// Bytes estimates the memory that the fold holds.
func (f *Fold) Bytes() int { return f.projector.Bytes() + f.unsavedBytes }

// Outgrown reports whether a reader's fold, which only ever adds to its memory, should give way to a new one from a head.
// By then it has folded enough to pay for reading the index again, and growth more bytes.
func (f *Fold) Outgrown(bytesAtStart, growth int) bool {
	return f.Bytes() > 2*bytesAtStart+growth+2*f.projector.IndexBytes()
}

// Advance folds the log up to its present end, or up to the first message that wanted refuses. wanted may be nil.
func (f *Fold) Advance(ctx context.Context, wanted func(envelope.Message) bool) error {
	return f.advance(ctx, wanted, f.Apply)
}

func (f *Fold) advance(ctx context.Context, wanted func(envelope.Message) bool, apply func(context.Context, envelope.Message) error) error {
	if err := f.locateIfStarted(ctx); err != nil {
		return err
	}
	return eventlog.Read(ctx, f.st, f.id, f.head.Log.Seq, func(m envelope.Message) error {
		if wanted != nil && !wanted(m) {
			return store.Stop
		}
		if err := apply(ctx, m); err != nil || f.head.Log.Messages%16 != 0 && len(m.Data) < 4<<10 {
			return err
		}
		return memory.Reserve(ctx, memory.Fold, 2*f.Bytes())
	})
}

// Follow hands each further message to apply, which must call Apply, until ctx ends or a callback fails. It calls
// caughtUp once it has passed what the log held at the start. The callbacks run as those of eventlog.Tail do.
func (f *Fold) Follow(ctx context.Context, apply func(envelope.Message) error, caughtUp func() error) error {
	if err := f.locateIfStarted(ctx); err != nil {
		return err
	}
	return eventlog.Tail(ctx, f.st, f.id, f.head.Log.Seq, apply, caughtUp)
}

func (f *Fold) locateIfStarted(ctx context.Context) error {
	if f.ctx = ctx; f.head.Log.Seq == 0 {
		return nil
	}
	return f.locate(ctx)
}

// locate checks that the log continues from the fold's position. If it does not, the fold reports that, and starts at the
// beginning of the log as it is now.
func (f *Fold) locate(ctx context.Context) error {
	at := &f.head.Log
	_, info, err := eventlog.Locate(ctx, f.st, at.ID, at.Last())
	if !errors.Is(err, store.ErrRewound) {
		f.logID = at.ID
		return err
	}
	at.ID, f.logID = store.ID(info), store.ID(info)
	if at.Messages == 0 {
		return nil
	}
	lost := at.Seq
	if at.Seq, at.Trimmed = 0, 0; f.deleted() {
		return nil
	}
	return f.reportLoss(codeLogReset, "The log was recreated or lost its newest events",
		fmt.Sprintf("this state was folded through the sequence %d, which the log no longer has; it is kept, and new events are added", lost))
}

// noteOrigin records the session's first message. If the summary knows of an earlier one, the log has lost it.
func (f *Fold) noteOrigin(m envelope.Message) error {
	f.head.Log.Origin, f.history = m.Time.UTC(), ""
	if f.listed.EventCount > 0 && f.listed.Origin.Before(m.Time) {
		return f.reportLoss(codeLogGap, "The start of this session is gone", "its snapshot was lost, and the log has been trimmed or recreated")
	}
	return nil
}

// The codes of the diagnostics about the log itself.
const (
	codeLogReset = "log_reset"
	codeLogGap   = "log_gap"
)

// reportLoss adds a diagnostic about a loss in the log. No other fold of the log has it, so it begins a new generation.
func (f *Fold) reportLoss(code, title, detail string) error {
	f.head.Log.Partial, f.head.Earlier, f.dirty, f.lost = true, nil, true, true
	f.nextGeneration()
	return damaged(f.projector.Report(code, title, detail))
}
