// Package memory bounds what a server's requests hold together.
//
// Code that is about to hold something large calls Reserve with its context. If the context belongs to a request of a
// Budget, the call waits until there is room. With any other context it does nothing, so the same code serves commands and
// libraries.
package memory

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/agentfold/agentfold/internal/base/syncx"
)

var (
	// ErrBusy says that a request waited for memory in vain. It may succeed later.
	ErrBusy = errors.New("other requests hold the memory that this one needs; try again")
	// ErrTooLarge says that a request needs more than one request may ever have.
	ErrTooLarge = errors.New("the request needs too much memory")
)

// Purpose is what a request holds memory for. A request has one reservation for each.
type Purpose int

// The purposes.
const (
	Input   Purpose = iota // the request's body, or the record that is being read from it
	Payload                // a payload from the object store
	Fold                   // a session's index, and what has been folded since its head
	State                  // a session's rows
	purposes
)

const (
	// A request may hold this much without being counted. The limit on connections bounds the sum.
	uncounted = 64 << 10
	// Requests that hold more than this leave a quarter of the budget to the others, so that uploads cannot stall small calls.
	small = 4 << 20
)

// Budget is the memory that requests share. Requests that wait for more while they hold some could all wait for each
// other, so one request at a time may overdraw it. Together they hold at most Limit plus MaxRequest.
type Budget struct {
	Limit      int
	MaxRequest int
	Wait       time.Duration // how long a request waits for room

	mu        sync.Mutex
	used      int      // without what the overdrawing request holds
	overdraws *account // nil if none does
	freed     syncx.Signal
}

// account is what one request holds. The budget's mutex guards it.
type account struct {
	budget  *Budget
	held    [purposes]int
	counted int // its share of Budget.used
	closed  bool
}

type contextKey struct{}

// Open starts a request. release frees all that was reserved with the context.
func (b *Budget) Open(ctx context.Context) (_ context.Context, release func()) {
	a := &account{budget: b}
	return context.WithValue(ctx, contextKey{}, a), func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		a.closed = true
		a.set([purposes]int{})
	}
}

// Used returns the bytes that requests hold now.
func (b *Budget) Used() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.overdraws != nil {
		return b.used + sum(b.overdraws.held)
	}
	return b.used
}

// Reserve raises what the context's request holds for a purpose to at least bytes, waiting for room if need be.
func Reserve(ctx context.Context, p Purpose, bytes int) error {
	a, _ := ctx.Value(contextKey{}).(*account)
	if a == nil {
		return nil
	}
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	for waiting := false; !a.closed && bytes > a.held[p]; waiting = true {
		held := a.held
		if held[p] = bytes; sum(held) > b.MaxRequest {
			return fmt.Errorf("%w: about %d MiB, and the limit is %d", ErrTooLarge, sum(held)>>20, b.MaxRequest>>20)
		}
		if a.set(held) {
			break
		}
		if !waiting {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeoutCause(ctx, b.Wait, ErrBusy)
			defer cancel()
		}
		if err := b.freed.Wait(ctx, &b.mu); err != nil {
			return err
		}
	}
	return nil
}

// Release frees what the context's request holds for a purpose, before the request ends.
func Release(ctx context.Context, p Purpose) {
	if a, _ := ctx.Value(contextKey{}).(*account); a != nil {
		a.budget.mu.Lock()
		defer a.budget.mu.Unlock()
		held := a.held
		held[p] = 0
		a.set(held)
	}
}

// set changes what the account holds, and reports whether there was room. There always is for less.
func (a *account) set(held [purposes]int) bool {
	b, total := a.budget, sum(held)
	limit, counted := b.Limit, total
	if total <= uncounted {
		counted = 0
	} else if total > small {
		limit -= limit / 4
	}
	switch {
	case counted <= a.counted || b.used-a.counted+counted <= limit:
		if b.overdraws == a {
			b.overdraws = nil
			b.freed.Notify()
		}
	case b.overdraws == nil || b.overdraws == a:
		b.overdraws, counted = a, 0
	default:
		return false
	}
	if counted < a.counted {
		b.freed.Notify()
	}
	b.used, a.counted, a.held = b.used+counted-a.counted, counted, held
	return true
}

func sum(held [purposes]int) (total int) {
	for _, bytes := range held {
		total += bytes
	}
	return total
}
