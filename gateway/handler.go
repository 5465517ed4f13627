package gateway

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/agentfold/agentfold/internal/web/auth"
)

// ServeHTTP checks a request's origin, finds its route, checks its token, and calls the route's handler.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := &call{
		server: s, r: r, query: r.URL.Query(),
		w: &response{ResponseWriter: w, control: http.NewResponseController(w), stall: s.config.StallTimeout},
	}
	ctx, freeMemory := s.memory.Open(r.Context())
	defer freeMemory()
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	defer c.release()
	if r.ContentLength != 0 { // net/http reads a body that no handler has read, with no deadline of its own
		_ = c.w.control.SetReadDeadline(time.Now().Add(s.config.StallTimeout))
	}
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")

	name, err := s.dispatch(c)
	if c.out != nil {
		c.out.close()
	}
	cutShort := err != nil && c.w.status != 0 && c.out == nil
	if err != nil || c.w.status == 0 && c.ctx.Err() != nil {
		s.fail(c, name, err)
	}
	if c.out != nil && c.out.err == nil { // net/http still writes the last chunk, and the old deadline may have passed
		_ = c.w.control.SetWriteDeadline(time.Now().Add(time.Second))
	}
	s.metrics.requests.WithLabelValues(name, strconv.Itoa(max(c.w.status, http.StatusOK))).Inc()
	if cutShort { // break the connection, so that half a response does not pass for a whole one
		panic(http.ErrAbortHandler)
	}
}

// dispatch returns the route's name, for logs and metrics: unlike the URL, it holds no token and has few values.
func (s *Server) dispatch(c *call) (name string, err error) {
	const noRoute = "none"
	if err := s.guard.admit(c.w, c.r); err != nil {
		return noRoute, err
	}
	if isPreflight(c.r) {
		answerPreflight(c.w, c.r)
		return noRoute, nil
	}
	rt, err := findRoute(c.w, c.r)
	if err != nil {
		return noRoute, err
	}
	if err = c.authorize(rt); err == nil {
		err = rt.handle(s, c)
	}
	return rt.method + " " + rt.path, err
}

func (c *call) authorize(rt *route) (err error) {
	if rt.right == "" {
		return nil
	}
	if c.grant, err = c.server.guard.authenticate(c, rt); err != nil {
		return err
	}
	if !c.grant.Expires.IsZero() {
		expiry := time.AfterFunc(time.Until(c.grant.Expires), func() { c.cancel(auth.ErrExpired) })
		c.releases = append(c.releases, func() { expiry.Stop() })
	}
	if err := c.allow(rt.right); err != nil {
		return err
	}
	if rt.everySession && !c.grant.All {
		return errorf(http.StatusForbidden, "forbidden", `this route is about all sessions, and needs a token from "agentfold token --all"`)
	}
	if encoding := c.r.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return errorf(http.StatusUnsupportedMediaType, "unsupported_encoding", "send the body without a Content-Encoding")
	}
	if id := c.pathSession(); id != "" {
		return c.setSession(id)
	}
	return nil
}

// cancelOnStop ends the call when the gateway stops. It is for calls that would never end by themselves.
func (c *call) cancelOnStop() {
	stop := context.AfterFunc(c.server.running, func() {
		c.cancel(errStopping)
		_ = c.w.control.SetWriteDeadline(time.Now().Add(time.Second)) // frees the writer of a stalled viewer
	})
	c.releases = append(c.releases, func() { stop() })
}

func (c *call) release() {
	for _, release := range c.releases {
		release()
	}
	c.cancel(nil)
}
