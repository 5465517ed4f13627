package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/agentfold/agentfold/adapter"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/write/ingest"
	"github.com/agentfold/agentfold/internal/write/pool"
	"github.com/agentfold/agentfold/projection"
)

func (s *Server) publish(c *call) error {
	if c.query.Has("format") {
		return s.publishStream(c)
	}
	if c.query.Has("prompt") || c.query.Has("newEpoch") {
		return badRequest(`"prompt" and "newEpoch" need a "format"`)
	}
	return s.publishBatch(c)
}

// publishStream publishes each record of a body as it arrives, for as long as the runtime lives.
func (s *Server) publishStream(c *call) error {
	var result receipt
	options := ingest.Options{NewEpoch: c.flag("newEpoch"), Lease: projection.DefaultLease, Options: adapter.Options{
		Format: c.query.Get("format"), Prompt: c.query.Get("prompt"), Recorded: c.r.ContentLength > 0,
		OnBadLine: func(bad adapter.BadLine) { result.reject(bad.Line, bad.Cause) },
		Validate: func(e *envelope.Event) error {
			if e.SessionID != "" && e.SessionID != c.session {
				return fmt.Errorf("it names the session %q but was published to %q", e.SessionID, c.session)
			}
			return vet(e)
		},
	}}
	if err := options.Check(); err != nil {
		return badRequest("%v", err)
	}
	publisher, err := s.client.Publisher(c.session)
	if err != nil {
		return err
	}
	c.cancelOnStop()
	sink := &fencedSink{Sink: publisher, fences: s.fences, session: c.session}
	read, err := ingest.Run(c.ctx, c.body(0), sink, options)
	result.Accepted = read.Events
	result.count(s.metrics) // however the request ends

	// Even if the request has ended, store what was read, and the event that reports the runtime as lost.
	flush, cancel := ingest.Linger(c.ctx)
	defer cancel()
	if err = errors.Join(err, publisher.Close(flush)); err == nil {
		if err = sink.check(flush); err == nil {
			result.conclude(c.session)
			return result.reply(c)
		}
	}
	if wrong, ok := errors.AsType[*adapter.FormatError](err); ok {
		if wrong.Found != "" {
			return errorf(http.StatusBadRequest, "wrong_format", "line %d is not in the format %s; use ?format=%s", wrong.Line, wrong.Asked, wrong.Found)
		}
		return errorf(http.StatusBadRequest, "wrong_format", "%v", wrong)
	}
	return err
}

// fenceInterval is how often a stream of events is checked for fencing.
const fenceInterval = 250 * time.Millisecond

// fencedSink fails once the sender of its events has been fenced.
type fencedSink struct {
	adapter.Sink
	fences  *fences
	session string

	sender  pool.Sender
	latest  envelope.Event // what identifies the last event of the sender's own epoch
	checked time.Time
}

func (f *fencedSink) Publish(ctx context.Context, events ...*envelope.Event) error {
	if err := f.Sink.Publish(ctx, events...); err != nil {
		return err
	}
	for _, e := range events {
		if f.sender.Note(e) {
			f.latest = envelope.Event{Type: e.Type, EventID: e.EventID, Epoch: e.Epoch, RuntimeID: e.RuntimeID, Sequence: e.Sequence}
		}
	}
	if f.latest.Epoch.IsZero() || time.Since(f.checked) < fenceInterval {
		return nil
	}
	return f.check(ctx)
}

func (f *fencedSink) check(ctx context.Context) error {
	defer func() { f.checked = time.Now() }()
	if f.fences.fenced(ctx, f.session, &f.latest) {
		return pool.Fenced(f.session)
	}
	return nil
}

// forbiddenError is the fault of an event that is well formed, but not a publisher's to send.
type forbiddenError struct{ error }

// vet keeps the right to publish from forging an answer or a deletion, and from naming a stored payload.
func vet(e *envelope.Event) error {
	switch {
	case envelope.IsControl(e.Type):
		return forbiddenError{fmt.Errorf("a publisher may not send %s", e.Type)}
	case e.PayloadRef != "":
		return forbiddenError{errors.New(`a publisher may not set "payloadRef"; send the payload itself`)}
	}
	return nil
}

// receipt is the reply to a publisher. Whatever its status, the valid events have been stored.
type receipt struct {
	Error    *httpError `json:"error,omitempty"`
	Accepted int        `json:"accepted"`
	Rejected int        `json:"rejected"`
	Invalid  []badLine  `json:"invalid,omitempty"`
	// Fenced is the sender's epoch, if that has been replaced.
	Fenced envelope.Epoch `json:"fenced,omitzero"`

	forbidden bool
}

type badLine struct {
	Line   int    `json:"line"`
	Reason string `json:"reason"`
}

func (r *receipt) reject(line int, cause error) {
	if r.Rejected++; r.Rejected <= maxBadLines {
		r.Invalid = append(r.Invalid, badLine{line, cause.Error()})
	}
	r.forbidden = r.forbidden || errors.As(cause, new(forbiddenError))
}

func (r *receipt) count(m *metrics) {
	m.accepted.Add(float64(r.Accepted))
	m.rejected.Add(float64(r.Rejected))
}

// conclude sets the error, if there is one.
func (r *receipt) conclude(session string) {
	switch {
	case !r.Fenced.IsZero():
		r.Error = classify(pool.Fenced(session))
	case r.Rejected > 0:
		r.Error = errorf(http.StatusBadRequest, "invalid_events", "line %d: %s (%d refused, %d stored)", r.Invalid[0].Line, r.Invalid[0].Reason, r.Rejected, r.Accepted)
		if r.forbidden {
			r.Error.status, r.Error.Code = http.StatusForbidden, "forbidden_events"
		}
	}
}

func (r *receipt) status() int {
	if r.Error != nil {
		return r.Error.status
	}
	return http.StatusOK
}

func (r *receipt) reply(c *call) error { return c.json(r.status(), r) }
