package gateway

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/agentfold/agentfold/internal/auth"
	"github.com/agentfold/agentfold/internal/jsonx"
	"github.com/agentfold/agentfold/subjects"
)

// call is one request, as a handler sees it.
type call struct {
	w     *response
	r     *http.Request
	query url.Values
	// ctx ends when the caller leaves, its token expires or the gateway stops; its cause says which.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// grant is nil on a public route.
	grant *auth.Grant
	// session is set once the grant is known to cover it.
	session string

	server   *Server
	out      *stream
	bodyRead bool
	// releases run when the call ends.
	releases []func()
}

// allow checks a right.
func (c *call) allow(right auth.Right) error {
	if right != anyRight && !c.grant.Has(right) {
		return errorf(http.StatusForbidden, "forbidden", "the token lacks the right %q", right)
	}
	return nil
}

// setSession checks an id and the token's scope. The refusal is the same whether or not the session exists.
func (c *call) setSession(id string) error {
	if err := subjects.CheckSession(id); err != nil {
		return badRequest("%v", err)
	}
	if !c.grant.Covers(id) {
		return errorf(http.StatusForbidden, "forbidden", "the token is not for this session")
	}
	c.session = id
	return nil
}

// wantsStream reports whether the caller asks for Server-Sent Events, on a route that can send them.
func (c *call) wantsStream() bool {
	return strings.Contains(c.r.Header.Get("Accept"), eventStreamType) || c.flag("live")
}

func (c *call) flag(name string) bool {
	on, _ := strconv.ParseBool(c.query.Get(name))
	return on
}

// number reads a whole number from the query: 0 if it is absent.
func (c *call) number(name string, least, most int64) (int64, error) {
	text := c.query.Get(name)
	if text == "" {
		return 0, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < least || n > most {
		return 0, badRequest("%q must be a whole number from %d to %d", name, least, most)
	}
	return n, nil
}

// resumeFrom returns where a stream goes on. EventSource repeats its first URL, so the header is the newer.
func (c *call) resumeFrom(parameter string) string {
	if id := c.r.Header.Get("Last-Event-ID"); id != "" {
		return id
	}
	return c.query.Get(parameter)
}

// body returns the request's body. A read fails once the call has ended. Unless idle is 0, it also fails after that long
// without a byte, or once the body is that far behind minBodyRate.
func (c *call) body(idle time.Duration) *bodyReader {
	stop := context.AfterFunc(c.ctx, func() { _ = c.w.control.SetReadDeadline(time.Now()) })
	c.releases = append(c.releases, func() { stop() })
	return &bodyReader{call: c, idle: idle, due: time.Now(), stop: stop}
}

// minBodyRate, in bytes a second, keeps a trickle from holding the memory of a body.
const minBodyRate = 8 << 10

type bodyReader struct {
	*call
	idle time.Duration
	due  time.Time // how far the bytes so far have paid for, at minBodyRate; never later than the last of them
	stop func() bool
}

func (b *bodyReader) Read(p []byte) (int, error) {
	if b.bodyRead {
		return 0, io.EOF
	}
	var deadline time.Time
	if b.idle > 0 {
		deadline = b.due.Add(b.idle)
	}
	_ = b.w.control.SetReadDeadline(deadline)
	if b.ctx.Err() != nil { // after the deadline was set, which may have undone the one that ends the call
		return 0, context.Cause(b.ctx)
	}
	n, err := b.r.Body.Read(p)
	b.due = b.due.Add(min(time.Duration(n)*time.Second/minBodyRate, time.Since(b.due)))
	switch {
	case errors.Is(err, io.EOF): // net/http now reads on, to notice a disconnect, and must not time out
		b.bodyRead = true
		b.stop()
		_ = b.w.control.SetReadDeadline(time.Time{})
	case err != nil:
		err = errBrokenBody
	}
	return n, err
}

// smallBody is the size up to which bodies are read with no limit but that on connections.
const smallBody = 1 << 20

// readBody returns a body of at most limit bytes. Only a few large ones are in memory at a time.
func (c *call) readBody(limit int64) ([]byte, error) {
	tooLarge := func() error {
		return errorf(http.StatusRequestEntityTooLarge, "too_large", "the body is larger than this route's limit of %d bytes", limit)
	}
	if c.r.ContentLength > limit {
		return nil, tooLarge()
	}
	body := c.body(c.server.stall)
	var data bytes.Buffer
	read := func(upTo int64) error {
		data.Grow(int(max(min(c.r.ContentLength, upTo)-int64(data.Len()), 0)) + bytes.MinRead)
		_, err := data.ReadFrom(io.LimitReader(body, upTo+1-int64(data.Len())))
		return err
	}
	err := read(min(limit, smallBody))
	if err == nil && data.Len() > smallBody && limit > smallBody {
		select {
		case c.server.largeBodies <- struct{}{}:
			c.releases = append(c.releases, func() { <-c.server.largeBodies })
			body.due = time.Now()
			err = read(limit)
		case <-time.After(c.server.stall):
			err = errorf(http.StatusServiceUnavailable, "busy", "the gateway is reading other large bodies; try again, or send at most 1 MiB at a time")
		case <-c.ctx.Done():
			err = context.Cause(c.ctx)
		}
	}
	if err == nil && int64(data.Len()) > limit {
		err = tooLarge()
	}
	return data.Bytes(), err
}

// decode reads a JSON object of at most limit bytes into v. An empty body is an empty object.
func (c *call) decode(v any, limit int64) error {
	data, err := c.readBody(limit)
	if data = bytes.TrimSpace(data); err != nil || len(data) == 0 {
		return err
	}
	switch {
	case !jsonx.Valid(data):
		return badRequest("the body is not valid JSON: %v", jsonx.Explain(data))
	case data[0] != '{':
		return badRequest("the body must be a JSON object")
	}
	err = jsonx.Unmarshal(data, v)
	if misfit, ok := errors.AsType[*json.SemanticError](err); ok {
		return badRequest("%q has the wrong type for this route", misfit.JSONPointer.LastToken())
	} else if err != nil {
		return badRequest("the body does not fit this route: %v", err)
	}
	return nil
}

// json answers with v.
func (c *call) json(status int, v any) error {
	data, err := jsonx.Marshal(v)
	if err == nil {
		c.send(status, data)
	}
	return err
}

// send answers with JSON text. A failed write means that the caller has gone, and leaves nothing to do.
func (c *call) send(status int, data []byte) {
	c.w.Header().Set("Content-Type", "application/json")
	c.w.Header().Set("Content-Length", strconv.Itoa(len(data)))
	c.w.WriteHeader(status)
	_, _ = c.w.Write(data)
}

// response notes the status, and gives every write a deadline, so that no caller holds a handler by not reading.
type response struct {
	http.ResponseWriter
	control *http.ResponseController
	stall   time.Duration
	status  int
}

func (w *response) WriteHeader(status int) {
	w.status = status
	_ = w.control.SetWriteDeadline(time.Now().Add(w.stall))
	w.ResponseWriter.WriteHeader(status)
}

// Write renews the deadline for each piece, so that a slow link is not taken for a stalled one.
func (w *response) Write(data []byte) (written int, err error) {
	const piece = 64 << 10
	if w.status == 0 {
		w.WriteHeader(http.StatusOK)
	}
	for n := 0; written < len(data) && err == nil; written += n {
		_ = w.control.SetWriteDeadline(time.Now().Add(w.stall))
		n, err = w.ResponseWriter.Write(data[written:min(written+piece, len(data))])
	}
	return written, err
}

// Unwrap serves http.ResponseController.
func (w *response) Unwrap() http.ResponseWriter { return w.ResponseWriter }
