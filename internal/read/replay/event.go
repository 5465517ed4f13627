package replay

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

// ErrNoEvent means that a session has no event with a number, or that its log no longer holds it.
var ErrNoEvent = errors.New("the session has no such event, or the log no longer holds it")

// Event returns the applied event with a number, which counts from 1, as a replay would. Unlike a replay, it also returns
// a request that has ended. now is the session as of the log's end.
func Event(ctx context.Context, now *sessions.Fold, number int64) (event json.RawMessage, err error) {
	if number < 1 || number > now.Cursor().Count {
		return nil, ErrNoEvent
	}
	past, err := now.Earlier(ctx, func(o *projection.Outcome) {
		if o.Verdict == projection.Applied && o.Number == number {
			event = encode(o, now.Head().SessionID)
		}
	}, func(f *sessions.Fold) bool { return f.Cursor().Count < number })
	if err == nil {
		err = past.Advance(ctx, func(envelope.Message) bool { return event == nil })
	}
	if errors.Is(err, snapshot.ErrTrimmed) || err == nil && event == nil {
		return nil, ErrNoEvent
	}
	return event, err
}
