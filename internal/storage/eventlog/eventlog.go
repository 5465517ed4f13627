// Package eventlog reads a namespace's log: one session's messages, its live tail, or whole partitions.
package eventlog

import (
	"context"
	"errors"
	"fmt"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/storage/store"
)

// ErrRewound means that the log was recreated or lost its tail, so it does not continue from the reader's position.
var ErrRewound = store.ErrRewound

// ErrRemoved means that a session's messages were purged or trimmed while they were being read.
var ErrRemoved = errors.New("the session's events were removed while they were being read")

func message(session string, r store.Record) envelope.Message {
	return envelope.Message{Session: session, Seq: r.Seq, Time: r.Time, Data: r.Data}
}

func streamOf(st *store.Store, session string) string {
	return st.Log.Stream(st.Log.Partition(session))
}

// Last returns a session's newest message, from the leader, or store.ErrNotFound.
func Last(ctx context.Context, st *store.Store, session string) (envelope.Message, error) {
	r, err := st.Get(ctx, streamOf(st, session), store.Query{Last: st.Log.Stored(session)})
	return message(session, r), err
}

// First returns a session's oldest message, from the leader, or store.ErrNotFound.
func First(ctx context.Context, st *store.Store, session string) (envelope.Message, error) {
	return Next(ctx, st, session, 0)
}

// Next returns a session's first message after a sequence, from the leader, or store.ErrNotFound.
func Next(ctx context.Context, st *store.Store, session string, after uint64) (envelope.Message, error) {
	r, err := st.Get(ctx, streamOf(st, session), store.Query{Seq: after + 1, Next: st.Log.Stored(session)})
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
// only if it got there.
func Read(ctx context.Context, st *store.Store, session string, after uint64, fn func(envelope.Message) error) error {
	last, err := Last(ctx, st, session)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	return readThrough(ctx, st, after, last, fn)
}

func readThrough(ctx context.Context, st *store.Store, after uint64, last envelope.Message, fn func(envelope.Message) error) error {
	stream, subject := streamOf(st, last.Session), st.Log.Stored(last.Session)
	for after < last.Seq {
		if after+1 == last.Seq {
			return fn(last)
		}
		records, err := st.Batch(ctx, stream, subject, after+1)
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
	return st.Follow(ctx, aim(st, partitions, r))
}

// Scan is Follow until nothing is pending.
func Scan(ctx context.Context, st *store.Store, partitions []int, r store.Reader) error {
	return st.Scan(ctx, aim(st, partitions, r))
}

func aim(st *store.Store, partitions []int, r store.Reader) store.Reader {
	r.Stream, r.Filters = st.NS.LogStream(), nil
	if len(partitions) < st.Log.Partitions {
		for _, partition := range partitions {
			r.Filters = append(r.Filters, st.Log.Filter(partition))
		}
	}
	return r
}
