package replay

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/storage/store"
)

// A tenant's NATS user cannot read the log, so it asks a worker for the values behind refs, on the session's Sync subject.

const (
	refsPerRequest = 256
	askTimeout     = 10 * time.Second
	askPatience    = time.Minute
)

// ValuesRequest asks for the values behind refs, and for the first of them only from a byte on.
type ValuesRequest struct {
	Refs   []string `json:"refs"`
	Offset int      `json:"offset,omitzero"`
}

// ValuesReply has a piece for each of the first refs. Only the last piece can end before its value does.
type ValuesReply struct {
	Values []valuePiece `json:"values"`
}

type valuePiece struct {
	Data []byte `json:"data,omitempty"`
	Size int    `json:"size"` // of the whole value, or 0 if there is none
}

// Values answers a request with as much as fits a message of maxPayload bytes. A ref to a place in the log has no value
// here, since it could lead to an event that a replay leaves out.
func Values(ctx context.Context, st *store.Store, session string, request ValuesRequest, maxPayload int) (reply ValuesReply, err error) {
	const perPiece = 32
	fetch, offset, room := Refs(ctx, st, session), request.Offset, maxPayload/2 // base64 adds a third
	for _, ref := range request.Refs {
		var value []byte
		if !IsLogRef(ref) {
			if value, err = fetch(ref); err != nil && !errors.Is(err, ErrNoRef) {
				return reply, err
			}
		}
		rest := value[min(offset, len(value)):]
		reply.Values = append(reply.Values, valuePiece{rest[:min(len(rest), room)], len(value)})
		if offset, room = 0, room-len(rest)-perPiece; room <= 0 {
			break
		}
	}
	return reply, nil
}

// AskValues gets the values behind refs from the workers. It leaves out those that are no longer stored.
func AskValues(ctx context.Context, st *store.Store, session string, refs []string) (map[string]json.RawMessage, error) {
	values := map[string]json.RawMessage{}
	var started valuePiece // what has come of the first ref's value
	for len(refs) > 0 {
		asked := refs[:min(len(refs), refsPerRequest)]
		reply, err := ask(ctx, st, session, ValuesRequest{asked, len(started.Data)})
		if err != nil {
			return nil, err
		}
		if len(reply.Values) == 0 || len(reply.Values) > len(asked) {
			return nil, errors.New("a worker answered with no values; upgrade the workers")
		}
		for _, piece := range reply.Values {
			if len(started.Data) > 0 && piece.Size != started.Size { // it has grown or been replaced, so start it again
				started = valuePiece{}
				break
			}
			if started.Data, started.Size = append(started.Data, piece.Data...), piece.Size; len(started.Data) < started.Size {
				break
			}
			if started.Size > 0 {
				values[refs[0]] = started.Data
			}
			refs, started = refs[1:], valuePiece{}
		}
	}
	return values, nil
}

// ask sends one request, and again while no worker is available, for up to askPatience.
func ask(ctx context.Context, st *store.Store, session string, request ValuesRequest) (ValuesReply, error) {
	var reply struct {
		ValuesReply
		Error *struct {
			Code    string `json:"code"`
			Message string `json:"message"`
		} `json:"error"`
	}
	start := time.Now()
	err := retry.Backoff{Min: 50 * time.Millisecond, Max: time.Second}.Do(ctx, func() (again bool, err error) {
		attempt, cancel := context.WithTimeout(ctx, askTimeout+time.Since(start))
		defer cancel()
		patient := time.Since(start) < askPatience
		msg, err := st.Conn.RequestWithContext(attempt, st.NS.Sync(session), jsonx.Must(&request))
		if err != nil {
			return patient && !errors.Is(err, nats.ErrConnectionClosed), fmt.Errorf("no worker answered: %w", err)
		}
		reply.Error = nil
		if err := jsonx.Unmarshal(msg.Data, &reply); err != nil || reply.Error == nil {
			return false, err
		}
		return patient && reply.Error.Code == "unavailable", errors.New(reply.Error.Message)
	})
	return reply.ValuesReply, err
}
