package sequencer_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
	"github.com/agentfold/agentfold/internal/fold/sequencer"
)

// session is a sequencer with no views.
type session struct {
	t       *testing.T
	reducer sequencer.Reducer
	seq     *sequencer.Sequencer
	last    envelope.Message
	log     []string
}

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
	if s.seq == nil {
		s.seq = sequencer.New(sequencer.State{}, rowstore.New(rowstore.Paging{}, nil, nil), s.reducer)
	}
	s.log = nil
	s.last = envelope.Message{Seq: s.last.Seq + 1, Time: s.last.Time.Add(time.Second), Data: []byte(strings.Join(events, "\n"))}
	if err := s.seq.ApplyMessage(s.last); err != nil {
		s.t.Fatal(err)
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
