package sessions

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/state/inbox"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

// spillBytes is how much of the log a Writer folds before it frees memory by writing pages.
const spillBytes = 1 << 20

// ErrOutdated says that an older projector wrote a session's head. Repair brings it up to date.
var ErrOutdated = errors.New("an older projector wrote the snapshot")

// Hooks are what a Writer tells its owner. Each may be nil.
type Hooks struct {
	Observe Observer
	// BeforeCommit is called before a commit writes anything. An error stops the commit.
	BeforeCommit func() error
	// Forwarded is told how many items a commit has put into the inbox.
	Forwarded func(items int)
	// Offered is called when a commit has offered work that a runtime can claim now.
	Offered func()
	// Stored is called as soon as a head has been written, before its summary is.
	Stored func()
}

// Writer is a Fold that can be committed. Any number may exist for one session: the first to commit wins, and the others
// get store.ErrConflict.
type Writer struct {
	*Fold
	// TrimmedThrough, if set, says that the log lost its messages through this sequence before they were read.
	TrimmedThrough uint64
	// Rebuilt says why Repair had to rebuild the session, if it did.
	Rebuilt error

	hooks     Hooks
	revision  uint64 // of the stored head
	committed urgentState
	inbox     inbox.Forwarder
	offer     offerState
	pages     pendingPages
	summary   summaryState
	rebuild   *rebuildState // set until a rebuild has replaced the stored head
	longRead  bool          // Repair is reading the log, and commits now and then so that a crash loses little
}

// urgentState is what a person waits for, and so is committed at once.
type urgentState struct {
	status, hydration projection.Status
	epoch, actions    int64
	generation        int64
}

func (w *Writer) urgentState() urgentState {
	p := w.projector
	return urgentState{p.Runtime().Status, p.Hydration().Status, p.Runtime().Epoch, p.Overview().ActionChanges, w.head.Generation}
}

// Resume returns a writer that continues a session's head, or starts the session if it has none. It returns ErrOutdated
// for the head of an older projector, so that no snapshot mixes the rules of two.
func Resume(ctx context.Context, st *store.Store, id string, hooks Hooks) (*Writer, error) {
	w, err := resume(ctx, st, id, hooks)
	if err == nil && w.head.Projector < projection.Version {
		return nil, ErrOutdated
	}
	return w, err
}

func resume(ctx context.Context, st *store.Store, id string, hooks Hooks) (w *Writer, err error) {
	w = &Writer{hooks: hooks}
	if w.Fold, w.revision, err = load(ctx, st, id, w.observe); err != nil {
		return nil, err
	}
	w.afterLoss = w.Spill // which keeps a copy of the head: the log no longer leads to it
	if w.head.Log.Messages > 0 {
		w.committed = w.urgentState()
	}
	w.inbox.Forwarded = summaryPosition(w.listed)
	return w, w.assumeOffer()
}

func (w *Writer) observe(o *projection.Outcome) {
	if o.Notice != nil {
		w.offer.claimed = true
	}
	if w.inbox.Observe(o); w.hooks.Observe != nil {
		w.hooks.Observe(o)
	}
}

// Apply folds a message as Fold.Apply does, and keeps the writer's memory bounded however much is folded between commits.
func (w *Writer) Apply(ctx context.Context, m envelope.Message) error {
	if m.Seq > w.TrimmedThrough {
		w.reportTrim()
	}
	if err := w.Fold.Apply(ctx, m); err != nil || w.unsavedBytes < spillBytes {
		return err
	}
	if w.longRead {
		return w.Commit(ctx)
	}
	return w.Spill(ctx)
}

// reportTrim tells a session that had not been folded as far as the log was trimmed that it may lack events.
func (w *Writer) reportTrim() {
	if at, through := &w.head.Log, w.TrimmedThrough; at.Seq > 0 && at.Seq < through && at.Trimmed < through && w.Exists() {
		at.Trimmed = through
		// A failure stays with the projector, and the next Apply or Commit returns it.
		_ = w.reportLoss(codeLogGap, "Events may be missing",
			fmt.Sprintf("the log was trimmed through the sequence %d, and this session had been read through %d", through, at.Seq))
	}
}

// Advance folds the log as Fold.Advance does, through the writer's own Apply.
func (w *Writer) Advance(ctx context.Context, wanted func(envelope.Message) bool) error {
	return w.advance(ctx, wanted, w.Apply)
}

// Spill frees memory by writing pages without a head. The next commit names them.
func (w *Writer) Spill(ctx context.Context) error {
	if err := w.checkRebuild(ctx); err != nil {
		return err
	}
	_, err := w.save(ctx, nil)
	return err
}

// Commit stores what has been folded. It writes the pages before the head, so that no head names a page that is not
// there. The summary follows if it is due, or if a writer that died may have left it out.
func (w *Writer) Commit(ctx context.Context) error {
	if w.rebuild != nil {
		return w.replace(ctx)
	}
	if w.dirty {
		buffer := headBuffers.Get().(*[snapshot.MaxHeadBytes]byte)
		defer headBuffers.Put(buffer)
		if err := w.writeHead(ctx, func() ([]byte, error) { return w.save(ctx, buffer[:0]) }); err != nil {
			return err
		}
	} else if err := w.writeOffer(ctx); err != nil {
		return err
	}
	return w.writeSummaryIfDue(ctx)
}

// writeHead writes the offer and fills the inbox before the head: once the stored head has passed an answer or a prompt,
// nobody folds that again. The offer even comes before save, since a runtime waits for it.
func (w *Writer) writeHead(ctx context.Context, save func() (head []byte, err error)) error {
	if w.hooks.BeforeCommit != nil {
		if err := w.hooks.BeforeCommit(); err != nil {
			return err
		}
	}
	offered := w.offer.revision
	if err := w.writeOffer(ctx); err != nil {
		return err
	}
	head, err := save()
	if err != nil {
		return err
	}
	forwarded, err := w.inbox.Flush(ctx, w.st, w.id)
	if forwarded > 0 && w.hooks.Forwarded != nil {
		w.hooks.Forwarded(forwarded)
	}
	if err != nil {
		return err
	}
	revision, err := w.st.Snapshots.Update(ctx, subjects.SessionKey(w.id), head, w.revision)
	if errors.Is(err, store.ErrConflict) && w.offer.revision != offered {
		w.restoreOffer(ctx)
	}
	if err != nil {
		return err
	}
	w.revision, w.dirty, w.committed = revision, false, w.urgentState()
	w.rebuild, w.fixedGeneration = nil, false
	if w.scheduleSummary(); w.hooks.Stored != nil {
		w.hooks.Stored()
	}
	return nil
}

// Dirty reports whether Commit would write a head.
func (w *Writer) Dirty() bool { return w.dirty }

// Urgent reports whether someone waits for the next commit: the status, an action or the epoch has changed, or the
// runtime has to be told something.
func (w *Writer) Urgent() bool {
	return w.inbox.Pending() || w.offer.claimed || w.dirty && (w.urgentState() != w.committed || w.offerChanged())
}

// earlierHeadEvents is how often a copy of the head is kept, from which a replay can start to fold.
const earlierHeadEvents = 4096

// headBuffers spare a commit the garbage of a whole head.
var headBuffers = sync.Pool{New: func() any { return new([snapshot.MaxHeadBytes]byte) }}

// save writes the pages that the projector has ready. Unless dst is nil, it appends the head that names them.
func (w *Writer) save(ctx context.Context, dst []byte) ([]byte, error) {
	w.ctx = ctx
	if err := w.projector.Err(); err != nil {
		return nil, damaged(err)
	}
	buffer := headBuffers.Get().(*[snapshot.MaxHeadBytes]byte)
	defer headBuffers.Put(buffer)
	h, count := &w.head, w.Cursor().Count
	keepCopy := count >= lastRef(h.Earlier).Rev+earlierHeadEvents || w.lost
	var saved projection.Saved
	if dst == nil && !keepCopy {
		saved = w.projector.Spill()
	} else {
		saved = w.projector.Save(buffer[:])
	}
	if err := w.projector.Err(); err != nil {
		return nil, damaged(err)
	}
	for _, page := range saved.Pages {
		h.Pages = w.push(h.Pages, page.Data, page.Rev, nil)
	}
	if saved.Index != nil {
		if err := w.pushIndex(ctx, saved.Index); err != nil {
			return nil, err
		}
	}
	h.Head = w.Head()
	h.Complete, h.UpdatedAt = saved.Complete, time.Now().UTC()
	if keepCopy {
		w.lost = false
		earlier := *h
		earlier.Earlier = nil
		h.Earlier = w.push(h.Earlier, earlier.append(nil, &saved), count, nil)
	}
	if dst != nil {
		dst = h.append(dst, &saved)
	}
	w.unsavedBytes = 0
	return dst, w.storePages(ctx)
}
