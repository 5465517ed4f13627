package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/base/memory"
	"github.com/agentfold/agentfold/internal/read/list"
	"github.com/agentfold/agentfold/internal/read/replay"
	"github.com/agentfold/agentfold/internal/read/search"
	"github.com/agentfold/agentfold/internal/state/inbox"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/web/auth"
	"github.com/agentfold/agentfold/internal/web/chat"
	"github.com/agentfold/agentfold/snapshot"
)

// httpError is an error response. Code is stable; Message is for a person.
type httpError struct {
	status  int
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (e *httpError) Error() string { return e.Message }

func errorf(status int, code, format string, args ...any) *httpError {
	return &httpError{status, code, fmt.Sprintf(format, args...)}
}

func badRequest(format string, args ...any) *httpError {
	return errorf(http.StatusBadRequest, "bad_request", format, args...)
}

// statusGone is nginx's number for a caller that left before its answer. Only the metrics see it.
const statusGone = 499

var (
	errGone       = errorf(statusGone, "gone", "the caller has gone")
	errBrokenBody = errorf(http.StatusBadRequest, "broken_body", "the body stalled or was cut short; send it again")
	errInternal   = errorf(http.StatusInternalServerError, "internal", "the gateway failed; its log has the cause")
	errStopping   = errorf(http.StatusServiceUnavailable, "stopping", "this gateway is stopping; try again")
)

// knownErrors are the errors of other packages whose text is meant for the caller.
var knownErrors = []struct {
	err    error
	status int
	code   string
}{
	{auth.ErrExpired, http.StatusUnauthorized, "token_expired"},
	{client.ErrInvalidEvent, http.StatusBadRequest, "bad_request"},
	{inbox.ErrBadPosition, http.StatusBadRequest, "bad_request"},
	{list.ErrBadQuery, http.StatusBadRequest, "bad_request"},
	{chat.ErrInvalid, http.StatusBadRequest, "bad_request"},
	{chat.ErrTooLarge, http.StatusRequestEntityTooLarge, "too_large"},
	{chat.ErrOutdated, http.StatusConflict, "outdated"},
	{chat.ErrUnknownAction, http.StatusNotFound, "no_action"},
	{search.ErrBadQuery, http.StatusBadRequest, "bad_request"},
	{replay.ErrNoEvent, http.StatusNotFound, "no_event"},
	{client.ErrNoSession, http.StatusNotFound, "no_session"},
	{client.ErrSessionExists, http.StatusConflict, "session_exists"},
	{client.ErrNoMessage, http.StatusNotFound, "no_message"},
	{snapshot.ErrTrimmed, http.StatusConflict, "trimmed"},
	{store.ErrTooManyMessages, http.StatusRequestEntityTooLarge, "too_large"},
	{client.ErrNoFile, http.StatusNotFound, "no_file"},
	{client.ErrNoRef, http.StatusNotFound, "no_ref"},
	{client.ErrNoAction, http.StatusNotFound, "no_action"},
	{client.ErrAlreadyAnswered, http.StatusConflict, "already_answered"},
	{client.ErrActionEnded, http.StatusGone, "action_ended"},
	{client.ErrNoTurn, http.StatusConflict, "no_turn"},
	{client.ErrNoPrompt, http.StatusConflict, "no_prompt"},
	{client.ErrBusy, http.StatusConflict, "busy"},
	{client.ErrDeleted, http.StatusGone, "deleted"},
	{client.ErrTaken, http.StatusConflict, "taken"},
	{client.ErrFenced, http.StatusConflict, "fenced"},
	{snapshot.ErrBadCursor, http.StatusBadRequest, "bad_cursor"},
	{snapshot.ErrNoPage, http.StatusNotFound, "no_page"},
	{snapshot.ErrDamaged, http.StatusInternalServerError, "damaged"},
	{snapshot.ErrNewer, http.StatusInternalServerError, "newer_format"},
	{memory.ErrBusy, http.StatusServiceUnavailable, "busy"},
	{memory.ErrTooLarge, http.StatusRequestEntityTooLarge, "too_large"},
	{store.ErrFull, http.StatusInsufficientStorage, "store_full"},
	{store.ErrUnavailable, http.StatusServiceUnavailable, "unavailable"},
	{store.ErrNotSetUp, http.StatusServiceUnavailable, "unavailable"},
	{client.ErrClosed, http.StatusServiceUnavailable, "unavailable"},
	{nats.ErrConnectionClosed, http.StatusServiceUnavailable, "unavailable"},
	{context.DeadlineExceeded, http.StatusServiceUnavailable, "unavailable"},
	{context.Canceled, statusGone, "gone"},
}

// classify returns the response for an error, or nil if the error is unexpected.
func classify(err error) *httpError {
	if refusal, ok := errors.AsType[*httpError](err); ok {
		return refusal
	}
	for _, known := range knownErrors {
		if errors.Is(err, known.err) {
			return &httpError{known.status, known.code, err.Error()}
		}
	}
	return nil
}

// fail answers with an error, unless the response has begun.
func (s *Server) fail(c *call, route string, err error) {
	// If the call has ended, that is why it failed. But net/http also ends it, with no cause, when its body stalls.
	if cause := context.Cause(c.ctx); cause != nil && (!errors.Is(cause, context.Canceled) || !errors.Is(err, errBrokenBody)) {
		err = cause
	} else if s.running.Err() != nil && errors.Is(err, context.Canceled) { // the work that it waited for has stopped
		err = errStopping
	}
	refusal := classify(err)
	if refusal == nil {
		s.config.Logger.Error("request failed", "route", route, "session", c.session, "error", err)
		refusal = errInternal
	}
	if c.w.status != 0 {
		return
	}
	switch refusal.status {
	case http.StatusUnauthorized:
		c.w.Header().Set("WWW-Authenticate", "Bearer")
	case http.StatusServiceUnavailable:
		c.w.Header().Set("Retry-After", "1")
	}
	if c.r.ContentLength != 0 && !c.bodyRead { // or net/http would wait for the body before it sends the refusal
		c.w.Header().Set("Connection", "close")
	}
	_ = c.json(refusal.status, struct {
		Error *httpError `json:"error"`
	}{refusal})
}
