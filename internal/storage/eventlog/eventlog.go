// Package eventlog is the one way to a namespace's log: one session's messages, its live tail, or whole partitions. No
// package above it names the log's stream.
package eventlog

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/storage/store"
)

// ErrRemoved means that a session's messages were purged or trimmed while they were being read.
var ErrRemoved = errors.New("the session's events were removed while they were being read")

func message(session string, r store.Record) envelope.Message {
	return envelope.Message{Session: session, Seq: r.Seq, Time: r.Time, Data: r.Data}
}

// Info asks the log's leader for its configuration and state.
func Info(ctx context.Context, st *store.Store) (*jetstream.StreamInfo, error) {
	return st.Info(ctx, st.NS.LogStream())
}

// Locate checks that the log continues from a position, as store.Locate does.
func Locate(ctx context.Context, st *store.Store, logID string, p envelope.Position) (envelope.Position, *jetstream.StreamInfo, error) {
	return st.Locate(ctx, st.NS.LogStream(), logID, p)
}

// Reaches reports whether a reader that has got to one position has passed another. A later time at a lower sequence
// means that the log was recreated, or that its clock has stepped back, and only the log can tell which.
func Reaches(ctx context.Context, st *store.Store, at, p envelope.Position) (bool, error) {
	if after := p.After(at); !after || p.Seq >= at.Seq {
		return !after, nil
	}
	return Holds(ctx, st, at)
}

// Holds reports whether the log has the very message at a position.
func Holds(ctx context.Context, st *store.Store, p envelope.Position) (bool, error) {
	m, err := At(ctx, st, p.Seq)
	if errors.Is(err, store.ErrNotFound) {
		return false, nil
	}
	return err == nil && m.Time.Equal(p.Time), err
}

// Batch returns the next few messages after a sequence whose stored subject matches filter, or store.ErrNotFound.
func Batch(ctx context.Context, st *store.Store, filter string, after uint64) ([]store.Record, error) {
	return st.Batch(ctx, st.NS.LogStream(), filter, after+1)
}

// HasMisspelled reports whether the log has messages that were published under another spelling of a session's id. A
// worker moves them to the session's own subject.
func HasMisspelled(ctx context.Context, st *store.Store, session string) (bool, error) {
	for _, subject := range st.Log.Misspelled(session) {
		if _, err := st.Get(ctx, st.NS.LogStream(), store.Query{Last: subject}); !errors.Is(err, store.ErrNotFound) {
			return err == nil, err
		}
	}
	return false, nil
}

// Has reports whether the log has any message of a session. Unlike Last, it makes the server read no file.
func Has(ctx context.Context, st *store.Store, session string) (bool, error) {
	count, err := st.Count(ctx, st.NS.LogStream(), st.Log.Stored(session))
	return count > 0, err
}

// Last returns a session's newest message, from the leader, or store.ErrNotFound.
func Last(ctx context.Context, st *store.Store, session string) (envelope.Message, error) {
	r, err := st.Get(ctx, st.NS.LogStream(), store.Query{Last: st.Log.Stored(session)})
	return message(session, r), err
}

// PeekLast is Last from any replica, which may lag. It costs less.
func PeekLast(ctx context.Context, st *store.Store, session string) (envelope.Message, error) {
	if r, ok := st.Peek(ctx, st.NS.LogStream(), st.Log.Stored(session)); ok {
		return message(session, r), nil
	}
	return Last(ctx, st, session)
}

// Next returns a session's first message after a sequence, from the leader, or store.ErrNotFound.
func Next(ctx context.Context, st *store.Store, session string, after uint64) (envelope.Message, error) {
	r, err := st.Get(ctx, st.NS.LogStream(), store.Query{Seq: after + 1, Next: st.Log.Stored(session)})
	return message(session, r), err
}

// At returns the message at a sequence, whichever session it belongs to, or store.ErrNotFound.
func At(ctx context.Context, st *store.Store, seq uint64) (envelope.Message, error) {
	r, err := st.Get(ctx, st.NS.LogStream(), store.Query{Seq: seq})
	if err != nil {
		return envelope.Message{}, err
	}
	_, session, _, _ := st.Log.ParseStored(r.Subject)
	return message(session, r), nil
}

// Read calls fn with a session's messages after a sequence, through the one that was its last at the call. It returns nil
// only if it got there, or if fn returned store.Stop.
func Read(ctx context.Context, st *store.Store, session string, after uint64, fn func(envelope.Message) error) error {
	last, err := Last(ctx, st, session)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	if err == nil {
		err = readThrough(ctx, st, after, last, fn)
	}
	if errors.Is(err, store.Stop) {
		return nil
	}
	return err
}

func readThrough(ctx context.Context, st *store.Store, after uint64, last envelope.Message, fn func(envelope.Message) error) error {
	for after < last.Seq {
		if after+1 == last.Seq {
			return fn(last)
		}
		records, err := Batch(ctx, st, st.Log.Stored(last.Session), after)
		if errors.Is(err, store.ErrNotFound) {
			return ErrRemoved
		}
		if err != nil {
			return fmt.Errorf("reading the log: %w", err)
		}
		for _, r := range records {
			if r.Seq > last.Seq {
				return ErrRemoved
			}
			if err := fn(message(last.Session, r)); err != nil || r.Seq == last.Seq {
				return err
			}
			after = r.Seq
		}
	}
	return nil
}

// Follow reads some partitions of the log, or all of them if none are given, as store.Follow does. It sets the reader's
// Stream and Filters; st.Log.ParseStored tells a record's session.
func Follow(ctx context.Context, st *store.Store, partitions []int, r store.Reader) error {
	return st.Follow(ctx, onLog(st, partitions, r))
}

// Scan reads as Follow does, until nothing is pending.
func Scan(ctx context.Context, st *store.Store, partitions []int, r store.Reader) error {
	return st.Scan(ctx, onLog(st, partitions, r))
}

func onLog(st *store.Store, partitions []int, r store.Reader) store.Reader {
	r.Stream, r.Filters = st.NS.LogStream(), nil
	if len(partitions) < st.Log.Partitions {
		for _, partition := range partitions {
			r.Filters = append(r.Filters, st.Log.Filter(partition))
		}
	}
	return r
}
