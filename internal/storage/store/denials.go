package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"
)

// Denials turns a missing permission into the error of the call that needed it. NATS reports one only to the
// connection's error handler and drops the request, which to the caller looks like an outage that never ends.
type Denials struct {
	guards sync.Map // the keys are the *guard values of running calls
	// repliesDenied is set once the subscription for replies was denied. That is reported once, and concerns every request.
	repliesDenied atomic.Pointer[error]
}

type guard struct {
	mentions []string
	deny     context.CancelCauseFunc
}

// WatchDenials wraps the connection's error handler.
func WatchDenials(conn *nats.Conn) *Denials {
	d := new(Denials)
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
	return d
}

func (d *Denials) report(violation error, repliesDenied bool) {
	err := fmt.Errorf("%w; grant it to this NATS user", violation)
	if repliesDenied {
		d.repliesDenied.Store(&err)
	}
	for key := range d.guards.Range {
		g := key.(*guard)
		for _, mention := range g.mentions {
			if repliesDenied || strings.Contains(violation.Error(), mention) {
				g.deny(err)
			}
		}
	}
}

// Guard returns a context that ends if the server denies a subject, in a message that holds one of mentions. The
// caller passes its error through done, which puts the denial in its place.
func (d *Denials) Guard(parent context.Context, mentions ...string) (ctx context.Context, done func(error) error) {
	ctx, deny := context.WithCancelCause(parent)
	g := &guard{mentions, deny}
	d.guards.Store(g, nil)
	if err := d.repliesDenied.Load(); err != nil {
		deny(*err)
	}
	return ctx, func(err error) error {
		d.guards.Delete(g)
		if cause := context.Cause(ctx); err != nil && errors.Is(cause, nats.ErrPermissionViolation) {
			err = cause
		}
		deny(nil)
		return err
	}
}
