package client

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/base/syncx"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/subjects"
)

// InboxItem is an answer, a cancel or a prompt that a session accepted.
type InboxItem struct {
	envelope.InboxItem
	// Position is what InboxOptions.After takes to go on after this item.
	Position string `json:"position"`

	storedAt time.Time
}

// InboxOptions says which items Inbox yields.
type InboxOptions struct {
	// After is the Position of the last item that the caller has had.
	After string
	// All includes the items that have been dealt with.
	All bool
	// NoWait ends the iteration after the items that are there now.
	NoWait bool
}

// ErrBadPosition means that InboxOptions.After is no item's Position.
var ErrBadPosition = errors.New("not the position of an inbox item")

// Inbox yields a session's inbox in order, or every session's if session is "", and then what comes, through any outage.
// It ends with an error when ctx does.
//
// By default it yields only what still waits for a runtime: a prompt whose turn has not started, an answer whose request
// is still pending, and a cancel whose turn is open. So a runtime that restarts gets what it missed and nothing that it
// has dealt with, and needs to remember nothing.
func (c *Client) Inbox(ctx context.Context, session string, options InboxOptions) iter.Seq2[InboxItem, error] {
	return func(yield func(InboxItem, error) bool) {
		ctx, release := syncx.Either(ctx, c.life)
		defer release()
		backlog := backlog{client: c}
		c.yieldInbox(ctx, session, options, yield, func(item InboxItem) (bool, error) {
			if options.All {
				return true, nil
			}
			return backlog.waits(ctx, item)
		})
	}
}

func (c *Client) yieldInbox(ctx context.Context, session string, options InboxOptions, yield func(InboxItem, error) bool, wanted func(InboxItem) (bool, error)) {
	finished := errors.New("finished")
	var caughtUp func() error
	if options.NoWait {
		caughtUp = func() error { return finished }
	}
	after, err := parseInboxPosition(options.After)
	if err == nil {
		err = c.readInbox(ctx, session, after, func(item InboxItem) error {
			ok, err := wanted(item)
			if ok && err == nil && !yield(item, nil) {
				return finished
			}
			return err
		}, caughtUp)
	}
	if !errors.Is(err, finished) {
		yield(InboxItem{}, err)
	}
}

// inboxPosition has the time too, because sequences come again if the stream is recreated.
type inboxPosition struct {
	seq  uint64
	nano int64
}

func (p inboxPosition) String() string { return fmt.Sprintf("%d-%d", p.seq, p.nano) }

func parseInboxPosition(text string) (p inboxPosition, err error) {
	if text == "" {
		return p, nil
	}
	if _, err := fmt.Sscanf(text, "%d-%d", &p.seq, &p.nano); err != nil || p.String() != text {
		return p, fmt.Errorf("%.64q is %w", text, ErrBadPosition)
	}
	return p, nil
}

// readInbox calls handle once with each item after a position, until a callback fails or ctx ends.
func (c *Client) readInbox(ctx context.Context, session string, at inboxPosition, handle func(InboxItem) error, caughtUp func() error) error {
	reader := store.Reader{Stream: c.ns.InboxStream(), Heartbeat: time.Second, CaughtUp: caughtUp}
	if session != "" {
		if err := subjects.CheckSession(session); err != nil {
			return err
		}
		reader.Filters, reader.Scoped = []string{c.ns.Inbox(session)}, true
	} else if at.seq > 0 {
		reader.After = envelope.Position{Seq: at.seq, Time: time.Unix(0, at.nano)}
	}
	var failed error
	reader.Handle = func(r *store.Record) error {
		if r.Seq <= at.seq && r.Time.UnixNano() <= at.nano {
			return nil
		}
		at = inboxPosition{r.Seq, r.Time.UnixNano()}
		item := InboxItem{Position: at.String(), storedAt: r.Time}
		if jsonx.Unmarshal(r.Data, &item.InboxItem) != nil || item.Kind == "" {
			return nil // no worker wrote it
		}
		item.SessionID = c.ns.Session(r.Subject)
		failed = handle(item)
		return failed
	}
	for existed := false; ; reader.After = (envelope.Position{}) {
		start := time.Now()
		err := c.names.Follow(ctx, reader)
		// A stream that was there for a while and is gone will be recreated by a worker.
		existed = existed || time.Since(start) > time.Second
		if failed == nil && (errors.Is(err, store.ErrRewound) || existed && errors.Is(err, ErrNotSetUp)) {
			err = retry.Sleep(ctx, 250*time.Millisecond)
		}
		if failed == nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil {
			return err
		}
	}
}
