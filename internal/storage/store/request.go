package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/zeebo/xxh3"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/base/retry"
)

const (
	// retryFor is how long a call goes on retrying.
	retryFor = 30 * time.Second
	// electionTime is how long a stream may be without a leader after a crash.
	electionTime = 12 * time.Second
)

// The server's error codes, from its errors.json.
const (
	codeAccountFull      jetstream.ErrorCode = 10002
	codeNoPeers          jetstream.ErrorCode = 10005
	codeNoResources      jetstream.ErrorCode = 10023
	codeTooManyConsumers jetstream.ErrorCode = 10026
	codeTooManyStreams   jetstream.ErrorCode = 10027
	codeNoMessage        jetstream.ErrorCode = 10037
	codeNoAccount        jetstream.ErrorCode = 10039
	codeNoStorage        jetstream.ErrorCode = 10047
	codeInvalidConfig    jetstream.ErrorCode = 10052
	codeNameInUse        jetstream.ErrorCode = 10058
	codeNoStream         jetstream.ErrorCode = 10059
	codeSubjectsOverlap  jetstream.ErrorCode = 10065
	codeWrongSequence    jetstream.ErrorCode = 10071
	codeNotClustered     jetstream.ErrorCode = 10074
	codeStoreFailed      jetstream.ErrorCode = 10077
	codeStreamOffline    jetstream.ErrorCode = 10118
	codeNoTier           jetstream.ErrorCode = 10120
	codeDuplicateBusy    jetstream.ErrorCode = 10158
	codeSubjectBusy      jetstream.ErrorCode = 10164
)

func errorCode(err error) jetstream.ErrorCode {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		return api.ErrorCode
	}
	return 0
}

// translateError turns a server's refusal into one of this package's errors, where one fits.
func translateError(stream string, api *jetstream.APIError) error {
	switch api.ErrorCode {
	case codeNoStream:
		return fmt.Errorf("there is no stream %s; %w", stream, ErrNotSetUp)
	case codeNoMessage:
		return ErrNotFound
	case codeTooManyConsumers:
		return consumerLimitError(stream)
	case codeNoAccount:
		return unfit("JetStream is not enabled for this account; enable it, or on a leaf node set AGENTFOLD_NATS_DOMAIN to the domain of its hub")
	case codeStoreFailed:
		if strings.Contains(api.Description, "closed") { // the server is shutting down
			return api
		}
		fallthrough
	case codeAccountFull, codeNoResources, codeNoStorage:
		return fmt.Errorf("%w (%s)", ErrFull, api.Description)
	}
	return api
}

// deletedError is ErrNotSetUp for a stream that the Store has seen. The namespace is right then, and the caller may
// well be the worker that ErrNotSetUp advises to start.
type deletedError string

func (e deletedError) Error() string {
	return "the stream " + string(e) + " was deleted; any running worker creates it again"
}

func (deletedError) Is(target error) bool { return target == ErrNotSetUp }

// consumerLimitError is the ErrUnavailable of a stream that has all the consumers that it may have.
type consumerLimitError string

func (e consumerLimitError) Error() string {
	return "the stream " + string(e) + " has reached its limit of consumers; try again, or raise max_consumers on the account and on the stream"
}

func (consumerLimitError) Is(target error) bool { return target == ErrUnavailable }

// isRetryable reports whether the same request may succeed in a moment.
func isRetryable(err error) bool {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		switch api.ErrorCode {
		case codeSubjectBusy, codeDuplicateBusy, codeStreamOffline, codeNoPeers:
			return true
		}
		return api.Code == 503 || api.Code == 429
	}
	return errors.Is(err, nats.ErrTimeout) || errors.Is(err, nats.ErrNoResponders) || errors.Is(err, nats.ErrReconnectBufExceeded)
}

// withRetries calls attempt until it succeeds or fails for good. A deposed leader drops requests without a word, so
// attempts get little time while an election may be the cause, and more once a slow server is the likelier one.
func withRetries(ctx context.Context, attempt func(timeout time.Duration) error) error {
	start, timeout := time.Now(), time.Second
	return retry.Backoff{Min: time.Millisecond, Max: 200 * time.Millisecond}.Do(ctx, func() (bool, error) {
		err := attempt(timeout)
		if err == nil || !isRetryable(err) {
			return false, err
		}
		if spent := time.Since(start); spent > retryFor {
			return false, fmt.Errorf("%w (%w)", ErrUnavailable, err)
		} else if spent > electionTime {
			timeout = retryFor / 3
		}
		return true, nil
	})
}

// request is one attempt. It returns nats.ErrTimeout if that ran out of time, and the context's error if the caller did.
func (s *Store) request(ctx context.Context, msg *nats.Msg, timeout time.Duration) (*nats.Msg, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if s.Conn.IsReconnecting() {
		return nil, nats.ErrTimeout // the client would buffer the request, and send it when nobody waits for it any more
	}
	attempt, cancel := context.WithTimeout(ctx, timeout+time.Duration(len(msg.Data))*time.Second/(256<<10))
	defer cancel()
	reply, err := s.Conn.RequestMsgWithContext(attempt, msg)
	switch {
	case err == nil:
		return reply, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case isConnectionLoss(err):
		return nil, nats.ErrTimeout
	case attempt.Err() == nil:
		return nil, err
	}
	return nil, cmp.Or(s.denied(msg.Subject), nats.ErrTimeout)
}

// denied explains a request that got no reply, if it can: the server reports a missing permission on the connection.
func (s *Store) denied(subject string) error {
	if last := s.Conn.LastError(); errors.Is(last, nats.ErrPermissionViolation) && strings.Contains(last.Error(), strconv.Quote(subject)) {
		return fmt.Errorf("this NATS user may not publish to %s; grant it that: %w", subject, nats.ErrPermissionViolation)
	}
	return nil
}

// isConnectionLoss reports whether the connection broke under a request. One that fills the client's buffer is written at once, and
// so gets the socket's own error.
func isConnectionLoss(err error) bool {
	_, socket := errors.AsType[*net.OpError](err)
	return socket || errors.Is(err, net.ErrClosed) || errors.Is(err, io.ErrClosedPipe) || errors.Is(err, nats.ErrDisconnected)
}

// apiReply is what every reply of the JetStream API has.
type apiReply struct {
	Error *jetstream.APIError `json:"error"`
}

func (r *apiReply) takeError() (err *jetstream.APIError) {
	err, r.Error = r.Error, nil
	return err
}

type replier interface{ takeError() *jetstream.APIError }

// api calls the JetStream API about a stream, with retries.
func (s *Store) api(ctx context.Context, stream, endpoint string, request any, reply replier) error {
	return withRetries(ctx, func(timeout time.Duration) error { return s.apiOnce(ctx, stream, endpoint, request, reply, timeout) })
}

func (s *Store) apiOnce(ctx context.Context, stream, endpoint string, request any, reply replier, timeout time.Duration) (err error) {
	msg := &nats.Msg{Subject: s.apiSubject(endpoint)}
	if request != nil {
		if msg.Data, err = json.Marshal(request); err != nil {
			return err
		}
	}
	answer, err := s.request(ctx, msg, timeout)
	if errors.Is(err, nats.ErrNoResponders) {
		err = cmp.Or(s.explainSilence(), err)
	}
	if err != nil {
		return err
	}
	s.answered.Store(true)
	decode := json.Unmarshal // which the client library's types are made for
	if _, large := reply.(*messageReply); large {
		decode = jsonx.Unmarshal
	}
	if err := decode(answer.Data, reply); err != nil {
		return fmt.Errorf("reading the reply to %s: %w", msg.Subject, err)
	}
	if refusal := reply.takeError(); refusal != nil {
		if refusal.ErrorCode == codeNoStream && s.ids[stream] != "" {
			return deletedError(stream)
		}
		return translateError(stream, refusal)
	}
	return nil
}

// publish stores a message, with retries. maybeStored says that an attempt went unanswered, and so may have been stored too.
func (s *Store) publish(ctx context.Context, stream string, msg *nats.Msg) (seq uint64, maybeStored bool, err error) {
	msg.Subject = s.writeSubject(msg.Subject)
	err = withRetries(ctx, func(timeout time.Duration) error {
		answer, err := s.request(ctx, msg, timeout)
		if errors.Is(err, nats.ErrNoResponders) {
			// Nobody listens during an election, and nobody ever will if the stream is gone.
			if err := s.apiOnce(ctx, stream, "STREAM.INFO."+stream, nil, &apiReply{}, timeout/4); errors.Is(err, ErrNotSetUp) {
				return err
			}
		}
		if err != nil {
			maybeStored = true
			return err
		}
		var ack struct {
			Error *jetstream.APIError `json:"error"`
			Seq   uint64              `json:"seq"`
		}
		if err := jsonx.Unmarshal(answer.Data, &ack); err != nil || ack.Error == nil && ack.Seq == 0 {
			return fmt.Errorf("something other than the stream %s answers on its subjects; stop that subscriber", stream)
		}
		if ack.Error != nil {
			return translateError(stream, ack.Error)
		}
		seq = ack.Seq
		return nil
	})
	return seq, maybeStored, err
}

// publishOnce publishes under a message id. The server compares ids across the stream, so the subject goes into it, and
// it is hashed because a caller's id may hold what a header cannot.
func (s *Store) publishOnce(ctx context.Context, stream, subject, id string, data []byte, header nats.Header) (uint64, error) {
	if id == "" {
		id = rand.Text()
	}
	header.Set(jetstream.MsgIDHeader, fmt.Sprintf("%x", xxh3.HashString128(subject+" "+id).Bytes()))
	seq, _, err := s.publish(ctx, stream, &nats.Msg{Subject: subject, Data: data, Header: header})
	return seq, err
}
