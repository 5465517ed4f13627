// Package inbox writes a session's inbox: what the fold accepted goes there once, however often the log is folded.
package inbox

import (
	"context"
	"errors"
	"fmt"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
)

// markHeader holds an item's mark.
const markHeader = "Agentfold-Accepted"

// mark is the place in the log of the event that brought an item.
type mark struct {
	seq   uint64
	time  int64 // Unix nanoseconds
	index int
}

func (m mark) String() string { return fmt.Sprintf("%d %d %d", m.seq, m.time, m.index) }

func markOf(r store.Record) (m mark, ok bool) {
	_, err := fmt.Sscan(r.Header.Get(markHeader), &m.seq, &m.time, &m.index)
	return m, err == nil
}

// after goes by the sequence, which survives a clock that steps back, or by the time, which survives a new log.
func (m mark) after(o mark) bool {
	return m.seq > o.seq || m.time > o.time || m.seq == o.seq && m.time == o.time && m.index > o.index
}

// Forwarder collects what one session's fold accepts. Whoever moves a head must Flush before writing it, since nobody
// folds those events again. The zero value is ready.
type Forwarder struct{ items []item }

type item struct {
	mark
	data []byte
}

// Observe takes an outcome of the fold. An event that was exported from another log is history, and goes to no runtime.
func (f *Forwarder) Observe(o *projection.Outcome) {
	if o.Inbox != nil && o.Event.LoggedAt.IsZero() {
		f.items = append(f.items, item{mark{o.Position.Seq, o.LoggedAt.UnixNano(), o.Position.Index}, jsonx.Must(o.Inbox)})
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
	last, _ := markOf(r)
	for ; len(f.items) > 0; f.items = f.items[1:] {
		if next := f.items[0]; next.after(last) {
			// The message id stops a second owner that read the same last item.
			if _, err := st.Deliver(ctx, session, next.String(), next.data, markHeader, next.String()); err != nil {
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
			if m, marked := markOf(r); marked && m.time >= before.Time.UnixNano() || !marked && r.Time.After(before.Time) {
				break scan
			}
			through = r.Seq
		}
	}
	return st.Purge(ctx, stream, subject, through+1)
}
