package client_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

// numbers is a stream that a negative number ends, with its opposite as the result.
func numbers(t *testing.T, capacity int, pushed ...int) *client.EventStream[int, int] {
	s := client.NewEventStream(capacity, func(n int) bool { return n < 0 }, func(n int) int { return -n })
	for _, n := range pushed {
		testbed.Check(t, s.Push(t.Context(), n))
	}
	return s
}

func readNumbers(ctx context.Context, s *client.EventStream[int, int]) (events []int, last error) {
	for n, err := range s.Events(ctx) {
		if last = err; err == nil {
			events = append(events, n)
		}
	}
	return events, last
}

func TestEventStreamDrainsThenEndsOnItsOneTerminalEvent(t *testing.T) {
	s := numbers(t, 2, 1, 2, -3, 4, -5)
	s.Fail(errors.New("too late"))
	if result, err := s.Result(expired(t.Context())); result != 3 || err != nil {
		t.Errorf("the result is %d, %v", result, err)
	}
	for _, err := range s.Events(t.Context()) {
		testbed.Check(t, err)
		break
	}
	if events, err := readNumbers(t.Context(), s); !slices.Equal(events, []int{2, -3}) || err != nil {
		t.Errorf("after the first come %v, %v", events, err)
	}
}

func TestEventStreamWakesEveryoneWhoWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := numbers(t, 1)
		var results [3]int
		for i := range results {
			go func() { results[i], _ = s.Result(t.Context()) }()
		}
		var events []int
		go func() {
			for n, err := range s.Events(t.Context()) {
				if err != nil {
					t.Error(err)
				}
				events = append(events, n)
				time.Sleep(time.Minute) // a slow reader loses nothing
			}
		}()
		synctest.Wait()
		for _, n := range []int{1, 2, 3, -4} {
			testbed.Check(t, s.Push(t.Context(), n))
		}
		time.Sleep(time.Hour)
		synctest.Wait()
		if results != [3]int{4, 4, 4} || !slices.Equal(events, []int{1, 2, 3, -4}) {
			t.Errorf("the results are %v, and the events %v", results, events)
		}
	})
}

func TestEventStreamIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := numbers(t, 2, 1, 2)
		if err := s.Push(expired(t.Context()), 3); !errors.Is(err, context.Canceled) {
			t.Errorf("a push into a full queue: %v", err)
		}
		blocked := inBackground(func() error { return s.Push(t.Context(), 4) })
		if synctest.Wait(); len(blocked) > 0 {
			t.Error("a push into a full queue did not wait")
		}
		s.Cancel()
		<-s.Done()
		testbed.Check(t, <-blocked)
		if events, err := readNumbers(t.Context(), s); !slices.Equal(events, []int{1, 2}) || !errors.Is(err, context.Canceled) {
			t.Errorf("the events are %v, %v", events, err)
		}
	})
}

func TestEventStreamFailsOnBothSides(t *testing.T) {
	s, broken := numbers(t, 2, 1), errors.New("broken")
	// A caller's context ends only its own wait.
	if events, err := readNumbers(expired(t.Context()), s); !slices.Equal(events, []int{1}) || !errors.Is(err, context.Canceled) {
		t.Errorf("the events are %v, %v", events, err)
	}
	if _, err := s.Result(expired(t.Context())); !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
	testbed.Check(t, s.Push(t.Context(), 2))
	s.Fail(broken)
	testbed.Check(t, s.Push(t.Context(), -3))
	events, err := readNumbers(t.Context(), s)
	if _, result := s.Result(t.Context()); !slices.Equal(events, []int{2}) || !errors.Is(err, broken) || !errors.Is(result, broken) {
		t.Errorf("the events are %v, %v; the result %v", events, err, result)
	}
}

func TestEventStreamGivesAResultToACallerWhoReadsNoEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := numbers(t, 2)
		go func() {
			for _, n := range []int{1, 2, 3, 4, -5} {
				_ = s.Push(t.Context(), n)
			}
		}()
		if result, err := s.Result(t.Context()); result != 5 || err != nil {
			t.Errorf("the result is %d, %v", result, err)
		}
		if events, err := readNumbers(t.Context(), s); len(events) > 0 || !errors.Is(err, client.ErrDiscarded) {
			t.Errorf("the events are %v, %v", events, err)
		}
	})
}
