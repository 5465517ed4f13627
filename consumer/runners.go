package consumer

import (
	"sync"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/worker/fleet"
	"github.com/agentfold/agentfold/projection"
)

// A queue holds slots for one kind of runner. A slot is in at most one, once, so the slots bound their length. It may
// have changed by the time that it is taken.
type queue struct {
	slots []*slot
	ready sync.Cond
}

func (q *queue) push(s *slot) {
	if !s.queued {
		s.queued = true
		q.add(s)
	}
}

func (q *queue) add(s *slot) {
	q.slots = append(q.slots, s)
	q.ready.Signal()
}

// take waits for a slot, and returns nil once the term is over.
func (t *term) take(q *queue) *slot {
	for len(q.slots) == 0 && t.ctx.Err() == nil {
		q.ready.Wait()
	}
	if t.ctx.Err() != nil {
		return nil
	}
	s := q.slots[0]
	q.slots[0], q.slots = nil, q.slots[1:]
	return s
}

// startRunners starts the goroutines that work on sessions. Each holds t.mu except while it works or waits.
func (t *term) startRunners() {
	start := func(n int, loop func()) {
		for range n {
			t.wg.Go(func() {
				t.mu.Lock()
				defer t.mu.Unlock()
				loop()
			})
		}
	}
	start(folders, func() { t.runFolds(&t.toFold) })
	start(loaders, func() { t.runFolds(&t.toLoad) })
	start(committers, t.runCommits)
	start(menders, t.runMends)
	start(1, t.runErasures)
}

// runnerConds lists all that runners wait on.
func (t *term) runnerConds() []*sync.Cond {
	return []*sync.Cond{&t.toFold.ready, &t.toLoad.ready, &t.toMend.ready, &t.toErase.ready, &t.committable}
}

func (t *term) wakeRunners() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, ready := range t.runnerConds() {
		ready.Broadcast()
	}
}

// current reports whether a slot is still the worker's, and free for a runner.
func (t *term) current(s *slot) bool {
	return !s.running && s.pausedTo.IsZero() && !s.partition.released && t.slots[s.subject] == s
}

func (t *term) runFolds(q *queue) {
	for s := t.take(q); s != nil; s = t.take(q) {
		s.queued = false
		switch {
		case !t.current(s):
		case s.behind || s.folded == len(s.mail):
			t.place(s)
		case s.state == nil && t.squeezed(): // it is restored when its commit comes, which frees it again
		default:
			t.work(s, false)
		}
	}
}

func (t *term) runCommits() {
	for t.ctx.Err() == nil {
		s := t.nextCommit()
		if s == nil {
			t.committable.Wait()
			continue
		}
		t.enlist(s, nil)
		if t.nextCommit() != nil {
			t.committable.Signal()
		}
		if s.hurry = s.running; t.current(s) { // if it is being folded, it comes back as soon as that is done
			t.work(s, true)
		}
	}
}

// A job is one runner's turn with a slot: what it needs of the slot's fields, so that it can go without the lock.
type job struct {
	id        string
	state     *folding
	mail      []envelope.Message
	folded    int
	committed position
	trimmed   *fleet.Trimmed
}

func (t *term) begin(s *slot) job {
	s.running, s.notable = true, false
	return job{id: s.id, state: s.state, mail: s.mail, folded: s.folded, committed: s.committed, trimmed: s.partition.trimmed}
}

// work folds a slot's mail, and commits it if asked to.
func (t *term) work(s *slot, commit bool) {
	j, visit := t.begin(s), s.visit
	if commit {
		s.visit, s.visiting = false, visit
	}
	t.mu.Unlock()
	err := contain(func() error {
		if s.stray {
			return t.move(s.subject, j.mail)
		}
		if err := t.fold(&j); err != nil || !commit {
			return err
		}
		return t.commit(t.ctx, j.state, j.mail)
	})
	t.mu.Lock()
	s.running, s.visiting = false, false
	switch {
	case err != nil:
		s.visit = s.visit || visit
		t.fail(s, err)
	case s.behind: // it was set aside meanwhile
		t.setState(s, nil, 0)
	case commit:
		t.dropMail(s, len(j.mail))
		t.settle(s, j.state)
		if visit && !t.closing {
			if err := t.tick(s); err != nil {
				t.fail(s, err)
			}
		}
	default:
		t.keep(s, j.state)
		s.folded = len(j.mail)
		s.hurry = s.hurry || j.state.Urgent() && t.pace.interval < rushFrom
	}
	t.place(s)
	t.evict(time.Time{})
}

// keep puts a state back into its slot.
func (t *term) keep(s *slot, state *folding) {
	t.setState(s, state, int64(state.Bytes())+foldingBytes)
	s.streaming = state.Projector().Runtime().Status == projection.Running && state.Projector().Hydration().Status != projection.Repairing
	t.pace.events += state.events
	state.events = 0
}

// settle takes note of what a committed state asks for.
func (t *term) settle(s *slot, state *folding) {
	if s.failures = 0; state == nil {
		return
	}
	t.keep(s, state)
	at := state.Coverage()
	s.committed = position{at.Seq, at.Time}
	if state.wrote {
		state.wrote = false
		t.wrote()
	}
	s.summaryDue = state.SummaryDue()
	t.setDeadline(s, state.Projector().Deadline())
	if seq := state.Projector().Overview().DeletedAt; seq != 0 {
		s.deleted = seq
		t.requestErasure(s)
	}
	if s.littered || state.paged || s.partition.mayHaveOrphans(state.restoredAt) {
		offer(t.audits, s.id)
	}
	s.littered, state.paged, state.restoredAt = false, false, 0
}
