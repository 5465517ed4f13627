package publisher

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/retry"
)

// Transport carries the messages of one session. Its functions make one attempt, and say whether to make another.
type Transport struct {
	// Limit is the most bytes in one message.
	Limit   int
	Backoff retry.Backoff
	// Send appends JSON Lines to the log, once however often it gets the same id. since is the time of the first attempt.
	Send func(ctx context.Context, id string, lines []byte, since time.Time) (seq uint64, again bool, err error)
	// StorePayload keeps a payload that fits no message. It is nil if the other end does that.
	StorePayload func(ctx context.Context, ref string, payload []byte) (again bool, err error)
}

// route is what a Publisher and a Batch have in common: a session, its transport, and the ids of its messages.
type route struct {
	Transport
	session  string
	idPrefix string
	messages uint64
}

func (r *route) nextID() string {
	r.messages++
	return r.idPrefix + strconv.FormatUint(r.messages, 36)
}

// encode adds an event to a queue and returns its size. After an error, the caller truncates the queue.
func (r *route) encode(q *packQueue, e *envelope.Event, check bool) (size int, err error) {
	if e == nil {
		return 0, errors.New("it is nil")
	}
	if size = q.push(r.Limit, e.AppendJSON); size > r.Limit {
		return 0, fmt.Errorf("it does not fit a message of %d bytes; put what is long into its payload", r.Limit)
	}
	if check {
		err = r.check(e)
	}
	return size, err
}

var decoders = sync.Pool{New: func() any { return new(envelope.Decoder) }}

// check returns what a worker would find wrong with an event.
func (r *route) check(e *envelope.Event) error {
	if e.SessionID != "" && e.SessionID != r.session {
		return fmt.Errorf("it names the session %q but is published to %q", e.SessionID, r.session)
	}
	decoder := decoders.Get().(*envelope.Decoder)
	defer decoders.Put(decoder)
	return decoder.Check(e)
}
