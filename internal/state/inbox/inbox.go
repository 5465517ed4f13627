// Package inbox writes and reads a session's inbox: what the fold accepted goes there once, however often the log is folded.
package inbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
)

// sourceHeader holds the place in the log of the event that brought an item.
const sourceHeader = "Agentfold-Accepted"

// source is the place of an item's event, and how many more items that event brought after it.
type source struct {
	envelope.Position
	more int
}

func (s source) after(other source) bool {
	return s.After(other.Position) || !other.After(s.Position) && s.more < other.more
}

func (s source) String() string {
	text := fmt.Sprintf("%d %d %d", s.Seq, s.Time.UnixNano(), s.Index)
	if s.more > 0 {
		text += fmt.Sprint(" ", s.more)
	}
	return text
}

func sourceOf(r store.Record) (s source, ok bool) {
	var nanos int64
	fields, _ := fmt.Sscan(r.Header.Get(sourceHeader), &s.Seq, &nanos, &s.Index, &s.more)
	s.Time = time.Unix(0, nanos)
	return s, fields >= 3
}

// Forwarder collects what one session's fold accepts. Whoever moves a head must Flush before writing it, since nobody
// folds those events again. The zero value is ready.
type Forwarder struct {
	// Forwarded is the last message that a stored head has included. Its items, and all before, have been sent.
	Forwarded envelope.Position

	items []item
}

type item struct {
	source source
	data   []byte
}

// Observe takes an outcome of the fold. An event that was exported from another log is history, and goes to no runtime.
func (f *Forwarder) Observe(o *projection.Outcome) {
	if o.Inbox != nil && o.Event.LoggedAt.IsZero() {
		if at := (envelope.Position{Seq: o.Position.Seq, Time: o.LoggedAt}); at.After(f.Forwarded) {
			at.Index = o.Position.Index
			for i := range o.Interrupts {
				f.items = append(f.items, item{source{at, len(o.Interrupts) - i}, jsonx.Must(&o.Interrupts[i])})
			}
			f.items = append(f.items, item{source{Position: at}, jsonx.Must(o.Inbox)})
		}
	}
	if o.Verdict == projection.Silent && o.Event.Type == envelope.SessionDeleted {
		f.items = nil
	}
}

// Pending reports whether Flush has anything to do.
func (f *Forwarder) Pending() bool { return len(f.items) > 0 }

// Flush stores, in order, the items that come after the last one in the inbox, and returns how many those were.
func (f *Forwarder) Flush(ctx context.Context, st *store.Store, session string) (forwarded int, err error) {
	if !f.Pending() {
		return 0, nil
	}
	r, err := st.Get(ctx, st.NS.InboxStream(), store.Query{Last: st.NS.Inbox(session)})
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return 0, fmt.Errorf("reading the inbox: %w", err)
	}
	last, _ := sourceOf(r)
	for ; len(f.items) > 0; f.items = f.items[1:] {
		next := f.items[0]
		sent := !next.source.after(last)
		for _, passed := range []envelope.Position{last.Position, f.Forwarded} {
			if !sent && next.source.Seq < passed.Seq { // it is later only by a clock that may have stepped back since
				if sent, err = eventlog.Holds(ctx, st, passed); err != nil {
					return forwarded, fmt.Errorf("reading the log: %w", err)
				}
			}
		}
		if !sent {
			// The message id stops a second owner that read the same last item.
			source := next.source.String()
			if _, err := st.Deliver(ctx, session, source, next.data, nats.Header{sourceHeader: {source}}); err != nil {
				return forwarded, fmt.Errorf("writing to the inbox: %w", err)
			}
			forwarded++
		}
	}
	f.items = nil
	return forwarded, nil
}

// Purge removes the items that a session accepted before a message of its log.
func Purge(ctx context.Context, st *store.Store, before envelope.Message) error {
	stream, subject := st.NS.InboxStream(), st.NS.Inbox(before.Session)
	var through uint64
scan:
	for {
		records, err := st.Batch(ctx, stream, subject, through+1)
		if errors.Is(err, store.ErrNotFound) {
			break
		}
		if err != nil {
			return err
		}
		for _, r := range records {
			source, ok := sourceOf(r)
			later := !ok && r.Time.After(before.Time)
			if ok && source.Seq >= before.Seq { // unless that is a sequence of an earlier log
				if later, err = eventlog.Holds(ctx, st, source.Position); err != nil {
					return err
				}
			}
			if later {
				break scan
			}
			through = r.Seq
		}
	}
	return st.Purge(ctx, stream, subject, through+1)
}
