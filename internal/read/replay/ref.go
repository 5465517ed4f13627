package replay

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

// ErrNoRef means that a session has nothing under a ref, or that its log no longer holds it.
var ErrNoRef = errors.New("there is no such ref")

const (
	payloadRefPrefix = "payload-"
	payloadRefFormat = payloadRefPrefix + "%d-%d"
)

// IsLogRef reports whether a ref names a place in the log, and so may lead to any event, even one that no view shows.
func IsLogRef(ref string) bool { return strings.HasPrefix(ref, payloadRefPrefix) }

func payloadRef(at envelope.Position) string {
	return fmt.Sprintf(payloadRefFormat, at.Seq, at.Index)
}

// Refs returns a function that gives the whole JSON value behind a ref. It reads the session once, when it first needs to,
// and so knows no ref that is newer. It is not safe for concurrent use.
func Refs(ctx context.Context, st *store.Store, session string) func(ref string) (json.RawMessage, error) {
	load := sync.OnceValues(func() (*sessions.Fold, error) { return sessions.Current(ctx, st, session, nil) })
	return func(ref string) (json.RawMessage, error) { return resolve(ctx, st, session, ref, load) }
}

// ShownRef returns the value behind a ref of the session's present state, and ErrNoRef if a rewind has withdrawn it.
func ShownRef(ctx context.Context, st *store.Store, session, ref string) (json.RawMessage, error) {
	now, err := sessions.Current(ctx, st, session, nil)
	if err != nil {
		return nil, err
	}
	if source, err := now.Projector().Source(ref); source == nil || source.Withdrawn {
		return nil, cmp.Or(err, ErrNoRef)
	}
	return resolve(ctx, st, session, ref, func() (*sessions.Fold, error) { return now, nil })
}

func resolve(ctx context.Context, st *store.Store, session, ref string, load func() (*sessions.Fold, error)) (json.RawMessage, error) {
	var at envelope.Position
	if _, err := fmt.Sscanf(ref, payloadRefFormat, &at.Seq, &at.Index); err == nil && IsLogRef(ref) {
		e, err := eventAt(ctx, st, session, at)
		if err != nil {
			return nil, err
		}
		return e.Payload, nil
	}
	now, err := load()
	if err != nil {
		return nil, err
	}
	source, err := now.Projector().Source(ref)
	switch {
	case err != nil:
		return nil, err
	case source == nil:
		return nil, ErrNoRef
	case source.Whole != nil:
		return source.Whole, nil
	case source.Streamed:
		return streamedInput(ctx, now, source)
	}
	e, err := eventAt(ctx, st, session, source.Position)
	if err != nil {
		return nil, err
	}
	// A recreated log may have another event in that place.
	if value := source.Value(ref, e); value != nil && e.EventID == source.EventID {
		return value, nil
	}
	return nil, ErrNoRef
}

// eventAt returns one of a session's events, with its payload.
func eventAt(ctx context.Context, st *store.Store, session string, at envelope.Position) (*envelope.Event, error) {
	if at.Seq == 0 {
		return nil, ErrNoRef
	}
	m, err := eventlog.At(ctx, st, at.Seq)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	if err == nil && m.Session == session {
		for index, e := range new(envelope.Decoder).Events(m) {
			if index == at.Index {
				if err := inline(ctx, st, session, e); err != nil || len(e.Payload) > 0 {
					return e, err
				}
				break
			}
		}
	}
	return nil, ErrNoRef
}

// inline gives an event the payload that it has in the object store, if that is still there.
func inline(ctx context.Context, st *store.Store, session string, e *envelope.Event) error {
	if e.PayloadRef == "" {
		return nil
	}
	payload, err := st.Object(ctx, session, e.PayloadRef)
	if err == nil && jsonx.Valid(payload) {
		e.Payload, e.PayloadRef = payload, ""
	} else if !errors.Is(err, store.ErrNotFound) {
		return err
	}
	return nil
}

// streamedInput joins the deltas of arguments that no event gave whole. If they are no JSON, it returns them as text.
func streamedInput(ctx context.Context, now *sessions.Fold, source *projection.Source) (json.RawMessage, error) {
	type piece struct {
		sequence int64
		text     string
	}
	pieces, ended, number := []piece{{text: source.Start}}, false, int64(0)
	past, err := now.Earlier(ctx, func(o *projection.Outcome) {
		if o.Verdict != projection.Applied || o.Number < source.Number {
			return
		}
		if number = o.Number; o.ArgumentsOf == source.Tool {
			at := len(pieces)
			for o.Late && pieces[at-1].sequence > o.Event.Sequence {
				at--
			}
			pieces = slices.Insert(pieces, at, piece{o.Event.Sequence, string(o.Arguments)})
		}
		ended = ended || o.Ended == source.Tool
	}, func(s *sessions.Fold) bool { return s.Cursor().Count < source.Number })
	if err == nil {
		err = past.Advance(ctx, func(envelope.Message) bool { return !ended || number < source.LastLate })
	}
	var text []byte
	for _, piece := range pieces {
		text = append(text, piece.text...)
	}
	switch {
	case errors.Is(err, snapshot.ErrTrimmed):
		return nil, ErrNoRef
	case err != nil:
		return nil, err
	case jsonx.Deeper(text, envelope.MaxDepth) || !jsonx.Valid(text):
		return jsonx.AppendString(nil, text), nil
	}
	return jsonx.Compact(text), nil
}
