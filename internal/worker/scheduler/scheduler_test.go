package scheduler

import (
	"fmt"
	"testing"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/subjects"
)

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func TestPaceFollowsTheLoad(t *testing.T) {
	var p pace
	read, arriving := uint64(0), uint64(1)
	now := time.Unix(1e9, 0)
	run := func(d time.Duration, rate, sessions int) time.Duration {
		for end := now.Add(d); now.Before(end); now = now.Add(5 * time.Millisecond) {
			p.events += rate / 200
			read += arriving
			p.adjust(now, sessions, read)
		}
		return p.interval
	}
	equal(t, "the interval at ease", run(time.Second, 5000, 16), baseInterval)
	equal(t, "the interval with more sessions", run(time.Second, 10_000, 240), 4*baseInterval)
	equal(t, "the interval with many sessions", run(time.Second, 10_000, 2350), busyInterval)
	equal(t, "whether a status is written at once there", p.allowsUrgent(), true)
	equal(t, "the interval in a flood", run(time.Second, 500_000, 500), longestInterval)
	arriving = 0
	equal(t, "the interval soon after it, while its last events are folded", run(300*time.Millisecond, 500_000, 16), baseInterval)
	arriving = 1
	p.share = 0.25
	equal(t, "the interval with a quarter of 240 sessions", run(time.Second, 2500, 60), 4*baseInterval)
}

func newScheduler() *Scheduler {
	s := New(subjects.Log{Namespace: "agent", Partitions: 1}, 1<<30, time.Time{})
	s.Advance(time.Unix(1e9, 0), 0)
	s.Assign([]int{0}, nil)
	return s
}

func (s *Scheduler) receive(subject string, data []byte, pending uint64) {
	_ = s.Receive(subject, envelope.Message{Seq: s.reader.at.Seq + 1, Time: s.now, Data: data}, pending)
}

// untilCommit finishes every job with one result, and returns how long it took until one was a commit.
func (s *Scheduler) untilCommit(result Result) time.Duration {
	for start := s.now; ; s.Advance(s.now.Add(time.Millisecond), 0) {
		for job, ok := s.Next(s.now); ok; job, ok = s.Next(s.now) {
			if s.Finish(s.now, &job, &result); job.Kind == Commit {
				return s.now.Sub(start)
			}
		}
	}
}

func TestWhenACommitComes(t *testing.T) {
	for name, c := range map[string]struct {
		urgent  bool
		pending uint64
		want    time.Duration
	}{
		"an urgent change":              {true, 0, 0},
		"any other change":              {false, 0, 50 * time.Millisecond},
		"an urgent change in a backlog": {true, 1025, time.Second},
	} {
		s := newScheduler()
		s.receive(s.log.Stored("s"), []byte(status), c.pending)
		equal(t, "the wait for "+name, s.untilCommit(Result{State: 1, Urgent: c.urgent}), c.want)
	}
}

func TestAtMost32CommitsAreInFlight(t *testing.T) {
	s := newScheduler()
	for i := range 100 {
		s.receive(s.log.Stored(fmt.Sprint(i)), []byte(text), 2000)
	}
	s.Drain()
	jobs := 0
	for _, ok := s.Next(s.now); ok; _, ok = s.Next(s.now) {
		jobs++
	}
	equal(t, "the number of jobs", jobs, 32)
}

func TestSessionIsEvictedAfterFiveIdleMinutes(t *testing.T) {
	s := newScheduler()
	s.receive(s.log.Stored("s"), []byte(text), 0)
	s.untilCommit(Result{State: 1})
	s.Advance(s.now.Add(5*time.Minute-1), 0)
	equal(t, "the sessions in memory before", s.Stats(0).Resident, 1)
	s.Advance(s.now.Add(1), 0)
	equal(t, "the sessions held after", len(s.sessions), 0)
}

func TestDeletedSessionIsForgottenOncePurged(t *testing.T) {
	for last, held := range map[uint64]int{1: 0, 2: 1} {
		s := newScheduler()
		s.receive(s.log.Stored("s"), []byte(text), 0)
		s.untilCommit(Result{State: 1, Deleted: 1, Position: envelope.Position{Seq: last}})
		job, _ := s.Next(s.now)
		equal(t, "the next job", job.Kind, Purge)
		s.Finish(s.now, &job, &Result{})
		equal(t, fmt.Sprint("the sessions held after a deletion at 1 and a last message at ", last), len(s.sessions), held)
	}
}

func TestOnlyASessionsOwnFailuresQuarantineIt(t *testing.T) {
	s := newScheduler()
	s.receive(s.log.Stored("s"), []byte(text), 2000)
	for range 20 {
		s.untilCommit(Result{Failure: Failed})
	}
	equal(t, "the checkpoint while nothing can be written", s.Checkpoints()[0].Seq, 0)
	s.untilCommit(Result{Failure: Failed, LastWrite: s.now.Add(1)})
	equal(t, "the checkpoint once others can", fmt.Sprint(s.Checkpoints()[0].Seq, s.Checkpoints()[0].Behind), "1 [s]")
}

// After an upgrade, every session that is loaded needs a repair.
func TestManyRepairsHoldFewStates(t *testing.T) {
	s := newScheduler()
	s.memory.budget = 1
	for i := range 100 {
		s.Quarantine(fmt.Sprint(i), errDamaged)
	}
	for job, ok := s.Next(s.now); ok; job, ok = s.Next(s.now) {
		if s.Finish(s.now, &job, &Result{State: 1, Bytes: 1000}); s.Stats(0).Resident > 1 {
			t.Fatalf("it holds %d states", s.Stats(0).Resident)
		}
	}
	equal(t, "the sessions left", len(s.sessions), 0)
}

func TestMessagesAndCommitsAllocateNothing(t *testing.T) {
	s := newScheduler()
	subject, data := s.log.Stored("s"), []byte(text)
	equal(t, "the allocations", testing.AllocsPerRun(100, func() {
		for range 8 {
			s.receive(subject, data, 0)
			s.Ready()
		}
		s.untilCommit(Result{State: s, Streaming: true})
	}), 0)
}

func TestASlowSessionSkipsAStretchedInterval(t *testing.T) {
	for idleFor, want := range map[time.Duration]state{busyInterval / 2: waiting, busyInterval: urgent} {
		s := newScheduler()
		s.receive(s.log.Stored("s"), []byte(text), 0)
		s.untilCommit(Result{State: 1, Streaming: true, Position: s.reader.at})
		s.Advance(s.reader.at.Time.Add(idleFor), 0)
		s.pace.interval = busyInterval
		s.receive(s.log.Stored("s"), []byte(text), 0)
		equal(t, fmt.Sprint("the state after ", idleFor), s.sessions[s.log.Stored("s")].state, want)
	}
}
