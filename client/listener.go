package client

import (
	"context"
	"iter"
	"sync"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/syncx"
	"github.com/agentfold/agentfold/internal/state/inbox"
)

// listener reads a session's inbox for the answers and cancels that concern its runtime. It starts when first needed,
// and reads from the beginning: ids that no other runtime makes tell what is meant for this one.
type listener struct {
	start    sync.Once
	caughtUp chan struct{} // closed once it has read what was there at its start, or has failed
	life     context.Context

	mu       sync.Mutex
	asks     map[string]chan<- envelope.InboxItem // by the id of the request's event
	turns    map[string]*Turn                     // those that are open
	canceled map[string]bool                      // queued turns that were cancelled before any runtime took them
}

// listen starts the listener, and returns its caughtUp.
func (s *Session) listen() <-chan struct{} {
	l := &s.listener
	l.start.Do(func() {
		var fail context.CancelCauseFunc
		l.life, fail = context.WithCancelCause(s.life)
		l.caughtUp = make(chan struct{})
		caughtUp := sync.OnceFunc(func() { close(l.caughtUp) })
		go func() {
			defer caughtUp()
			for item, err := range (inbox.Reader{Store: s.client.names, CaughtUp: caughtUp}).Items(l.life, s.ID(), InboxOptions{All: true}) {
				if err != nil {
					fail(err)
					return
				}
				s.noteEpoch(item.Epoch, item.Seq)
				l.deliver(item)
			}
		}()
	})
	return l.caughtUp
}

func (l *listener) deliver(item envelope.InboxItem) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch item.Kind {
	case envelope.InboxAnswer:
		if waiting := l.asks[item.RequestEventID]; waiting != nil {
			delete(l.asks, item.RequestEventID)
			waiting <- item
		}
	case envelope.InboxCancel:
		if turn := l.turns[item.TurnID]; turn != nil {
			turn.end(ErrCanceled)
		} else {
			l.canceled[item.TurnID] = true
		}
	}
}

func (l *listener) addTurn(t *Turn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.turns[t.ID] = t
	if l.canceled[t.ID] {
		delete(l.canceled, t.ID)
		t.end(ErrCanceled)
	}
}

func (l *listener) removeTurn(t *Turn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.turns, t.ID)
}

// expect returns the channel on which the answer to a request will come, and a function that stops expecting it.
func (l *listener) expect(requestID string) (<-chan envelope.InboxItem, func()) {
	answer := make(chan envelope.InboxItem, 1)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.asks[requestID] = answer
	return answer, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.asks, requestID)
	}
}

// Prompts yields the prompts that no runtime has served, in order, and then those that come. Pass each to Accept. It
// ends with an error when ctx or the session ends.
func (s *Session) Prompts(ctx context.Context) iter.Seq2[InboxItem, error] {
	return func(yield func(InboxItem, error) bool) {
		ctx, release := syncx.Either(ctx, s.life)
		defer release()
		since, err := s.pub.Flush(ctx)
		if err != nil {
			yield(InboxItem{}, err)
			return
		}
		reader := s.client.inboxReader(since)
		reader.Filter = func(item InboxItem) (bool, error) {
			s.noteEpoch(item.Epoch, item.Seq) // a runtime that missed the notice of its fencing must not take its successor's prompts
			return item.Kind == envelope.InboxPrompt, s.Err()
		}
		reader.Items(ctx, s.ID(), InboxOptions{})(yield)
	}
}
