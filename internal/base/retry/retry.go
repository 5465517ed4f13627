// Package retry is the project's one backoff loop.
package retry

import (
	"context"
	"time"
)

// Backoff is a pause that starts at Min and doubles after every attempt, up to Max. Without a Max it stays at Min.
type Backoff struct{ Min, Max time.Duration }

// Delay returns the pause after a number of earlier pauses.
func (b Backoff) Delay(pauses int) time.Duration {
	return max(min(b.Min<<min(pauses, 24), b.Max), b.Min)
}

// Do calls attempt, with pauses, for as long as it asks to be called again, and returns its last error. If ctx ends
// during a pause, Do returns the context's cause.
func (b Backoff) Do(ctx context.Context, attempt func() (again bool, err error)) error {
	for pauses := 0; ; pauses++ {
		if again, err := attempt(); !again {
			return err
		}
		if Sleep(ctx, b.Delay(pauses)) != nil {
			return context.Cause(ctx)
		}
	}
}

// Sleep waits for d, or returns the context's error as soon as it has one.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}
