package consumer

import (
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/snapshot"
)

// health tells a session that cannot be committed from a worker that can commit nothing.
type health struct {
	lastWrite    time.Time // the last commit or checkpoint that succeeded
	failingSince time.Time // the first failure since then
	failure      error
	fullAt       time.Time // a full store may still take a checkpoint in place of the last one
}

func (h *health) wrote() { h.lastWrite, h.failingSince = time.Now(), time.Time{} }

func (h *health) failed(err error, now time.Time) {
	if h.failure = err; h.failingSince.IsZero() {
		h.failingSince = now
	}
	if errors.Is(err, store.ErrFull) {
		h.fullAt = now
	}
}

func (h *health) problem() string {
	if time.Since(h.fullAt) < 2*longestPause || !h.failingSince.IsZero() && time.Since(h.failingSince) > 2*checkpointEvery {
		return "it cannot commit: " + h.failure.Error()
	}
	return ""
}

const (
	longestPause = 3 * time.Second
	// longestParking is for a session that was set aside, whose every try may read its whole log.
	longestParking = time.Minute
)

// fail decides when and how a session is tried again. Its state is useless after any error.
func (t *term) fail(s *slot, err error) {
	t.setState(s, nil, 0)
	switch {
	case t.ctx.Err() != nil || s.partition.released:
	case shaken(err):
		t.end(err)
	case errors.Is(err, store.ErrConflict):
		t.metrics.conflicts.Inc()
		// The winner may have deleted the session, after which this worker's pages and inbox items must go too.
		s.hurry, s.littered, s.erased, s.damage = true, true, 0, nil
	case !s.behind && (errors.Is(err, errBehind) || errors.Is(err, snapshot.ErrDamaged) || errors.Is(err, sessions.ErrOutdated)):
		t.setAside(s)
	case errors.Is(err, snapshot.ErrNewer):
		if t.metrics.mayLog() {
			t.log.Error("leaving a session to a newer worker; upgrade this one", "session", s.id, "cause", err)
		}
		t.setAside(s)
		t.pause(s, longestParking)
	default:
		t.retryLater(s, err)
	}
}

func (t *term) retryLater(s *slot, err error) {
	t.metrics.failures.Inc()
	if t.metrics.mayLog() {
		t.log.Error("cannot commit a session; its events stay in the log, and it will be tried again", "session", s.id, "cause", err)
	}
	// If others can write, the fault is this session's own, and its messages must not hold the checkpoint back for ever.
	own := t.lastWrite.After(s.failedAt) && !errors.Is(err, store.ErrFull) && !s.stray
	longest := longestPause
	if s.failures++; own && s.failures > 4 {
		t.setAside(s)
		longest = longestParking
	}
	s.littered, s.failedAt = true, time.Now()
	t.failed(err, s.failedAt)
	t.pause(s, min(50*time.Millisecond<<min(s.failures, 16), longest))
}

func (t *term) pause(s *slot, d time.Duration) {
	s.pausedTo = time.Now().Add(d)
	t.alarms.set(s, s.pausedTo)
}

// contain turns a panic into an error. An event that trips the fold would otherwise stop every worker in turn, and again
// at each restart; this way it stops only its own session.
func contain(work func() error) (err error) {
	defer func() {
		if fault := recover(); fault != nil {
			stack := make([]byte, 4<<10)
			err = fmt.Errorf("a fault in agentfold; please report it: %v\n%s", fault, stack[:runtime.Stack(stack, false)])
		}
	}()
	return work()
}
