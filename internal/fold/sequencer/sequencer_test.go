package sequencer_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/fold/sequencer"
)

// session is a sequencer with no views. It is saved and restored after every message.
type session struct {
	t            *testing.T
	reducer      sequencer.Reducer
	head         []byte
	pages, index [][]byte
	last         envelope.Message
	log          []string
}

func (s *session) Page(number int64) ([]byte, error) { return s.pages[number-1], nil }
func (s *session) Index() ([][]byte, error)          { return s.index, nil }

func newSession(t *testing.T) *session {
	s := &session{t: t, last: envelope.Message{Time: time.Unix(1e9, 0)}}
	s.reducer = sequencer.Reducer{
		Apply: func(a *sequencer.Arrival) { s.log = append(s.log, "apply "+a.ID) },
		Fault: func(f sequencer.Fault) { s.log = append(s.log, f.Code) },
		Observe: func(a *sequencer.Arrival, verdict sequencer.Verdict, _ string) {
			if verdict != sequencer.Applied && verdict != sequencer.Silent {
				s.log = append(s.log, fmt.Sprint(verdict, " ", a.ID))
			}
		},
	}
	return s
}

// send folds one message, a second after the last, and returns what the reducer was told.
func (s *session) send(events ...string) []string {
	s.t.Helper()
	seq, err := sequencer.Open(s.head, s, s.reducer)
	if err != nil {
		s.t.Fatal(err)
	}
	s.log = nil
	s.last = envelope.Message{Seq: s.last.Seq + 1, Time: s.last.Time.Add(time.Second), Data: []byte(strings.Join(events, "\n"))}
	if err := seq.ApplyMessage(s.last); err != nil {
		s.t.Fatal(err)
	}
	head, pages, block := seq.Save()
	for _, page := range pages {
		s.pages = append(s.pages[:page.Number-1], page.Data)
	}
	if s.head = head; block != nil {
		s.index = append(s.index, block)
	}
	return s.log
}

func (s *session) expect(event string, want ...string) {
	s.t.Helper()
	if got := s.send(event); !slices.Equal(got, want) {
		s.t.Fatalf("after %s\n got %q\nwant %q", event, got, want)
	}
}

func event(id, epoch string, sequence int) string {
	return fmt.Sprintf(`{"eventId":%q,"epoch":%q,"sequence":%d,"type":"model.delta"}`, id, epoch, sequence)
}

const tick = `{"eventId":"tick","type":"clock.tick"}`

func TestAReducerGetsEachEventOnceAndInOrder(t *testing.T) {
	s := newSession(t)
	s.expect(event("b", "first", 2))
	s.expect(event("a", "first", 1), "apply a", "apply b")
	s.expect(event("a", "first", 1), "duplicate a")
	s.expect(event("d", "first", 4))
	s.expect(tick, "sequence_gap", "apply d")
	s.expect(event("c", "first", 3), "apply c", "sequence_gap")
	s.expect(event("e", "second", 1), "apply e")
	s.expect(event("f", "first", 5), "fenced f")
	s.expect(`{"eventId":"g","type":"session.deleted","payload":{"ifEventCount":1}}`, "refused g")
	s.expect(`{"eventId":"h","type":"session.deleted","payload":{"fence":"second"}}`)
	s.expect(event("i", "second", 2), "fenced i")
	s.expect(event("a", "third", 1), "apply a")
}

func TestALeaseRunsOutOnlyWhileWorkIsOpen(t *testing.T) {
	s, open := newSession(t), false
	s.reducer.HasOpenWork = func(string) bool { return open }
	s.reducer.RuntimeLost = func(string, time.Time) bool { s.log = append(s.log, "lost"); return true }
	s.reducer.RuntimeReturned = func(string) { s.log = append(s.log, "returned") }
	s.expect(`{"epoch":"e","sequence":1,"type":"lease.renewed","payload":{"ttlMs":1500}}`)
	s.expect(tick)
	s.expect(tick)
	open = true
	s.expect(event("a", "e", 2), "apply a")
	s.expect(tick)
	s.expect(tick, "lost")
	s.expect(event("b", "e", 3), "returned", "apply b")
}

func TestTheHeadStaysSmallAndForgetsNothing(t *testing.T) {
	s := newSession(t)
	s.expect(event("held", "e", 2))
	for batch := range 30 {
		var events []string
		for i := 100 * batch; i < 100*(batch+1); i++ {
			events = append(events, fmt.Sprintf(`{"eventId":"id%d","runtimeId":"r%[1]d","epoch":"e","sequence":1,"type":"model.delta"}`, i))
		}
		if applied := len(s.send(events...)); applied != 100 || len(s.head) > 10<<10 {
			t.Fatalf("batch %d: %d events applied, and the head has %d bytes", batch, applied, len(s.head))
		}
	}
	s.expect(event("first", "e", 1), "apply first", "apply held")
	s.expect(`{"eventId":"id0","runtimeId":"r0","epoch":"e","sequence":1,"type":"model.delta"}`, "duplicate id0")
	s.expect(`{"eventId":"next","runtimeId":"r0","epoch":"e","sequence":2,"type":"model.delta"}`, "apply next")
}
