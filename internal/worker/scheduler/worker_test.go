package scheduler

import (
	"maps"
	"slices"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/worker/fleet"
)

// worker stands in for the shell around a scheduler. It does each piece of I/O as a step of its own, so that anything
// can happen in between.
type worker struct {
	*Scheduler
	ahead time.Duration // how far the log's clock is ahead of this worker's
	share []int
	read  uint64
	jobs  []*runningJob

	unwritten map[int]*fleet.Checkpoint // computed, and on their way to the bucket
	wakeAt    time.Time
	lastWrite time.Time

	draining                 bool
	frozenUntil, unreadUntil time.Time
}

type runningJob struct {
	Job
	worker  *worker
	steps   int
	head    head
	result  Result
	renewed time.Time // when an unread lease was stored, if the worker knew of unread messages as the job began
}

func (sim *simulation) clock(w *worker) time.Time { return sim.now.Add(-w.ahead) }

func (sim *simulation) frozen(w *worker) bool { return sim.faulty && sim.now.Before(w.frozenUntil) }

func (sim *simulation) start(i int) {
	w := &worker{ahead: sim.upTo(time.Minute) - 30*time.Second}
	w.Scheduler = New(sim.log, sim.budget, sim.clock(w).Add(sim.upTo(time.Second)))
	w.Advance(sim.clock(w), w.ahead)
	sim.workers[i] = w
}

func (sim *simulation) assign(w *worker, share []int) {
	if !slices.Equal(share, w.share) {
		w.share, w.read = share, w.Assign(share, sim.checkpoints).Seq
		sim.handovers++
	}
}

// stepWorkers lets each worker do some of what it can. Once the faults have ended, it does all of it.
func (sim *simulation) stepWorkers() {
	now := func(odds int) bool { return !sim.faulty || sim.oneIn(odds) }
	for i, w := range sim.workers {
		if w == nil || sim.frozen(w) {
			continue
		}
		evictions := w.memory.evictions
		if _, advance, _ := w.Ready(); advance || !sim.clock(w).Before(w.wakeAt) {
			w.wakeAt = w.Advance(sim.clock(w), w.ahead)
			if sim.bug.advance != nil {
				sim.bug.advance(w.Scheduler)
			}
		}
		if !w.draining && now(8) {
			sim.assign(w, sim.share(w))
		}
		if !w.draining && now(2) && (!sim.faulty || sim.now.After(w.unreadUntil)) {
			sim.read(w)
		}
		sim.startJobs(w)
		w.jobs = slices.DeleteFunc(w.jobs, func(job *runningJob) bool { return now(2) && sim.stepJob(job) && sim.finish(job) })
		if now(12) {
			sim.stepCheckpoints(w)
		}
		sim.checkAccounts(w)
		sim.evictions += int(w.memory.evictions - evictions)
		if w.draining && (w.Drain() || now(100)) {
			sim.stepCheckpoints(w)
			sim.stepCheckpoints(w)
			sim.workers[i] = nil
		}
	}
}

func (sim *simulation) read(w *worker) {
	for ; w.read < sim.end(); w.read++ {
		if _, _, room := w.Ready(); !room || sim.faulty && sim.oneIn(8) {
			return
		}
		if m := sim.messages[w.read]; slices.Contains(w.share, m.partition) && !m.moved {
			pending := sim.end() - m.Seq
			if sim.faulty && sim.oneIn(10) {
				pending += 2000 // a backlog
			}
			require(w.Receive(m.subject, m.Message, pending) == nil, "message %d was skipped", m.Seq)
		}
	}
	w.Progress(envelope.Position{Seq: w.read}, true)
}

func (sim *simulation) startJobs(w *worker) {
	for {
		job, ok := w.Next(sim.clock(w))
		if !ok {
			return
		}
		if sim.bug.next != nil {
			sim.bug.next(w.Scheduler, &job)
		}
		for _, other := range w.jobs {
			if other.session == job.session && (other.Kind == Purge) == (job.Kind == Purge) {
				require(false, "%s has two jobs", job.Session)
			}
		}
		running := &runningJob{Job: job, worker: w}
		if w.reader.pending > 0 {
			running.renewed = sim.nextRenewal(job.Session, w.reader.at.Seq)
		}
		w.jobs = append(w.jobs, running)
	}
}

// nextRenewal returns the time of a session's first lease after a sequence, or the zero time.
func (sim *simulation) nextRenewal(id string, after uint64) time.Time {
	for _, m := range sim.messages[after:] {
		if m.Session == id && m.Data[0] == lease[0] && !m.stray {
			return m.Time
		}
	}
	return time.Time{}
}

// stepJob does a job's reads, then its writes, and at the third call reports that it is over.
func (sim *simulation) stepJob(job *runningJob) (over bool) {
	switch job.steps++; {
	case job.steps == 3:
		return true
	case job.result.Failure != 0:
	case sim.faulty && sim.oneIn(40), job.steps == 2 && job.Kind != Fold && sim.refuses(job.Session):
		job.result.Failure = Failed
	case job.Kind == Purge:
		if job.steps == 2 {
			sim.purged[job.Session] = max(sim.purged[job.Session], job.Deleted)
		}
	case job.Stray != "":
		sim.move(job)
	case job.steps == 1:
		job.result.Failure = sim.fold(job)
	case job.Kind != Fold:
		job.result.Failure = sim.commit(job)
	}
	return false
}

func (sim *simulation) move(job *runningJob) {
	for _, m := range job.Messages {
		if original := &sim.messages[m.Seq-1]; !original.moved {
			original.stray, original.moved = false, true
			sim.append(job.Session, status, 0, false)
		}
	}
}

func (sim *simulation) fold(job *runningJob) Failure {
	id, h := job.Session, &job.head
	switch {
	case job.State != nil:
		*h = job.State.(head)
	case sim.newer[id]:
		return Newer
	case !sim.damaged[id] && job.Damage == nil:
		*h = sim.heads[id]
	case job.Kind != Repair:
		return Behind
	default:
		*h, sim.damaged[id] = head{revision: sim.heads[id].revision}, false
	}
	for _, m := range job.Messages[job.Folded:] {
		h.fold = h.apply(m)
		job.result.Urgent = job.result.Urgent || m.Data[0] != text[0]
		job.result.Events += 1 + sim.random.IntN(2)*sim.random.IntN(8000) // enough, at times, to stretch the interval
	}
	if job.Kind == Repair {
		for _, seq := range sim.sequences[id] {
			h.fold = h.apply(sim.messages[seq-1].Message)
		}
	}
	return 0
}

func (sim *simulation) commit(job *runningJob) Failure {
	id, h, result := job.Session, &job.head, &job.result
	if !sim.store(id, h) {
		sim.conflicts++
		return Conflict
	}
	if sim.faulty && sim.oneIn(30) {
		return Failed // it is stored, but the answer is lost
	}
	job.worker.lastWrite = sim.clock(job.worker)
	if len(job.Messages) > 0 && sim.oneIn(3) { // the summary may lag
		result.RevisitAt = sim.clock(job.worker).Add(300 * time.Millisecond)
	} else {
		sim.summarized[id] = h.seq
	}
	if result.Ticked = !h.deadline.IsZero() && !h.deadline.After(job.TickThrough); result.Ticked {
		require(!sim.now.Before(h.deadline), "an early tick for %s", id)
		require(job.renewed.IsZero() || !job.renewed.Before(h.deadline), "a needless tick for %s, whose renewal was unread", id)
		sim.append(id, tick, 0, false)
	}
	result.Position, result.Deadline, result.Deleted = envelope.Position{Seq: h.seq}, h.deadline, h.deleted
	return 0
}

func (sim *simulation) finish(job *runningJob) bool {
	w, result := job.worker, &job.result
	if result.Failure != 0 {
		*result = Result{Failure: result.Failure, LastWrite: w.lastWrite}
	} else if job.Stray == "" {
		result.State, result.Bytes, result.Streaming = job.head, 1000, !result.Urgent
	}
	if sim.bug.finish != nil {
		sim.bug.finish(w.Scheduler, &job.Job, result)
	}
	w.Finish(sim.clock(w), &job.Job, result)
	require(w.idle.len == 0 || w.memory.states <= sim.budget, "idle sessions are kept beyond the budget")
	return true
}

// stepCheckpoints writes the checkpoints that were computed last time, however old they are, and computes new ones.
func (sim *simulation) stepCheckpoints(w *worker) {
	if !sim.refuses(everything) {
		for partition, c := range w.unwritten {
			sim.checkpoints[partition], w.lastWrite = *c, sim.clock(w)
		}
	}
	w.unwritten = w.Checkpoints()
	for _, partition := range slices.Sorted(maps.Keys(w.unwritten)) {
		if sim.bug.checkpoint != nil {
			sim.bug.checkpoint(w.Scheduler, w.unwritten[partition])
		}
		sim.checkCheckpoint(partition, w.unwritten[partition])
	}
}

// checkAccounts demands that the scheduler's counts are true, and that what it holds is bounded.
func (sim *simulation) checkAccounts(w *worker) {
	var messages, states int64
	for _, e := range w.sessions {
		sim.seen |= e.state
		states += e.valueBytes
		for _, m := range e.messages {
			messages += messageBytes(m)
		}
		if e.is(evicted|idle|dropsMessages) && len(e.messages) > 0 || e.is(backingOff|parked) && e.alarmIndex == 0 {
			require(false, "%s is stuck in the state %b", e.id, e.state)
		}
	}
	require(messages == w.memory.messages && states == w.memory.states, "the count of bytes is wrong")
	if messages > sim.budget*5/4+2*maxPadding {
		require(false, "it holds %d bytes of messages, with a budget of %d", messages, sim.budget)
	}
	var running [lanes]int
	for _, job := range w.jobs {
		running[job.lane]++
		require(running[job.lane] <= laneLimits[job.lane], "too many jobs are running")
	}
}
