package gateway

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/base/memory"
)

// body returns the request's body. A read fails once the call has ended. Unless idle is 0, it also fails after that long
// without a byte, or once the body is that far behind minBodyRate.
func (c *call) body(idle time.Duration) *bodyReader {
	stop := context.AfterFunc(c.ctx, func() { _ = c.w.control.SetReadDeadline(time.Now()) })
	c.releases = append(c.releases, func() { stop() })
	return &bodyReader{call: c, idle: idle, due: time.Now(), stop: stop}
}

// minBodyRate, in bytes a second, stops a very slow sender from holding a body's memory indefinitely.
const minBodyRate = 8 << 10

type bodyReader struct {
	*call
	idle time.Duration
	due  time.Time // when the bytes so far would have arrived at minBodyRate, but no later than they did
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

// bodyCopies is how many copies of a body are in memory at worst: as it came, decoded, and encoded again for NATS.
const bodyCopies = 4

// readBody returns a body of at most limit bytes. It reserves memory in steps as the body arrives, so that a caller cannot
// hold much of it just by naming a length.
func (c *call) readBody(limit int64) ([]byte, error) {
	tooLarge := func() error {
		return errorf(http.StatusRequestEntityTooLarge, "too_large", "the body is larger than this route's limit of %d bytes", limit)
	}
	if c.r.ContentLength > limit {
		return nil, tooLarge()
	} else if c.r.ContentLength >= 0 {
		limit = c.r.ContentLength
	}
	body := c.body(c.server.config.StallTimeout)
	var data []byte
	for _, step := range []int64{64 << 10, 1 << 20, 8 << 20, limit} {
		step = min(step, limit)
		if err := memory.Reserve(c.ctx, memory.Input, bodyCopies*int(step)); err != nil {
			return nil, err
		}
		body.due = time.Now()
		buffer := bytes.NewBuffer(append(make([]byte, 0, step+1+bytes.MinRead), data...))
		_, err := buffer.ReadFrom(io.LimitReader(body, step+1-int64(len(data))))
		if data = buffer.Bytes(); err != nil || int64(len(data)) <= step {
			return data, err
		}
	}
	return nil, tooLarge()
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
	return unmarshalBody(data, v)
}

func unmarshalBody(data []byte, v any) error {
	err := jsonx.Unmarshal(data, v)
	if wrongType, ok := errors.AsType[*json.SemanticError](err); ok {
		return badRequest("%q has the wrong type for this route", wrongType.JSONPointer.LastToken())
	} else if err != nil {
		return badRequest("the body does not fit this route: %v", err)
	}
	return nil
}
