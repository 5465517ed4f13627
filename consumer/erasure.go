package consumer

import (
	"time"

	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/state/erase"
)

// requestErasure has a committed deletion purged, unless that is done. Until it is, the session is due in the checkpoint.
func (t *term) requestErasure(s *slot) {
	if s.deleted != s.erased && !s.erasing {
		s.erasing = true
		t.toErase.add(s)
	}
}

// runErasures needs no hold on a slot, so a session that goes on after its deletion does not wait for the purge.
func (t *term) runErasures() {
	for s := t.take(&t.toErase); s != nil; s = t.take(&t.toErase) {
		if s.partition.released {
			continue
		}
		seq := s.deleted
		t.mu.Unlock()
		err := erase.Session(t.ctx, t.st, s.id, seq)
		if err == nil {
			t.metrics.erased.Inc()
		} else if t.ctx.Err() == nil {
			t.log.Error("cannot purge a deleted session; trying again", "session", s.id, "cause", err)
			_ = retry.Sleep(t.ctx, time.Second)
		}
		t.mu.Lock()
		if s.erasing = false; err == nil {
			s.erased = seq
		}
		t.requestErasure(s)
		t.place(s)
	}
}
