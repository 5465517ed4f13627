package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

// ErrNoSession means that a session has no snapshot: nothing was published to it, no worker has folded it yet, or it
// was deleted.
var ErrNoSession = errors.New("there is no such session")

// Head returns a session's head: its status and its newest rows, in one read whatever its length.
func (c *Client) Head(ctx context.Context, session string) (*snapshot.Head, error) {
	return c.readHead(ctx, session, snapshot.ReadHead)
}

// Snapshot returns a session's head with every row in its state. Call Await first to be sure that it is up to date.
func (c *Client) Snapshot(ctx context.Context, session string) (*snapshot.Head, error) {
	return c.readHead(ctx, session, snapshot.Read)
}

func (c *Client) readHead(ctx context.Context, session string, read func(context.Context, *store.Store, string) (*snapshot.Head, error)) (*snapshot.Head, error) {
	if err := subjects.CheckSession(session); err != nil {
		return nil, err
	}
	head, err := mended(ctx, c, session, func() (*snapshot.Head, error) { return read(ctx, c.names, session) })
	if errors.Is(err, store.ErrNotFound) || err == nil && head.Deleted {
		return nil, ErrNoSession
	}
	return head, err
}

// repairWait is how long a reader waits for a worker to rebuild a damaged snapshot.
const repairWait = 10 * time.Second

// mended runs a read. If that finds the snapshot damaged, it tells the workers, and tries again while they mend it.
func mended[T any](ctx context.Context, c *Client, session string, read func() (T, error)) (T, error) {
	start := time.Now()
	for pause := 50 * time.Millisecond; ; pause *= 2 {
		result, err := read()
		if !errors.Is(err, snapshot.ErrDamaged) {
			return result, err
		}
		c.askForRepair(session)
		if time.Since(start)+pause > repairWait || retry.Sleep(ctx, pause) != nil {
			return result, fmt.Errorf(`%w; a running worker mends it, and so does "agentfold rebuild"`, err)
		}
	}
}

func (c *Client) askForRepair(session string) {
	_ = c.conn.Publish(c.ns.Workers("repair"), []byte(session)) // the error that matters is the read's
}

// Page returns a page that a head or another page names. snapshot.ErrNoPage says to start again from the head.
func (c *Client) Page(ctx context.Context, session string, ref snapshot.PageRef) (*snapshot.Page, error) {
	if err := subjects.CheckSession(session); err != nil {
		return nil, err
	}
	return snapshot.ReadPage(ctx, c.names, session, ref)
}

// Await blocks until the session's head holds all that was published before the call, which takes a running worker. It
// returns ErrNoSession at once if nothing was ever published.
func (c *Client) Await(ctx context.Context, session string) error {
	st, err := c.openFor(ctx, session)
	if err != nil {
		return err
	}
	// What was published under another spelling is moved to the session's own subject by a worker.
	for _, spelled := range subjects.OtherSpellings(session) {
		if err := poll(ctx, func() (bool, error) {
			_, err := st.Get(ctx, st.NS.LogStream(), store.Query{Last: st.Log.StoredAs(spelled)})
			return err != nil, ignore(err, store.ErrNotFound)
		}); err != nil {
			return err
		}
	}
	last, err := eventlog.Last(ctx, st, session)
	if errors.Is(err, store.ErrNotFound) {
		_, err = c.Head(ctx, session) // a snapshot may outlive its log
		return err
	} else if err != nil {
		return err
	}
	asked := time.Now()
	return poll(ctx, func() (bool, error) {
		head, err := mended(ctx, c, session, func() (*snapshot.Head, error) { return snapshot.ReadHead(ctx, st, session) })
		if errors.Is(err, store.ErrNotFound) && time.Since(asked) > time.Second { // the head of an idle session may have been removed
			c.askForRepair(session)
			asked = time.Now()
		}
		return err == nil && head.Log.Covers(last), ignore(err, store.ErrNotFound)
	})
}

func ignore(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}

func poll(ctx context.Context, done func() (bool, error)) error {
	for pause := time.Millisecond; ; pause = min(pause*3/2, 100*time.Millisecond) {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if err := retry.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

func (c *Client) openFor(ctx context.Context, session string) (*store.Store, error) {
	if err := subjects.CheckSession(session); err != nil {
		return nil, err
	}
	return c.open(ctx)
}

// At is a moment of a session's past: a cursor, or else a time of the log.
type At struct {
	Cursor string
	Time   time.Time
}

// ErrStaleCursor means that a cursor is not of the session's history as it is now.
var ErrStaleCursor = errors.New("the cursor is of another session, or from before a rebuild or a deletion")

// SnapshotAt returns the whole state as it was at a moment. It fails with snapshot.ErrTrimmed if the log has lost that.
func (c *Client) SnapshotAt(ctx context.Context, session string, at At) (*snapshot.Head, error) {
	now, err := c.fold(ctx, session, nil)
	if err != nil {
		return nil, err
	}
	if now.Position().Messages == 0 || now.Head().Deleted {
		return nil, ErrNoSession
	}
	var (
		past   *snapshot.Session
		moment *snapshot.Moment
		target snapshot.Cursor
	)
	earlyEnough := func(s *snapshot.Session) bool { return !s.Position().Time.After(at.Time) }
	wanted := func(m envelope.Message) bool { return !m.Time.After(at.Time) }
	if at.Cursor != "" {
		if target, err = snapshot.ParseCursor(at.Cursor); err != nil {
			return nil, err
		}
		if !reaches(now.Cursor(), target) {
			return nil, ErrStaleCursor
		}
		earlyEnough = func(s *snapshot.Session) bool { return s.Cursor().Count <= target.Count }
		wanted = func(envelope.Message) bool { return past.Cursor().Count < target.Count }
	}
	past, err = now.Rewind(ctx, func(o *projection.Outcome) {
		if o.Verdict == projection.Applied && o.Number == target.Count { // a cursor may point into a message
			moment = past.Moment(0)
		}
	}, earlyEnough)
	if err == nil {
		err = past.FoldWhile(ctx, wanted)
	}
	if err != nil {
		return nil, err
	}
	if moment == nil {
		moment = past.Moment(0)
	}
	head, err := moment.Whole(ctx)
	head.UpdatedAt = past.Position().Time
	return head, err
}

// reaches reports whether a cursor lies on the way to now.
func reaches(now, cursor snapshot.Cursor) bool {
	return cursor.History == now.History && cursor.Count <= now.Count
}
