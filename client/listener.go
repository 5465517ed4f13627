package client

import (
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/syncx"
	"github.com/agentfold/agentfold/internal/state/inbox"
)

// listener reads a session's inbox for the answers and cancels that concern its runtime. It starts when first needed,
// and reads from before the runtime's start: ids that no other runtime makes tell what is meant for this one.
type listener struct {
	start sync.Once
	life  context.Context
	stop  context.CancelCauseFunc
	// A pool's runtime has one turn. It skips the items before since, and lets a turn that is over within delay cost the
	// server no consumer.
	since time.Time
	delay time.Duration

	mu   sync.Mutex
	asks map[string]chan<- envelope.InboxItem // by the id of the request's event
	work map[*cancelable]struct{}
	// cancels are the latest that came, since one can overtake the verdict on the claim for its turn.
	cancels []envelope.InboxItem
}

const cancelsToKeep = 64

// cancelable is an open turn, or background work.
type cancelable struct {
	turnID     string
	background bool
	after      uint64 // cancels up to this place in the log were meant for something earlier
	end        context.CancelCauseFunc
}

func (w *cancelable) reachedBy(cancel envelope.InboxItem) bool {
	return cancel.Seq > w.after && (cancel.TurnID == w.turnID && (w.background || !cancel.Background) || w.background && cancel.TurnID == "")
}

// listenSoon starts the listener after its delay, which a cancel can wait for.
func (s *Session) listenSoon() { time.AfterFunc(s.listener.delay, s.listen) }

// listen starts the listener, unless it has stopped.
func (s *Session) listen() {
	l := &s.listener
	l.start.Do(func() {
		if l.life.Err() != nil {
			return
		}
		go func() {
			for item, err := range (inbox.Reader{Store: s.client.names, Since: l.since}).Items(l.life, s.ID(), InboxOptions{All: true}) {
				if err != nil {
					l.stop(err)
					return
				}
				s.noteItem(item)
				l.deliver(item)
			}
		}()
	})
}

// noteItem finds out from an item that this runtime is fenced, in case it has missed the notice.
func (s *Session) noteItem(item InboxItem) {
	s.updateTenure(func(t *tenure) {
		if item.Epoch != s.epoch && t.confirmed {
			t.otherEpochAt = max(t.otherEpochAt, item.Seq)
		}
	})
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
		for w := range l.work {
			if w.reachedBy(item) {
				w.end(ErrCanceled)
			}
		}
		l.cancels = append(l.cancels[max(len(l.cancels)-cancelsToKeep+1, 0):], item)
	}
}

// watch returns a context that ends with parent, when a person cancels the work, or when end is called.
func (l *listener) watch(parent context.Context, w *cancelable) (ctx context.Context, end context.CancelCauseFunc) {
	ctx, w.end = context.WithCancelCause(parent)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.work[w] = struct{}{}
	if !w.background && slices.ContainsFunc(l.cancels, w.reachedBy) {
		w.end(ErrCanceled)
	}
	return ctx, func(cause error) {
		w.end(cause)
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.work, w)
	}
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
			s.noteItem(item)
			return item.Kind == envelope.InboxPrompt, s.Err()
		}
		reader.Items(ctx, s.ID(), InboxOptions{})(yield)
	}
}
