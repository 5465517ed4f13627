package client

import (
	"context"
	"errors"
	"iter"
	"sync"
	"time"

	"github.com/agentfold/agentfold/internal/base/syncx"
)

// ErrDiscarded is what a stream yields in place of events that were given up.
var ErrDiscarded = errors.New("the stream's events were discarded; read them while waiting for the result")

// EventStream carries a run of events and the result that its last one holds. One terminal event, or one error, ends
// both the iterator and Result, so neither can be left waiting when the other is done.
//
// Any number of goroutines may push and wait for the result. Each event goes to one reader of Events.
type EventStream[T, R any] struct {
	capacity   int
	isTerminal func(T) bool
	resultOf   func(T) R
	done       chan struct{}

	mu        sync.Mutex
	queue     []T
	changed   syncx.Signal
	readers   int // loops over Events that are running
	discarded bool
	ended     bool
	result    R
	err       error
}

// NewEventStream returns a stream that queues up to capacity events, and at least one. isTerminal recognises the last
// event, and resultOf reads the result from it.
func NewEventStream[T, R any](capacity int, isTerminal func(T) bool, resultOf func(T) R) *EventStream[T, R] {
	return &EventStream[T, R]{capacity: max(capacity, 1), isTerminal: isTerminal, resultOf: resultOf, done: make(chan struct{})}
}

// Push adds an event, and blocks while the queue is full or until ctx ends. The terminal event never has to wait. An
// event after the end is ignored.
func (s *EventStream[T, R]) Push(ctx context.Context, event T) error {
	var result R
	terminal := s.isTerminal(event)
	if terminal {
		result = s.resultOf(event)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for !terminal && !s.ended && len(s.queue) >= s.capacity {
		if err := s.changed.Wait(ctx, &s.mu); err != nil {
			return err
		}
	}
	if s.ended {
		return nil
	}
	if !s.discarded {
		s.queue = append(s.queue, event)
	}
	if terminal {
		s.end(result, nil)
	}
	s.changed.Notify()
	return nil
}

// Fail ends the stream with an error, unless it has ended. The queued events are still delivered, before the error.
func (s *EventStream[T, R]) Fail(err error) {
	if err == nil {
		err = errors.New("the stream failed")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.ended {
		var none R
		s.end(none, err)
		s.changed.Notify()
	}
}

// Cancel ends the stream with context.Canceled, unless it has ended. The producer learns of it through Done.
func (s *EventStream[T, R]) Cancel() { s.Fail(context.Canceled) }

func (s *EventStream[T, R]) end(result R, err error) {
	s.ended, s.result, s.err = true, result, err
	close(s.done)
}

// Done is closed when the stream has ended. Events may still be queued.
func (s *EventStream[T, R]) Done() <-chan struct{} { return s.done }

// Events yields the events in order, the terminal one included. If the stream fails or ctx ends, it yields that error
// last. After a break, another loop goes on where this one stopped.
func (s *EventStream[T, R]) Events(ctx context.Context) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		s.countReader(1)
		defer s.countReader(-1)
		for {
			event, ok, err := s.next(ctx)
			if !ok && err == nil || !yield(event, err) || err != nil {
				return
			}
		}
	}
}

func (s *EventStream[T, R]) countReader(change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readers += change
}

func (s *EventStream[T, R]) next(ctx context.Context) (event T, ok bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.queue) == 0 {
		switch {
		case s.discarded:
			return event, false, ErrDiscarded
		case s.ended:
			return event, false, s.err
		}
		if err := s.changed.Wait(ctx, &s.mu); err != nil {
			return event, false, err
		}
	}
	event, s.queue[0] = s.queue[0], event
	s.queue = s.queue[1:]
	s.changed.Notify()
	return event, true, nil
}

// Discard gives up the events, queued and to come, for a caller who wants only the result.
func (s *EventStream[T, R]) Discard() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.discard()
}

func (s *EventStream[T, R]) discard() {
	s.discarded, s.queue = true, nil
	s.changed.Notify()
}

// Result waits for the end. A full queue that nobody reads would hold the end back for ever, so if Result has waited a
// second and finds it so, it discards the events.
func (s *EventStream[T, R]) Result(ctx context.Context) (R, error) {
	patience := time.NewTicker(time.Second)
	defer patience.Stop()
	for {
		select {
		case <-s.done:
		case <-ctx.Done():
		case <-patience.C:
		}
		s.mu.Lock()
		ended, result, err := s.ended, s.result, s.err
		if !ended && ctx.Err() == nil && s.readers == 0 && len(s.queue) >= s.capacity {
			s.discard()
		}
		s.mu.Unlock()
		switch {
		case ended:
			return result, err
		case ctx.Err() != nil:
			return result, context.Cause(ctx)
		}
	}
}
