package client

import (
	"context"
	"sync"
)

// registry is a set that is safe for concurrent use.
type registry[T comparable] struct {
	mu      sync.Mutex
	members map[T]struct{}
}

func (r *registry[T]) add(member T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.members == nil {
		r.members = map[T]struct{}{}
	}
	r.members[member] = struct{}{}
}

func (r *registry[T]) remove(member T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.members, member)
}

func (r *registry[T]) list() []T {
	r.mu.Lock()
	defer r.mu.Unlock()
	members := make([]T, 0, len(r.members))
	for member := range r.members {
		members = append(members, member)
	}
	return members
}

// signal wakes everyone who waits for a change. Its owner's mutex guards it.
type signal struct{ changed chan struct{} }

func (s *signal) notify() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

// wait gives up mu until the next notify, or until ctx ends.
func (s *signal) wait(ctx context.Context, mu *sync.Mutex) error {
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

// both returns a context that ends with either of two, and for the same cause.
func both(ctx, other context.Context) (context.Context, func()) {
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
