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
	holesToKeep = 512
)

// CodeGap is the code of the Fault for a hole that was given up.
const CodeGap = "sequence_gap"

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
	default:
		if a.Late = st.fill(e.Sequence); a.Late && envelope.IsDelta(e.Type) {
			s.Late++
		}
		late, at := a.Late, a.LoggedAt
		if s.deliver(st, a); late {
			s.closeGap(st, at)
		}
	}
}

// fill takes a sequence out of the holes that were given up, and reports whether it was in one.
func (r *stream) fill(sequence int64) bool {
	at := slices.IndexFunc(r.GivenUp, func(hole [2]int64) bool { return hole[0] <= sequence && sequence <= hole[1] })
	if at < 0 {
		return false
	}
	sides := [][2]int64{{r.GivenUp[at][0], sequence - 1}, {sequence + 1, r.GivenUp[at][1]}}
	r.setHoles(slices.Replace(r.GivenUp, at, at+1, slices.DeleteFunc(sides, func(hole [2]int64) bool { return hole[0] > hole[1] })...))
	return true
}

func (r *stream) setHoles(holes [][2]int64) {
	if r.GivenUp = holes; len(holes) > holesToKeep {
		holes[1][0] = holes[0][0]
		r.GivenUp = holes[1:]
	}
}

// closeGap takes back a stream's fault if the last of its missing events has come.
func (s *Sequencer) closeGap(st *stream, at time.Time) {
	if s.rows.Put(st); len(st.GivenUp) > 0 {
		return
	}
	if s.Gaps = max(s.Gaps-1, 0); s.Gaps == 0 && s.OnlyGaps {
		s.Degraded, s.OnlyGaps = false, false
	}
	if !s.GapsLost {
		s.report(Fault{Code: CodeGap, Title: "Events came late", Detail: "the missing events " + ofRuntime(st.RuntimeID) + " have come", At: at, Mended: true})
	}
}

// useUp uses up the sequence number of a duplicate or invalid event, so that no later event waits for it.
func (s *Sequencer) useUp(st *stream, sequence int64) {
	if sequence == st.Through+1 {
		st.Through++
		s.release(st)
	} else if st.Epoch == s.EpochLabel && st.fill(sequence) {
		s.closeGap(st, s.arrival.LoggedAt)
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
		if len(st.GivenUp) == 0 {
			s.Gaps++
		}
		st.setHoles(append(st.GivenUp, hole))
		s.OnlyGaps = s.OnlyGaps || !s.Degraded
		s.report(Fault{Code: CodeGap, Title: "Events are missing", Detail: describeHole(hole, st.RuntimeID), At: h.LoggedAt})
		if s.reducer.HoleGivenUp != nil {
			s.reducer.HoleGivenUp(st.RuntimeID, hole[0], hole[1])
		}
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
	if hole[0] == hole[1] {
		return fmt.Sprintf("sequence %d %s never came", hole[0], ofRuntime(runtimeID))
	}
	return fmt.Sprintf("sequences %d-%d %s never came", hole[0], hole[1], ofRuntime(runtimeID))
}

func ofRuntime(runtimeID string) string {
	if runtimeID == "" {
		return "of the runtime"
	}
	return "of the runtime " + strconv.Quote(runtimeID)
}
