package gateway

import (
	"net/http"
	"strconv"
	"time"

	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// json answers with v.
func (c *call) json(status int, v any) error {
	data, err := jsonx.Marshal(v)
	if err == nil {
		c.send(status, data)
	}
	return err
}

// result answers with v and the status 200, or returns err. It takes a function's two results as they are.
func (c *call) result(v any, err error) error {
	if err != nil {
		return err
	}
	return c.json(http.StatusOK, v)
}

// send answers with JSON text. A failed write means that the caller has gone, and leaves nothing to do.
func (c *call) send(status int, data []byte) {
	c.w.Header().Set("Content-Type", "application/json")
	c.w.Header().Set("Content-Length", strconv.Itoa(len(data)))
	c.w.WriteHeader(status)
	_, _ = c.w.Write(data)
}

// response records the status, and gives every write a deadline, so that a caller who stops reading cannot block a handler.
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
