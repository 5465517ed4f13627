package sequencer

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

// A hole in a runtime's sequence is given up when an event has waited behind it for holeWait, or holeEvents wait.
const (
	holeWait    = time.Second
	holeEvents  = 1000
	holesToKeep = 32
)

// editStream returns a runtime's stream, which the caller is about to change.
func (s *Sequencer) editStream(epoch envelope.Epoch, runtimeID string) *stream {
	st := s.lastStream
	if st == nil || st.RuntimeID != runtimeID || st.Epoch != epoch {
		if st = rowstore.Find[*stream](s.rows, streamKey, epochName(epoch), runtimeID); st == nil {
			st = &stream{Epoch: epoch, RuntimeID: runtimeID}
		}
		s.lastStream = st
		s.rows.Put(st) // once is enough until the next save, unless its groups change
	}
	st.Rev = s.Count + 1
	return st
}

// Through returns the sequence up to which a runtime's events of the current epoch have been dealt with.
func (s *Sequencer) Through(runtimeID string) int64 {
	if st := rowstore.Find[*stream](s.rows, streamKey, epochName(s.EpochLabel), runtimeID); st != nil {
		return st.Through
	}
	return 0
}

// watchedStreams returns the streams that have a deadline or are lost, by runtime.
func (s *Sequencer) watchedStreams() []*stream {
	streams := rowstore.Members[*stream](s.rows, rowstore.Group{Kind: watched})
	slices.SortFunc(streams, func(a, b *stream) int { return cmp.Compare(a.RuntimeID, b.RuntimeID) })
	return streams
}

// heldEvents returns a stream's held events, by sequence and then by arrival.
func (s *Sequencer) heldEvents(st *stream) []*held {
	events := rowstore.Members[*held](s.rows, heldOf(st.RuntimeID))
	slices.SortStableFunc(events, func(a, b *held) int { return cmp.Compare(a.Sequence, b.Sequence) })
	return events
}

// order delivers a new event now, or holds it until its turn.
func (s *Sequencer) order(st *stream, a *Arrival) {
	switch e := a.Event; {
	case e.Sequence == st.Through+1:
		st.Through++
		s.deliver(st, a)
		s.release(st)
	case e.Sequence > st.Through:
		s.hold(st, a)
	case e.Sequence > 0 && envelope.IsDelta(e.Type) && st.gaveUp(e.Sequence):
		s.Late++
		s.observe(a, Late, "it is a delta, and its hole had been given up")
	default:
		s.deliver(st, a)
	}
}

func (r *stream) gaveUp(sequence int64) bool {
	return slices.ContainsFunc(r.GivenUp, func(hole [2]int64) bool { return hole[0] <= sequence && sequence <= hole[1] })
}

// useUp uses up the sequence number of a duplicate or invalid event, so that no later event waits for it.
func (s *Sequencer) useUp(st *stream, sequence int64) {
	if sequence == st.Through+1 {
		st.Through++
		s.release(st)
	} else if at, known := slices.BinarySearch(st.UsedUp, sequence); sequence > st.Through && !known && at < holeEvents {
		st.UsedUp = slices.Insert(st.UsedUp[:min(len(st.UsedUp), holeEvents-1)], at, sequence)
	}
}

func (s *Sequencer) hold(st *stream, a *Arrival) {
	s.EverHeld++
	s.rows.Put(&held{
		RuntimeID: st.RuntimeID, Sequence: a.Event.Sequence, Arrival: s.EverHeld,
		ID: a.ID, Position: a.Position, LoggedAt: a.LoggedAt, Event: string(a.Event.AppendJSON(nil)),
	})
	if s.countHeld(st, 1); st.Held >= holeEvents {
		s.giveUp(st, math.MaxInt64)
	}
}

func (s *Sequencer) countHeld(st *stream, change int) {
	s.Held += change
	st.Held += change
	s.rows.Put(st)
}

// release delivers the held events whose turn has come.
func (s *Sequencer) release(st *stream) {
	for (st.Held > 0 || len(st.UsedUp) > 0) && s.rows.Err() == nil {
		for len(st.UsedUp) > 0 && st.UsedUp[0] <= st.Through {
			st.UsedUp = st.UsedUp[1:]
		}
		next := rowstore.Members[*held](s.rows, heldAt(st.RuntimeID, st.Through+1))
		if len(next) == 0 && (len(st.UsedUp) == 0 || st.UsedUp[0] != st.Through+1) {
			return
		}
		st.Through++
		for _, h := range next {
			s.rows.Delete(h)
			s.countHeld(st, -1)
			s.deliver(st, &Arrival{Event: new(envelope.Decoder).Decode([]byte(h.Event)), ID: h.ID, Position: h.Position, LoggedAt: h.LoggedAt})
		}
	}
}

// giveUp gives up the stream's holes below the sequence through.
func (s *Sequencer) giveUp(st *stream, through int64) {
	s.rows.Put(st)
	for _, h := range s.heldEvents(st) {
		if h.Sequence <= st.Through || h.Sequence > through {
			continue
		}
		hole := [2]int64{st.Through + 1, h.Sequence - 1}
		if st.GivenUp = append(st.GivenUp, hole); len(st.GivenUp) > holesToKeep {
			st.GivenUp[1][0] = st.GivenUp[0][0]
			st.GivenUp = st.GivenUp[1:]
		}
		s.report(Fault{Code: "sequence_gap", Title: "Events are missing", Detail: describeHole(hole, st.RuntimeID), At: h.LoggedAt})
		st.Through = hole[1]
		s.release(st)
		s.Degraded = true // after the release, or a turn among the released events would clear it unseen
	}
}

// GiveUpHoles delivers every held event, as when no more will come.
func (s *Sequencer) GiveUpHoles() {
	if s.start(); s.Held > 0 {
		for _, st := range s.watchedStreams() {
			s.giveUp(st, math.MaxInt64)
		}
	}
}

func describeHole(hole [2]int64, runtimeID string) string {
	if runtimeID != "" {
		runtimeID = " " + strconv.Quote(runtimeID)
	}
	if hole[0] == hole[1] {
		return fmt.Sprintf("sequence %d of the runtime%s never came", hole[0], runtimeID)
	}
	return fmt.Sprintf("sequences %d-%d of the runtime%s never came", hole[0], hole[1], runtimeID)
}
