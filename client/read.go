package client

import (
	"context"
	"errors"
	"io"
	"iter"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/internal/base/syncx"
	"github.com/agentfold/agentfold/internal/read/list"
	"github.com/agentfold/agentfold/internal/read/watch"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

// ErrNoSession means that a session has no snapshot: nothing was published to it, no worker has folded it yet, or it
// was deleted.
var ErrNoSession = snapshot.ErrNoSession

// Head returns a session's head: its status and its newest rows, in one read whatever its length.
func (c *Client) Head(ctx context.Context, session string) (*snapshot.Head, error) {
	return c.readHead(ctx, session, sessions.ReadHead)
}

// Snapshot returns a session's head with every row in its state. Call Await first to be sure that it is up to date.
func (c *Client) Snapshot(ctx context.Context, session string) (*snapshot.Head, error) {
	return c.readHead(ctx, session, sessions.Read)
}

// WriteSnapshot writes the JSON of a session's whole snapshot, with all that was published before the call. Unlike Snapshot,
// it needs no running worker, and holds only a little of the session at a time.
func (c *Client) WriteSnapshot(ctx context.Context, session string, w io.Writer) error {
	out := &startedWriter{Writer: w}
	_, err := sessions.WithRepair(ctx, c.names, session, func() (any, error) {
		now, err := c.existing(ctx, session)
		if err == nil {
			err = now.Capture(0).WriteJSON(ctx, out)
		}
		if out.started && errors.Is(err, snapshot.ErrDamaged) { // too late to start over
			err = errors.New("the session was rebuilt or deleted while it was being read; read it again")
		}
		return nil, err
	})
	return err
}

type startedWriter struct {
	io.Writer
	started bool
}

func (w *startedWriter) Write(data []byte) (int, error) {
	w.started = true
	return w.Writer.Write(data)
}

func (c *Client) readHead(ctx context.Context, session string, read func(context.Context, *store.Store, string) (*snapshot.Head, error)) (*snapshot.Head, error) {
	if err := subjects.CheckSession(session); err != nil {
		return nil, err
	}
	st := c.names
	if c.scoped.Load() {
		st = st.Scoped()
	}
	head, err := sessions.WithRepair(ctx, st, session, func() (*snapshot.Head, error) { return read(ctx, st, session) })
	if errors.Is(err, nats.ErrPermissionViolation) && st == c.names {
		c.scoped.Store(true)
		return c.readHead(ctx, session, read)
	}
	if errors.Is(err, store.ErrNotFound) || err == nil && head.Deleted {
		return nil, ErrNoSession
	}
	return head, err
}

// Page returns a page that a head or another page names. snapshot.ErrNoPage says to start again from the head.
func (c *Client) Page(ctx context.Context, session string, ref snapshot.PageRef) (*snapshot.Page, error) {
	if err := subjects.CheckSession(session); err != nil {
		return nil, err
	}
	return sessions.ReadPage(ctx, c.names, session, ref)
}

// Await blocks until the session's head holds all that was published before the call, which takes a running worker. It
// returns ErrNoSession at once if nothing was ever published.
func (c *Client) Await(ctx context.Context, session string) error {
	st, err := c.openFor(ctx, session)
	if err != nil {
		return err
	}
	if err = sessions.Await(ctx, st, session); errors.Is(err, store.ErrNotFound) {
		_, err = c.Head(ctx, session) // a snapshot may outlive its log
	}
	return err
}

// WatchOptions tune Watch.
type WatchOptions struct {
	// Cursor resumes after an earlier Update: the first one is then only what has changed since, if that can be said.
	Cursor string
	// Background leaves out all but the status and the actions. The cursor then stays where it was, so that a watch
	// that resumes from it catches up.
	Background bool
	// Whole makes every snapshot complete. Otherwise that of a long session has its newest rows, and names its pages.
	Whole bool
}

// Update is one step of a watched session: a Snapshot to start over from, or else a Patch for a projection.View.
// Watchers of one session share what it points to, so they must not change it.
type Update struct {
	Cursor   string
	Snapshot *snapshot.Head
	Patch    *projection.Patch
}

// Watch yields a session's state and then every change to it, as soon as the log has the event. It never goes
// backwards, rides out outages, and ends only with ctx, the client, or an error that waiting cannot cure. A session
// with no events yet is an empty snapshot.
//
// All watchers of a session share one tail of its log. One that falls behind costs the others nothing: its queue is
// dropped, and its next update is all that changed meanwhile.
func (c *Client) Watch(ctx context.Context, session string, o WatchOptions) iter.Seq2[*Update, error] {
	return func(yield func(*Update, error) bool) {
		ctx, release := syncx.Either(ctx, c.life)
		defer release()
		st, err := c.openFor(ctx, session)
		if err != nil {
			yield(nil, err)
			return
		}
		c.watches.Watch(ctx, st, session, watch.Options{Cursor: o.Cursor, Background: o.Background, Whole: o.Whole})(func(u *watch.Update, err error) bool {
			if err != nil {
				return yield(nil, err)
			}
			return yield(&Update{u.Cursor.String(), u.Snapshot, u.Patch}, nil)
		})
	}
}

func (c *Client) openFor(ctx context.Context, session string) (*store.Store, error) {
	if err := subjects.CheckSession(session); err != nil {
		return nil, err
	}
	return c.open(ctx)
}

// The argument and the result of Sessions.
type (
	SessionQuery = snapshot.SessionQuery
	SessionPage  = snapshot.SessionPage
)

// Sessions returns one page of the session list. It reads every summary; to ask often, use WatchSessions.
func (c *Client) Sessions(ctx context.Context, q SessionQuery) (*SessionPage, error) {
	for page, err := range c.WatchSessions(ctx, q) {
		return page, err
	}
	return nil, ctx.Err()
}

// WatchSessions yields a page of the session list, and again whenever it changes, until ctx ends. It survives a restart
// of the server.
func (c *Client) WatchSessions(ctx context.Context, q SessionQuery) iter.Seq2[*SessionPage, error] {
	return func(yield func(*SessionPage, error) bool) {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		st, err := c.open(ctx)
		if err != nil {
			yield(nil, err)
			return
		}
		for page, err := range list.NewIndex(ctx, st, &q.User).Watch(ctx, q) {
			if !yield(page.SessionPage, err) {
				return
			}
		}
	}
}
