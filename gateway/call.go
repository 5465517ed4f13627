package gateway

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/agentfold/agentfold/internal/web/auth"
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
	if right != anyRight && !c.grant.Allows(right) {
		return errorf(http.StatusForbidden, "forbidden", "the token lacks the right %q", right)
	}
	return nil
}

// setSession makes a session the call's, if checkSession allows it.
func (c *call) setSession(id string) error {
	err := c.checkSession(id)
	if err == nil {
		c.session = id
	}
	return err
}

// checkSession checks an id and the token's scope. The refusal is the same whether or not the session exists.
func (c *call) checkSession(id string) error {
	if err := subjects.CheckSession(id); err != nil {
		return badRequest("%v", err)
	}
	if !c.grant.Covers(id) {
		return errorf(http.StatusForbidden, "forbidden", "the token is not for this session")
	}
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
func (c *call) number(name string, lowest, highest int64) (int64, error) {
	text := c.query.Get(name)
	if text == "" {
		return 0, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < lowest || n > highest {
		return 0, badRequest("%q must be a whole number from %d to %d", name, lowest, highest)
	}
	return n, nil
}

// resumeFrom returns the position at which a stream resumes. The header wins, because EventSource reuses its first URL.
func (c *call) resumeFrom(parameter string) string {
	return cmp.Or(c.r.Header.Get("Last-Event-ID"), c.query.Get(parameter))
}
