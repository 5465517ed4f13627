// Package watch streams a session's state to viewers: a snapshot, then a patch for every message of the log.
package watch

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"strconv"
	"sync"
	"time"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/base/memory"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

// Options are client.WatchOptions, plus OnlyJSON.
type Options struct {
	Cursor            string
	Background, Whole bool
	// OnlyJSON says that the caller reads updates through their JSON. One that only appends text then has no Patch.
	OnlyJSON bool
}

// Update is one step of a watched session: a Snapshot to start over from, or else a Patch for a projection.View.
// Watchers of one session share what it points to, so they must not change that. The Update and its JSON are valid only
// until the next one.
type Update struct {
	Cursor   snapshot.Cursor
	Snapshot *snapshot.Head
	Patch    *projection.Patch
	// More says that the next update is ready, so a writer may wait with its flush.
	More bool

	short   []byte
	encoded *encoding // nil if short is set
}

// encoding is JSON that is made once, for however many viewers.
type encoding struct {
	once  sync.Once
	value any
	data  []byte
}

// JSON returns the update as the state stream sends it. One with no Snapshot and no Patch is a short array.
func (u *Update) JSON() []byte {
	e := u.encoded
	if e == nil {
		return u.short
	}
	e.once.Do(func() { e.data = jsonx.Must(e.value) })
	return e.data
}

func appendDelta(data []byte, d *projection.Delta) []byte {
	data = jsonx.AppendString(append(strconv.AppendInt(append(data, '['), d.Order, 10), ','), d.Text)
	data = jsonx.AppendString(append(strconv.AppendInt(append(data, ','), d.Count, 10), ','), d.LatestEventID)
	return append(strconv.AppendInt(append(data, ','), d.LatestSequence, 10), ']')
}

// Watch yields a session's state and then every change to it, as client.Watch describes.
func (h *Hub) Watch(ctx context.Context, st *store.Store, session string, o Options) iter.Seq2[*Update, error] {
	return func(yield func(*Update, error) bool) {
		w := &watcher{hub: h, st: st, session: session, options: o, yield: yield}
		w.cursor, _ = snapshot.ParseCursor(o.Cursor) // one that cannot be read gets a snapshot, as a stale one does
		w.shown = w.cursor
		var err error
		for err == nil { // follow returns nil when a new tail should take over, which needs no pause
			err = retry.Backoff{Min: 50 * time.Millisecond, Max: 2 * time.Second}.Do(ctx, func() (bool, error) {
				_, err := sessions.WithRepair(ctx, st, session, func() (any, error) { return nil, w.follow(ctx) })
				return err != nil && w.started && !errors.Is(err, errStopped) && !errors.Is(err, snapshot.ErrNewer), err
			})
		}
		if !errors.Is(err, errStopped) {
			yield(nil, cmp.Or(context.Cause(ctx), err))
		}
	}
}

var errStopped = errors.New("the caller has left the loop")

// keptDeltaBytes is the longest delta whose memory a watcher keeps.
const keptDeltaBytes = 1 << 10

// watcher is one call of Watch.
type watcher struct {
	hub     *Hub
	st      *store.Store
	session string
	options Options
	yield   func(*Update, error) bool
	started bool
	update  Update // the one that is being yielded
	short   []byte // the memory of its JSON, if that is a delta

	cursor    snapshot.Cursor // how far it has followed, including the changes that Background leaves out
	shown     snapshot.Cursor // the cursor that it was given last
	runtime   projection.Runtime
	hydration projection.Status
}

// follow serves the watcher from the session's tail, until that ends or the watcher falls behind it.
func (w *watcher) follow(ctx context.Context) error {
	t := w.hub.acquire(w.st, w.session)
	defer w.hub.release(t)
	if w.cursor.History == "" && !w.options.Whole {
		if err := w.showStored(ctx); err != nil {
			return err
		}
	}
	for {
		v := newViewer(w.options)
		err := w.attach(ctx, t, v)
		if !w.options.Whole { // a viewer of the whole state keeps it
			memory.Release(ctx, memory.State)
		}
		if err == nil {
			err = w.relay(ctx, t, v)
		}
		if t.detach(v); errors.Is(err, errRenew) {
			return nil
		} else if !errors.Is(err, errBehind) {
			return err
		}
	}
}

// showStored starts a long session from its head, which takes no folding. What is newer follows as a patch.
func (w *watcher) showStored(ctx context.Context) error {
	s, err := sessions.Load(ctx, w.st, w.session, nil)
	if err != nil || s.Projector().Complete() {
		return err
	}
	head, err := s.FirstScreen(ctx)
	if err != nil {
		return err
	}
	return w.reset(head, s.Cursor())
}

// attach joins the tail, and brings the watcher to the place from which the tail's changes go on.
func (w *watcher) attach(ctx context.Context, t *tail, v *viewer) error {
	if err := t.await(ctx, w.cursor); err != nil {
		return err
	}
	var (
		now     snapshot.Cursor
		capture *sessions.Capture
		head    *snapshot.Head
	)
	resumes := false
	err := t.attach(v, func(s *sessions.Fold) (err error) {
		now = s.Cursor()
		if resumes = now.Reaches(w.cursor); resumes {
			capture = s.Capture(w.cursor.Count)
		} else if w.options.Whole {
			capture = s.Capture(0)
		} else {
			head, err = s.FirstScreen(t.ctx)
		}
		return err
	})
	if err != nil {
		return err
	}
	if resumes {
		patch, err := capture.Patch(ctx)
		if err != nil {
			return t.renewAfter(ctx, err)
		}
		if patch == nil {
			w.cursor = snapshot.Cursor{}
			return errRenew
		}
		return w.send(new(patchChange(now, patch)), false)
	}
	if head == nil {
		if head, err = capture.Whole(ctx); err != nil {
			return t.renewAfter(ctx, err)
		}
	}
	return w.reset(head, now)
}

func (w *watcher) relay(ctx context.Context, t *tail, v *viewer) error {
	var changes []change
	for ctx.Err() == nil {
		var err error
		changes, err = t.take(ctx, v, changes)
		for i := range changes {
			if err := w.send(&changes[i], i < len(changes)-1); err != nil {
				return err
			}
		}
		if err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

func (w *watcher) reset(head *snapshot.Head, at snapshot.Cursor) error {
	w.cursor, w.shown = at, at
	w.runtime, w.hydration = withoutLatest(head.State.Runtime), head.State.Hydration.Status
	return w.emit(Update{Cursor: at, Snapshot: head, encoded: &encoding{value: head}})
}

func (w *watcher) send(c *change, more bool) error {
	w.cursor = c.cursor
	switch {
	case w.options.Background && c.patch == nil:
		return nil
	case w.options.Background:
		return w.sendInBackground(c.patch)
	case c.patch != nil:
		return w.emit(Update{Cursor: c.cursor, Patch: c.patch, More: more, encoded: c.encoded})
	}
	short := appendDelta(w.short[:0], &c.delta)
	if cap(short) <= keptDeltaBytes {
		w.short = short
	}
	return w.emit(Update{Cursor: c.cursor, More: more, short: short})
}

// withoutLatest clears the members of a runtime that change at every event.
func withoutLatest(r projection.Runtime) projection.Runtime {
	r.LatestEventID, r.LatestSequence = "", 0
	return r
}

func (w *watcher) sendInBackground(p *projection.Patch) error {
	patch := &projection.Patch{Rows: projection.Rows{Actions: p.Actions}}
	if p.Runtime != nil && withoutLatest(*p.Runtime) != w.runtime {
		w.runtime, patch.Runtime = withoutLatest(*p.Runtime), p.Runtime
	}
	if p.Hydration != nil && p.Hydration.Status != w.hydration {
		w.hydration, patch.Hydration = p.Hydration.Status, p.Hydration
	}
	if len(patch.Actions) == 0 && patch.Runtime == nil && patch.Hydration == nil {
		return nil
	}
	return w.emit(Update{Cursor: w.shown, Patch: patch, encoded: &encoding{value: patch}})
}

func (w *watcher) emit(u Update) error {
	w.started, w.update = true, u
	more := w.yield(&w.update, nil)
	if w.update = (Update{}); !more { // an idle watcher does not keep its snapshot
		return errStopped
	}
	return nil
}
