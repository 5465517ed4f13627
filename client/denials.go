package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/nats-io/nats.go"
)

// denials turns a missing permission into the error of the call that needed it. NATS reports one only to the
// connection's error handler and drops the request, which to the caller looks like an outage that never ends.
type denials struct {
	guards registry[*guard]
	// deaf is set once the subscription for replies was denied. That is reported once, and concerns every request.
	deaf atomic.Pointer[error]
}

type guard struct {
	mentions []string
	deny     context.CancelCauseFunc
}

func (d *denials) listen(conn *nats.Conn) {
	replies := `Subscription to "` + cmp.Or(conn.Opts.InboxPrefix, "_INBOX") + "."
	next := conn.ErrorHandler()
	conn.SetErrorHandler(func(conn *nats.Conn, sub *nats.Subscription, err error) {
		if errors.Is(err, nats.ErrPermissionViolation) {
			d.report(err, strings.Contains(err.Error(), replies))
		}
		if next != nil {
			next(conn, sub, err)
		}
	})
}

func (d *denials) report(violation error, deaf bool) {
	err := fmt.Errorf("%w; grant it to this NATS user", violation)
	if deaf {
		d.deaf.Store(&err)
	}
	for _, g := range d.guards.list() {
		for _, mention := range g.mentions {
			if deaf || strings.Contains(violation.Error(), mention) {
				g.deny(err)
			}
		}
	}
}

// guard returns a context that ends if the server denies a subject, in a message that holds one of mentions. The
// caller passes its error through done, which puts the denial in its place.
func (d *denials) guard(parent context.Context, mentions ...string) (ctx context.Context, done func(error) error) {
	ctx, deny := context.WithCancelCause(parent)
	g := &guard{mentions, deny}
	d.guards.add(g)
	if err := d.deaf.Load(); err != nil {
		deny(*err)
	}
	return ctx, func(err error) error {
		d.guards.remove(g)
		if cause := context.Cause(ctx); err != nil && errors.Is(cause, nats.ErrPermissionViolation) {
			err = cause
		}
		deny(nil)
		return err
	}
}
