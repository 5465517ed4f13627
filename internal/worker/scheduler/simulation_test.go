package scheduler

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agentfold/agentfold/internal/worker/fleet"
	"github.com/agentfold/agentfold/subjects"
)

var (
	schedules = flag.Int("schedules", 2000, "how many schedules to simulate")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first schedule")
)

// TestSimulation runs workers against a fake log and bucket through random faults, then ends the faults and demands that
// every session becomes a clean fold of its log.
func TestSimulation(t *testing.T) {
	var seen state
	var conflicts, evictions, handovers int
	for seed := *firstSeed; seed < *firstSeed+uint64(*schedules); seed++ {
		sim := newSimulation(seed, bug{})
		if broken := sim.run(); broken != "" {
			t.Fatalf("%s\nrun it again with -seed %d -schedules 1", broken, seed)
		}
		seen |= sim.seen
		conflicts, evictions, handovers = conflicts+sim.conflicts, evictions+sim.evictions, handovers+sim.handovers
	}
	t.Logf("%d schedules: %d conflicts, %d evictions, %d handovers", *schedules, conflicts, evictions, handovers)
	if *schedules >= 100 && (seen != released-1 || min(conflicts, evictions, handovers) < *schedules) {
		t.Errorf("the schedules are too tame; they reached the states %013b", seen)
	}
}

func TestSameSeedGivesTheSameRun(t *testing.T) {
	for seed := range uint64(50) {
		a, b := newSimulation(seed, bug{}), newSimulation(seed, bug{})
		a.run()
		b.run()
		if a.random.Uint64() != b.random.Uint64() || !a.now.Equal(b.now) || !maps.Equal(a.heads, b.heads) {
			t.Fatalf("two runs of seed %d differ", seed)
		}
	}
}

// A bug tampers with what goes into a scheduler or comes out of it, or with its insides.
type bug struct {
	checkpoint func(s *Scheduler, c *fleet.Checkpoint)
	finish     func(s *Scheduler, job *Job, result *Result)
	next       func(s *Scheduler, job *Job)
	advance    func(s *Scheduler)
}

func TestSimulationCatchesPlantedBugs(t *testing.T) {
	for name, planted := range map[string]struct {
		bug
		symptom string
	}{
		"a checkpoint follows the reader": {
			bug{checkpoint: func(s *Scheduler, c *fleet.Checkpoint) { c.Seq = max(c.Seq, s.reader.at.Seq) }}, "passes the uncommitted",
		},
		"a checkpoint omits quarantined sessions": {
			bug{checkpoint: func(_ *Scheduler, c *fleet.Checkpoint) { c.Behind = nil }}, "passes the uncommitted",
		},
		"a checkpoint omits deadlines": {
			bug{checkpoint: func(_ *Scheduler, c *fleet.Checkpoint) { c.Due = nil }}, "does not list",
		},
		"a commit drops the messages that came while it ran": {
			bug{finish: func(_ *Scheduler, job *Job, _ *Result) { job.Messages = job.session.messages }}, "clean fold",
		},
		"the loser of a conflict drops its messages": {
			bug{finish: func(s *Scheduler, job *Job, result *Result) {
				if result.Failure == Conflict {
					s.dropAllMessages(job.session)
				}
			}}, "clean fold",
		},
		"a repair has no second pass": {
			bug{finish: func(_ *Scheduler, job *Job, _ *Result) {
				if job.Kind == Repair && job.session.is(repairing) {
					job.session.state = rejoining
				}
			}}, "passes the uncommitted",
		},
		"a failed purge is not tried again": {
			bug{finish: func(_ *Scheduler, job *Job, result *Result) {
				if job.Kind == Purge {
					result.Failure = 0
				}
			}}, "does not list",
		},
		"eviction loses the alarm": {
			bug{advance: func(s *Scheduler) {
				for _, e := range s.sessions {
					if e.is(evicted) {
						s.alarms.set(e, time.Time{})
					}
				}
			}}, "never settles",
		},
		"a session gets a second job": {
			bug{next: func(s *Scheduler, job *Job) {
				if job.Kind == Fold {
					s.enter(job.session, urgent)
				}
			}}, "two jobs",
		},
		"a tick ignores unread renewals": {
			bug{next: func(s *Scheduler, job *Job) { job.TickThrough = s.now.Add(s.skew) }}, "needless tick",
		},
		"the reader is never paused": {
			bug{advance: func(s *Scheduler) { s.memory.budget = 1 << 30 }}, "bytes of messages",
		},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(1000) {
				if broken := newSimulation(seed, planted.bug).run(); strings.Contains(broken, planted.symptom) {
					t.Logf("seed %d: %s", seed, broken)
					return
				}
			}
			t.Fatalf("no schedule reported %q", planted.symptom)
		})
	}
}

// simulation is one schedule. Everything that happens in it follows from its seed.
type simulation struct {
	world
	random  *rand.Rand
	bug     bug
	budget  int64
	workers [3]*worker // nil while one is down

	seen                            state
	conflicts, evictions, handovers int
}

// violation is the panic that ends a schedule.
type violation string

func require(ok bool, format string, args ...any) {
	if !ok {
		panic(violation(fmt.Sprintf(format, args...)))
	}
}

func newSimulation(seed uint64, planted bug) *simulation {
	sim := &simulation{random: rand.New(rand.NewPCG(seed, 0)), bug: planted}
	sim.budget = []int64{1, 4 << 10, 12 << 10, 1 << 20}[sim.random.IntN(4)]
	sim.world = newWorld(subjects.Log{Namespace: "agent", Partitions: 4}, 2+sim.random.IntN(6))
	return sim
}

func (sim *simulation) oneIn(n int) bool { return sim.random.IntN(n) == 0 }

func (sim *simulation) upTo(d time.Duration) time.Duration {
	return time.Duration(sim.random.Int64N(int64(d)))
}

// run returns the first rule that the schedule broke, if any.
func (sim *simulation) run() (broken string) {
	defer func() {
		switch fault := recover().(type) {
		case nil:
		case violation:
			broken = string(fault)
		default:
			broken = fmt.Sprint("panic: ", fault)
		}
	}()
	sim.start(0)
	sim.start(1)
	sim.faulty = true
	for range 300 {
		sim.now = sim.now.Add(sim.upTo(30 * time.Millisecond))
		for sim.oneIn(3) {
			sim.publish()
		}
		if sim.oneIn(12) {
			sim.injectFault()
		}
		sim.stepWorkers()
	}

	sim.faulty = false
	clear(sim.newer)
	if sim.workers[0] == nil || sim.workers[0].draining {
		sim.start(0)
	}
	unsettled := ""
	for round := range 500 {
		sim.now = sim.now.Add(time.Duration(round) * 5 * time.Millisecond)
		sim.reportDamage()
		sim.stepWorkers()
		if unsettled = sim.unsettled(); unsettled == "" {
			return ""
		}
	}
	return "it never settles: " + unsettled
}

func (sim *simulation) publish() {
	id := sim.ids[min(sim.random.IntN(len(sim.ids)), sim.random.IntN(len(sim.ids)))] // some are much busier than others
	kind := []string{text, text, text, text, text, status, status, lease, lease, deletion}[sim.random.IntN(10)]
	sim.append(id, kind, sim.random.IntN(maxPadding), sim.oneIn(40))
}

func (sim *simulation) injectFault() {
	i, id := sim.random.IntN(len(sim.workers)), sim.ids[sim.random.IntN(len(sim.ids))]
	w, until := sim.workers[i], sim.now.Add(sim.upTo(3*time.Second))
	switch fault := sim.random.IntN(12); {
	case w == nil:
		sim.start(i)
	case fault == 0: // a crash, after which its writes in flight may still arrive
		for _, running := range w.jobs {
			if sim.oneIn(2) {
				sim.stepJob(running)
			}
		}
		sim.workers[i] = nil
	case fault == 1:
		w.draining = true
	case fault == 2:
		w.frozenUntil = until
	case fault == 3: // it stops hearing the others, and takes every partition
		sim.assign(w, []int{0, 1, 2, 3})
	case fault == 4:
		w.Progress(w.reader.at, false)
		w.unreadUntil = until
	case fault == 5:
		sim.failing[everything] = until
	case fault == 6:
		sim.failing[id] = until.Add(3 * time.Second)
	case fault == 7:
		sim.damaged[id] = true
	case fault == 8:
		sim.reportDamage()
	case fault == 9 && sim.oneIn(4):
		sim.newer[id] = true
	case fault == 10:
		sim.now = until
	default:
		w.Visit(sim.ids)
	}
}

// reportDamage does what readers and audits do.
func (sim *simulation) reportDamage() {
	for _, id := range sim.ids {
		for _, w := range sim.workers {
			if w != nil && sim.damaged[id] {
				w.Quarantine(id, errDamaged)
			}
		}
	}
}

// share splits the partitions among the workers that are up and not frozen.
func (sim *simulation) share(w *worker) (share []int) {
	present := slices.DeleteFunc(slices.Clone(sim.workers[:]), func(w *worker) bool { return w == nil || sim.frozen(w) })
	for p := range sim.log.Partitions {
		if present[p%len(present)] == w {
			share = append(share, p)
		}
	}
	return share
}

// unsettled names something that is still to be done.
func (sim *simulation) unsettled() string {
	for _, id := range sim.ids {
		if sim.heads[id].fold != sim.cleanFold(id, sim.end()) || sim.damaged[id] {
			return id + " is not a clean fold of its log"
		}
		if sim.needsWorker(id) {
			return id + " lacks a tick, a summary or a purge"
		}
	}
	if slices.ContainsFunc(sim.messages, func(m stored) bool { return m.stray }) {
		return "a stray message was not moved"
	}
	for _, w := range sim.workers {
		if w == nil {
			continue
		}
		for _, c := range w.Checkpoints() {
			if c.Seq < sim.end() || len(c.Due)+len(c.Behind) > 0 {
				return "a checkpoint lags or lists a session"
			}
		}
	}
	return ""
}
