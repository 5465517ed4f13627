package gateway

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/agentfold/agentfold/adapter"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/write/ingest"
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
		Format: c.query.Get("format"), Prompt: c.query.Get("prompt"),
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
	read, err := ingest.Run(c.ctx, c.body(0), publisher, options)
	result.Accepted = read.Events
	result.count(s.metrics) // however the request ends

	// What was read is stored also if the request has ended, and with it the word that its runtime is lost.
	flush, cancel := ingest.Linger(c.ctx)
	defer cancel()
	if err = errors.Join(err, publisher.Close(flush)); err == nil {
		return result.reply(c)
	}
	if wrong, ok := errors.AsType[*adapter.FormatError](err); ok {
		if wrong.Found != "" {
			return errorf(http.StatusBadRequest, "wrong_format", "line %d is not in the format %s; use ?format=%s", wrong.Line, wrong.Asked, wrong.Found)
		}
		return errorf(http.StatusBadRequest, "wrong_format", "%v", wrong)
	}
	return err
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

func (r *receipt) reply(c *call) error {
	if r.Rejected == 0 {
		return c.json(http.StatusOK, r)
	}
	r.Error = errorf(http.StatusBadRequest, "invalid_events", "line %d: %s (%d refused, %d stored)", r.Invalid[0].Line, r.Invalid[0].Reason, r.Rejected, r.Accepted)
	if r.forbidden {
		r.Error.status, r.Error.Code = http.StatusForbidden, "forbidden_events"
	}
	return c.json(r.Error.status, r)
}
