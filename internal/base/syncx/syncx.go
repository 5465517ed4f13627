// Package syncx has the ways of waiting that the standard library lacks.
package syncx

import (
	"context"
	"sync"
	"time"
)

// Signal is a condition variable whose wait ends with a context. Its owner's mutex guards it.
type Signal struct{ changed chan struct{} }

// Notify wakes everyone who waits.
func (s *Signal) Notify() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

// Wait releases mu until the next Notify, or until ctx ends.
func (s *Signal) Wait(ctx context.Context, mu *sync.Mutex) error {
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	changed := s.changed
	mu.Unlock()
	defer mu.Lock()
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Either returns a context that ends as soon as ctx or other does, with the same cause.
func Either(ctx, other context.Context) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	if other.Err() != nil {
		cancel(context.Cause(other))
	}
	stop := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// Linger returns a context that ends a while after ctx does, with the same cause.
func Linger(ctx context.Context, while time.Duration) (_ context.Context, release func()) {
	later, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(while, func() { cancel(context.Cause(ctx)) }) })
	return later, func() {
		stop()
		cancel(nil)
	}
}
