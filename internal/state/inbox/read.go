package inbox

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/subjects"
)

// ErrBadPosition means that InboxOptions.After is no item's Position.
var ErrBadPosition = errors.New("not the position of an inbox item")

// Reader reads inboxes.
type Reader struct {
	Store *store.Store
	// Fold returns a session's fold and how far that has read the log, which is at least to a position. The fold tells
	// which items still wait, so it is not needed with InboxOptions.All.
	Fold func(ctx context.Context, session string, atLeast envelope.Position) (*projection.Projector, envelope.Position, error)
	// Filter, if set, sees every item first, and can leave it out or end the reading.
	Filter func(envelope.InboxItem) (bool, error)
	// CaughtUp, if set, is called when the items that were there at the start have been read.
	CaughtUp func()
	// Since, if set, leaves out the items of one session that were stored before it.
	Since time.Time
}

// Items yields a session's inbox in order, or every session's if session is "", and then what comes, through any outage.
// It ends with an error when ctx does.
func (r Reader) Items(ctx context.Context, session string, options envelope.InboxOptions) iter.Seq2[envelope.InboxItem, error] {
	return func(yield func(envelope.InboxItem, error) bool) {
		finished, backlog := errors.New("finished"), backlog{load: r.Fold, folds: map[string]fold{}}
		err := r.read(ctx, session, options.After, func(item envelope.InboxItem, storedAt time.Time) (err error) {
			wanted := true
			if r.Filter != nil {
				wanted, err = r.Filter(item)
			}
			if wanted && err == nil && !options.All {
				wanted, err = backlog.waits(ctx, item, storedAt)
			}
			if wanted && err == nil && !yield(item, nil) {
				return finished
			}
			return err
		}, func() error {
			if r.CaughtUp != nil {
				r.CaughtUp()
			}
			if options.NoWait {
				return finished
			}
			return nil
		})
		if !errors.Is(err, finished) {
			yield(envelope.InboxItem{}, err)
		}
	}
}

func formatPosition(p envelope.Position) string {
	return fmt.Sprintf("%d-%d", p.Seq, p.Time.UnixNano())
}

func parsePosition(text string) (p envelope.Position, err error) {
	if text == "" {
		return p, nil
	}
	var nanos int64
	_, err = fmt.Sscanf(text, "%d-%d", &p.Seq, &nanos)
	if p.Time = time.Unix(0, nanos); err != nil || formatPosition(p) != text {
		return p, fmt.Errorf("%.64q is %w", text, ErrBadPosition)
	}
	return p, nil
}

// read calls handle once with each item after a position, until a callback fails or ctx ends.
func (r Reader) read(ctx context.Context, session, after string, handle func(envelope.InboxItem, time.Time) error, caughtUp func() error) error {
	at, err := parsePosition(after)
	if err != nil {
		return err
	}
	ns := r.Store.NS
	reader := store.Reader{Stream: ns.InboxStream(), Heartbeat: time.Second, CaughtUp: caughtUp, Since: r.Since}
	if session != "" {
		if err := subjects.CheckSession(session); err != nil {
			return err
		}
		reader.Filters, reader.Scoped = []string{ns.Inbox(session)}, true
	} else if at.Seq > 0 {
		reader.After = at
	}
	var failed error
	deliver := func(record *store.Record) error {
		var item envelope.InboxItem
		if at = record.Position(); jsonx.Unmarshal(record.Data, &item) != nil || item.Kind == "" {
			return nil // no worker wrote it
		}
		item.SessionID, item.Position = ns.Session(record.Subject), formatPosition(at)
		failed = handle(item, at.Time)
		return failed
	}
	// A later time at a lower sequence means a recreated stream, or a clock that has stepped back. Such records are held
	// until it is known whether the stream still has the one at the reader's position.
	var held []store.Record
	reader.Handle = func(record *store.Record) error {
		if n := len(held); n > 0 && record.Seq <= held[n-1].Seq || record.Seq == at.Seq && record.Time.Equal(at.Time) {
			held = nil
		}
		if record.Position().After(at) {
			held = append(held, *record)
		}
		if record.Seq < at.Seq && record.Pending > 0 {
			return nil
		}
		for ; len(held) > 0; held = held[1:] {
			if err := deliver(&held[0]); err != nil {
				return err
			}
		}
		return nil
	}
	existed := false
	err = retry.Backoff{Min: 250 * time.Millisecond}.Do(ctx, func() (bool, error) {
		start := time.Now()
		err := r.Store.Follow(ctx, reader)
		// A stream that was there for a while and is gone will be recreated by a worker.
		existed, reader.After = existed || time.Since(start) > time.Second, envelope.Position{}
		return failed == nil && (errors.Is(err, store.ErrRewound) || existed && errors.Is(err, store.ErrNotSetUp)), err
	})
	if failed == nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// backlogSessions bounds the folds that a reader of all inboxes keeps.
const backlogSessions = 256

// backlog knows which inbox items still wait for a runtime. Only the log can say: a runtime that has dealt with an item
// has published something about it.
type backlog struct {
	load  func(context.Context, string, envelope.Position) (*projection.Projector, envelope.Position, error)
	folds map[string]fold
}

type fold struct {
	*projection.Projector
	through envelope.Position
}

func (b *backlog) waits(ctx context.Context, item envelope.InboxItem, storedAt time.Time) (waits bool, err error) {
	p := b.folds[item.SessionID]
	if p.Projector == nil || p.through.Seq < item.Seq || p.through.Time.Before(item.At) {
		err = retry.Backoff{Min: 50 * time.Millisecond}.Do(ctx, func() (again bool, err error) {
			p.Projector, p.through, err = b.load(ctx, item.SessionID, envelope.Position{Seq: item.Seq, Time: storedAt})
			return errors.Is(err, store.ErrUnavailable), err
		})
		if err != nil {
			return false, err
		}
		if len(b.folds) >= backlogSessions {
			clear(b.folds)
		}
		b.folds[item.SessionID] = p
	}
	// Work that was settled when its runtime was lost opens again if that returns, as it has if it is the one reading.
	if item.Kind == envelope.InboxAnswer {
		a, err := p.OpenAction(item.ActionID)
		return a != nil && a.Answer != nil && a.Answer.EventID == item.ID, err
	}
	runtime := p.Runtime()
	if item.Kind == envelope.InboxRewind {
		return runtime.Rewind.Pending && runtime.Rewind.Count == item.Rewind.Count, nil
	}
	if item.Kind == envelope.InboxCancel && p.Stopping(item.TurnID) {
		return true, nil
	}
	if item.Background {
		return item.Epoch == runtime.EpochLabel && runtime.BackgroundWork > 0, nil
	}
	if item.TurnID == "" { // a cancel for a runtime that publishes no turns
		return item.Epoch == runtime.EpochLabel && (runtime.Status == projection.Running || runtime.Status == projection.Waiting), nil
	}
	if item.Kind == envelope.InboxPrompt {
		turn, err := p.QueuedTurn(item.TurnID)
		return turn != nil && turn.PromptID == item.ID && max(turn.Attempt, 1) == max(item.Attempt, 1), err
	}
	turn, err := p.Turn(item.TurnID)
	switch {
	case turn == nil:
		return false, err
	case turn.Attempt > 1 && (!turn.CancelRequested || turn.Status == projection.Queued):
		return false, nil // it was meant for an earlier attempt
	}
	return (turn.Status.Open() || turn.Was != "") && (turn.PromptID != "" || item.Epoch == runtime.EpochLabel), nil
}
