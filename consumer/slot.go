package consumer

import (
	"container/heap"
	"container/list"
	"slices"
	"time"

	"github.com/agentfold/agentfold/envelope"
)

// A slot is all that a worker holds of one session. It has no goroutine: runners take it from a queue, one at a time.
// It exists while the session is in memory, has messages that are not committed, or is due for something.
type slot struct {
	id, subject string
	partition   *partition
	stray       bool // the subject spells the session otherwise than subjects.InSubject does

	// mail is kept until it is committed, so that it can be applied again after a conflict. The reader appends to it
	// while a runner reads its start.
	mail      []envelope.Message
	mailBytes int64
	folded    int // how much of mail is in state

	// More text changes nothing urgent in a session that is streaming. notable says that other mail is not folded yet.
	streaming, notable bool

	// state belongs to the runner while running is set. It is nil until restored, and again after eviction or an error.
	state      *folding
	stateBytes int64
	running    bool
	committed  position // how far the head is known to have come

	visit, visiting bool // look at the session even without mail; a runner is doing so
	hurry           bool // commit without waiting for the interval
	// behind means that messages were dropped, so the session must catch up from the log. While refusing, more are.
	behind, refusing bool
	damage           error // why the snapshot must be rebuilt, even if it loads

	littered bool // a commit failed, perhaps after writing pages
	failures int
	failedAt time.Time
	pausedTo time.Time // no runner takes it before then

	deadline time.Time // the fold's, on the log's clock
	ticks    int       // sent for that deadline
	nextTick time.Time
	// summaryDue is when the summary, which may lag while only counts change, must be written.
	summaryDue time.Time

	deleted, erased uint64 // the log sequences of the last deletion, and of the last one whose purge is finished

	queued, erasing bool
	list            *list.List // urgent, waiting or resting
	element         *list.Element
	listedAt        time.Time
	alarm           time.Time
	alarmIndex      int // from 1; 0 without an alarm
}

func (t *term) newSlot(p *partition, session, subject string) *slot {
	s := &slot{id: session, subject: subject, partition: p}
	t.slots[subject] = s
	return s
}

// slotFor returns a session's slot, or nil if the session is another worker's.
func (t *term) slotFor(session string) *slot {
	subject := t.st.Log.Stored(session)
	if s := t.slots[subject]; s != nil {
		return s
	}
	if p := t.partitions[t.st.Log.Partition(session)]; p != nil {
		return t.newSlot(p, session, subject)
	}
	return nil
}

// place puts a slot where its fields say it belongs. Everyone who changes them calls it.
func (t *term) place(s *slot) {
	switch {
	case s.running: // its runner will
	case s.partition.released:
		t.remove(s)
	case !s.pausedTo.IsZero():
		t.enlist(s, nil)
	case s.behind:
		t.enlist(s, nil)
		t.toMend.push(s)
	case len(s.mail) > 0 || s.visit:
		t.placeBusy(s)
	case s.state != nil:
		t.enlist(s, &t.resting)
	case s.alarmIndex == 0 && !s.erasing:
		t.remove(s)
	default:
		t.enlist(s, nil)
	}
}

func (t *term) placeBusy(s *slot) {
	switch {
	case s.list == &t.urgent:
	case s.hurry:
		t.enlist(s, &t.urgent)
		t.committable.Signal()
	default:
		if s.list != &t.waiting {
			if t.waiting.Len() == 0 {
				signal(t.stirred)
			}
			t.enlist(s, &t.waiting)
		}
		// Folding ahead of the commit serves only to find what is urgent. In a backlog nothing is, and a session's messages
		// are cheaper to fold all at once.
		if s.queued || s.folded == len(s.mail) || s.stray || !s.notable || t.pace.interval >= rushFrom || t.reader.behind() {
			return
		}
		if s.state == nil {
			t.toLoad.push(s)
		} else {
			t.toFold.push(s)
		}
	}
}

// enlist moves a slot to the end of a list, unless it is in that one already.
func (t *term) enlist(s *slot, to *list.List) {
	if s.list == to {
		return
	}
	if s.list != nil {
		s.list.Remove(s.element)
	}
	s.list, s.element = to, nil
	if to != nil {
		s.element, s.listedAt = to.PushBack(s), time.Now()
	}
}

func (t *term) remove(s *slot) {
	t.enlist(s, nil)
	t.alarms.set(s, time.Time{})
	t.dropMail(s, len(s.mail))
	t.setState(s, nil, 0)
	if t.slots[s.subject] == s {
		delete(t.slots, s.subject)
	}
}

// dropMail forgets the first n messages.
func (t *term) dropMail(s *slot, n int) {
	for _, m := range s.mail[:n] {
		size := mailSize(m.Data)
		s.mailBytes -= size
		t.mailBytes -= size
	}
	switch s.folded = 0; {
	case s.running: // the runner is still reading the array
		s.mail = slices.Clone(s.mail[n:])
	case cap(s.mail) > 16 && cap(s.mail) > 2*(len(s.mail)-n):
		s.mail = append([]envelope.Message(nil), s.mail[n:]...)
	default:
		s.mail = slices.Delete(s.mail, 0, n)
	}
	if n > 0 && t.reader.stalled {
		signal(t.room)
	}
}

func (t *term) setState(s *slot, state *folding, bytes int64) {
	t.stateBytes += bytes - s.stateBytes
	if s.state, s.stateBytes = state, bytes; state == nil {
		s.folded, s.streaming = 0, false
	}
}

// setAside lets go of a session's messages. It will read them from the log by itself, at its own pace.
func (t *term) setAside(s *slot) {
	s.behind, s.refusing = true, true
	t.dropMail(s, len(s.mail))
}

// What a session costs beside its state: as a slot alone, and with what a runner adds.
const (
	slotBytes    = 512
	foldingBytes = 2 << 10
)

// overBudget counts the slots too, since an evicted session with a deadline keeps one. They cannot be evicted, so they
// get no more than half.
func (t *term) overBudget() bool {
	return t.stateBytes+min(int64(len(t.slots))*slotBytes, t.config.MemoryBytes/2) > t.config.MemoryBytes
}

// evict drops clean states: those unused since a time, and more while memory is short.
func (t *term) evict(unusedSince time.Time) {
	for t.resting.Len() > 0 {
		s := t.resting.Front().Value.(*slot)
		if !t.overBudget() && s.listedAt.After(unusedSince) {
			return
		}
		t.enlist(s, nil)
		if !s.running {
			t.setState(s, nil, 0)
			s.mail = slices.Clone(s.mail)
			t.metrics.evictions.Inc()
			t.place(s)
		}
	}
}

// alarms is a heap of the slots that wait for a time on this machine's clock.
type alarms []*slot

func (a alarms) Len() int           { return len(a) }
func (a alarms) Less(i, j int) bool { return a[i].alarm.Before(a[j].alarm) }

func (a alarms) Swap(i, j int) {
	a[i], a[j] = a[j], a[i]
	a[i].alarmIndex, a[j].alarmIndex = i+1, j+1
}

func (a *alarms) Push(x any) {
	*a = append(*a, x.(*slot))
	x.(*slot).alarmIndex = len(*a)
}

func (a *alarms) Pop() any {
	s := (*a)[len(*a)-1]
	*a, s.alarmIndex = slices.Delete(*a, len(*a)-1, len(*a)), 0
	return s
}

// set replaces a slot's alarm. The zero time clears it.
func (a *alarms) set(s *slot, at time.Time) {
	switch s.alarm = at; {
	case at.IsZero() && s.alarmIndex > 0:
		heap.Remove(a, s.alarmIndex-1)
	case s.alarmIndex > 0:
		heap.Fix(a, s.alarmIndex-1)
	case !at.IsZero():
		heap.Push(a, s)
	}
}
