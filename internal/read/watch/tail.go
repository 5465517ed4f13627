package watch

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/base/syncx"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

const (
	// A viewer's queue is dropped when it passes either bound.
	queuedChanges = 2048
	queuedBytes   = 8 << 20
	// keptChanges is the longest queue whose memory a viewer keeps.
	keptChanges = 16
	// A tail gives way to a new one when its fold has grown by one to three times leastGrowth. The tails of a gateway that
	// has just started would otherwise all be at their largest, and then be replaced, at the same moment.
	leastGrowth = 128 << 10
	// A rebuild leaves no trace in the log, so a tail reads the stored head at least every headCheck.
	headCheck = 8 * time.Second
)

var (
	errRenew  = errors.New("the tail has ended, and another can take over")
	errBehind = errors.New("the viewer has fallen behind the tail")
)

// change is what one message did to a session: a patch, or else a delta that only appends text.
//
// A delta must reach the socket without allocating. While Go collects garbage, every goroutine that allocates at all has
// to do a fixed share of that work first. With two goroutines for each streaming session, they would do all of it, and
// no viewer would get a token until the collection had ended.
type change struct {
	cursor  snapshot.Cursor
	patch   *projection.Patch
	encoded *encoding // of patch
	delta   projection.Delta
}

func patchChange(cursor snapshot.Cursor, patch *projection.Patch) change {
	return change{cursor: cursor, patch: patch, encoded: &encoding{value: patch}}
}

// viewer is a watcher's queue. The tail's mutex guards it.
type viewer struct {
	options Options
	// streaming holds the parts whose whole row it has had from the tail, and that a short delta may therefore extend.
	streaming map[int64]bool

	changes []change
	bytes   int
	behind  bool
	woken   chan struct{} // has room for one; it says that the queue or the tail's error may have changed
}

func newViewer(o Options) *viewer {
	return &viewer{options: o, streaming: map[int64]bool{}, woken: make(chan struct{}, 1)}
}

func (v *viewer) wake() {
	select {
	case v.woken <- struct{}{}:
	default:
	}
}

// Hub holds one tail for each session that is being watched, which all its viewers share. The zero value is ready.
type Hub struct {
	mu      sync.Mutex
	running map[string]*tail
}

// tail folds one session's log from its snapshot on, and hands each change to its viewers.
type tail struct {
	st    *store.Store
	id    string
	ctx   context.Context
	end   context.CancelCauseFunc
	users int // guarded by Hub.mu

	mu      sync.Mutex
	moved   syncx.Signal // notified when it has caught up, folded a message or ended
	session *sessions.Fold
	feed    *projection.Feed // nil until it has caught up
	history string           // of the cursors that its viewers hold
	bytes   int              // of the session, when it had caught up
	growth  int              // how many more it may take
	viewers map[*viewer]struct{}
	err     error // why it has ended
}

func (h *Hub) acquire(st *store.Store, id string) *tail {
	h.mu.Lock()
	defer h.mu.Unlock()
	t := h.running[id]
	if t == nil || t.ctx.Err() != nil {
		if h.running == nil {
			h.running = map[string]*tail{}
		}
		t = &tail{st: st, id: id, viewers: map[*viewer]struct{}{}}
		t.ctx, t.end = context.WithCancelCause(context.Background())
		h.running[id] = t
		go t.run()
	}
	t.users++
	return t
}

func (h *Hub) release(t *tail) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if t.users--; t.users == 0 {
		t.end(errRenew)
		if h.running[t.id] == t {
			delete(h.running, t.id)
		}
	}
}

func (t *tail) run() {
	s, err := sessions.Load(t.ctx, t.st, t.id, nil)
	if err == nil {
		t.session = s
		err = s.Follow(t.ctx, t.apply, t.caughtUp)
	}
	if errors.Is(err, store.ErrRewound) || errors.Is(err, eventlog.ErrRemoved) {
		err = errRenew
	}
	t.end(err)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.err = context.Cause(t.ctx)
	t.moved.Notify()
	for v := range t.viewers {
		v.wake()
	}
}

func (t *tail) caughtUp() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.feed, t.history = t.session.Projector().Feed(), t.session.Cursor().History
	t.bytes, t.growth = t.session.Bytes(), leastGrowth+rand.N(2*leastGrowth)
	t.moved.Notify()
	go t.checkHead()
	return nil
}

func (t *tail) apply(m envelope.Message) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	fresh := t.session.Coverage().Messages == 0
	if err := t.session.Apply(t.ctx, m); err != nil {
		if errors.Is(err, snapshot.ErrNoPage) { // that is no damage if a rebuild has removed the page
			if head, unread := sessions.PeekHead(t.ctx, t.st, t.id); unread == nil && t.isReplacedBy(head) {
				err = errRenew
			}
		}
		return t.fail(err)
	}
	if t.feed == nil {
		return nil
	}
	cursor := t.session.Cursor()
	if fresh && t.session.Projector().Overview().DeletedAt == 0 { // the first message is what gives a session its history
		t.history = cursor.History
	}
	if cursor.History != t.history {
		return t.fail(errRenew)
	}
	t.publish(cursor, len(m.Data))
	t.moved.Notify()
	if t.session.Outgrown(t.bytes, t.growth) {
		return errRenew
	}
	return nil
}

// fail ends the tail at once, so that no viewer reads the session after this. It needs mu.
func (t *tail) fail(err error) error {
	t.end(err)
	t.err = err
	return err
}

// publish gives the viewers what a message has changed. Most messages only add text, and then nobody may need a patch.
func (t *tail) publish(cursor snapshot.Cursor, bytes int) {
	var full change
	delta, isDelta := t.feed.Delta()
	for v := range t.viewers {
		if isDelta && (v.options.Background || v.options.OnlyJSON && v.streaming[delta.Order]) {
			v.push(change{cursor: cursor, delta: delta}, bytes)
			continue
		}
		if full.patch == nil {
			patch := t.feed.Next()
			if patch == nil {
				return
			}
			full = patchChange(cursor, patch)
		}
		v.noteParts(full.patch.Messages)
		v.push(full, bytes)
	}
	if full.patch == nil { // Next has not moved the feed on
		t.feed.Skip()
	}
}

func (v *viewer) noteParts(parts []projection.Part) {
	for i := range parts {
		if part := &parts[i]; part.State == projection.Streaming && part.Type != projection.PartTool {
			v.streaming[part.Order] = true
		} else {
			delete(v.streaming, part.Order)
		}
	}
}

func (v *viewer) push(c change, bytes int) {
	if v.bytes += bytes; len(v.changes) >= queuedChanges || len(v.changes) > 0 && v.bytes > queuedBytes {
		v.changes, v.behind = nil, true
	}
	if !v.behind {
		v.changes = append(v.changes, c)
	}
	v.wake()
}

// checkHead reads the stored head from time to time, and ends the tail once that has replaced it.
func (t *tail) checkHead() {
	for retry.Sleep(t.ctx, headCheck/2+rand.N(headCheck/2)) == nil { // the jitter spreads the tails' reads
		head, err := sessions.PeekHead(t.ctx, t.st, t.id)
		if errors.Is(err, snapshot.ErrNewer) { // this program's patches would no longer lead to the stored state
			t.end(err)
		}
		if err != nil {
			continue
		}
		t.mu.Lock()
		if t.isReplacedBy(head) {
			t.end(errRenew)
		}
		t.mu.Unlock()
	}
}

// isReplacedBy reports whether a stored head is of another history, as after a rebuild, and is not merely behind the
// tail. It needs mu.
func (t *tail) isReplacedBy(head *snapshot.Head) bool {
	stored, _ := snapshot.ParseCursor(head.Cursor)
	mine := t.session.Head()
	behind := head.Generation < mine.Generation || head.Generation == mine.Generation && head.Log.Time.Before(mine.Log.Time)
	return stored.History != t.session.Cursor().History && !behind
}

// waitUntil blocks until done returns true or the tail ends, and then returns the tail's error. It needs mu.
func (t *tail) waitUntil(ctx context.Context, done func() bool) error {
	for t.err == nil && !done() {
		if err := t.moved.Wait(ctx, &t.mu); err != nil {
			return err
		}
	}
	return t.err
}

// await blocks until the tail has caught up. A cursor that it cannot place may come from a tail that is ahead of it, so
// then it waits until it has all that is in the log now.
func (t *tail) await(ctx context.Context, cursor snapshot.Cursor) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	shared := t.feed != nil
	if err := t.waitUntil(ctx, func() bool { return t.feed != nil }); err != nil || !shared && cursor.History == "" || t.session.Cursor().Reaches(cursor) {
		return err
	}
	t.mu.Unlock()
	last, err := eventlog.Last(ctx, t.st, t.id)
	t.mu.Lock()
	if errors.Is(err, store.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	return t.waitUntil(ctx, func() bool {
		at := t.session.Coverage()
		return at.Seq > last.Seq && at.ID == t.st.LogID || at.Covers(last)
	})
}

// attach gives a viewer every change after the state that look sees.
func (t *tail) attach(v *viewer, look func(*sessions.Fold) error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.err != nil {
		return t.err
	}
	t.viewers[v] = struct{}{}
	err := look(t.session)
	if err != nil {
		t.end(err) // its pages may be gone
		return context.Cause(t.ctx)
	}
	return nil
}

func (t *tail) detach(v *viewer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.viewers, v)
}

// take waits until a viewer is woken, and empties its queue. It reuses the memory of done, which is what it returned
// last. An error says that nothing will follow these changes.
func (t *tail) take(ctx context.Context, v *viewer, done []change) ([]change, error) {
	if clear(done); cap(done) > keptChanges {
		done = nil
	}
	select {
	case <-v.woken:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	changes := v.changes
	if v.changes, v.bytes = done[:0], 0; v.behind {
		return nil, errBehind
	}
	return changes, t.err
}

// renewAfter ends the tail after a viewer could not read its pages: a rebuild may have removed them.
func (t *tail) renewAfter(ctx context.Context, err error) error {
	if ctx.Err() == nil {
		t.end(errRenew)
	}
	return err
}
