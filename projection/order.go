package projection

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/agentfold/agentfold/envelope"
)

const (
	holeWait    = time.Second
	holeEvents  = 1000
	holesToKeep = 32
)

// stream is what the fold knows of one runtime in one epoch.
type stream struct {
	Epoch     envelope.Epoch `json:"epoch,omitzero"`
	RuntimeID string         `json:"runtimeId,omitempty"`
	Known     bool           `json:"known,omitzero"`   // it has been counted as a source
	Through   int64          `json:"through,omitzero"` // every sequence up to this one has come or been given up
	Waiting   int            `json:"waiting,omitzero"`
	Filled    []int64        `json:"filled,omitempty"`  // later sequences, in order, that a duplicate or invalid event had
	GivenUp   [][2]int64     `json:"givenUp,omitempty"` // the latest holes; the first range also covers older ones

	LeaseMs  int64     `json:"leaseMs,omitzero"`
	LastSeen time.Time `json:"lastSeen,omitzero"`
	Working  bool      `json:"working,omitzero"` // it holds a lease, and had work open after its last event
	Settled  bool      `json:"settled,omitzero"` // its next event undoes a settlement
	Lost     bool      `json:"lost,omitzero"`    // that settlement makes the session stale
	CostUSD  float64   `json:"costUsd,omitzero"` // its last running total
	Rev      int64     `json:"rev"`
}

type streamRow struct {
	bookkeeping
	stream
}

func (r *streamRow) key() string      { return keyOf(streamKey, epochName(r.Epoch), r.RuntimeID) }
func (r *streamRow) identity() uint64 { return xxh3.HashString(r.key()) | 1<<63 }
func (r *streamRow) rev() int64       { return r.Rev }
func (r *streamRow) weight() int {
	return 140 + len(r.RuntimeID) + len(r.Epoch.String()) + 8*len(r.Filled) + 16*len(r.GivenUp)
}

func (r *streamRow) groups() (m memberships) {
	if r.Waiting > 0 || r.Working || r.Lost {
		m[0] = group{kind: watchedStreams}
	}
	return m
}

func (r *streamRow) export(d *document, _ int64) { d.Fold.Streams = append(d.Fold.Streams, r.stream) }

// stream returns a runtime's stream, which the caller is about to change.
func (p *Projector) stream(epoch envelope.Epoch, runtimeID string) *streamRow {
	s := p.recent.stream
	if s == nil || s.RuntimeID != runtimeID || s.Epoch != epoch {
		if s = find[*streamRow](&p.table, streamKey, epochName(epoch), runtimeID); s == nil {
			s = &streamRow{stream: stream{Epoch: epoch, RuntimeID: runtimeID}}
			p.file(s)
		}
		p.recent.stream = s
	}
	s.Rev = p.core.Count + 1
	p.keep(s)
	return s
}

// watchedStreams returns the streams that have a deadline or are lost, always in the same order.
func (p *Projector) watchedStreams() (streams []*streamRow) {
	for _, r := range p.members(group{kind: watchedStreams}) {
		streams = append(streams, r.(*streamRow))
	}
	slices.SortFunc(streams, func(a, b *streamRow) int { return cmp.Compare(a.RuntimeID, b.RuntimeID) })
	return streams
}

// held is an event that is ahead of its turn. All held events are of the current epoch.
type held struct {
	RuntimeID string            `json:"runtimeId,omitempty"`
	Sequence  int64             `json:"sequence"`
	Arrival   int64             `json:"arrival"`
	ID        string            `json:"id"`
	Position  envelope.Position `json:"position"`
	LoggedAt  time.Time         `json:"loggedAt,omitzero"`
	Event     string            `json:"event"` // JSON kept as text, so that half a surrogate pair in it stays as it is
}

type heldRow struct {
	bookkeeping
	held
}

func (r *heldRow) key() string                 { return "" }
func (r *heldRow) identity() uint64            { return uint64(r.Arrival) | 1<<62 }
func (r *heldRow) rev() int64                  { return 0 }
func (r *heldRow) weight() int                 { return 150 + len(r.Event) }
func (r *heldRow) export(d *document, _ int64) { d.Fold.Held = append(d.Fold.Held, r.held) }
func (r *heldRow) groups() memberships {
	return memberships{{kind: heldByStream, name: r.RuntimeID}, heldAt(r.RuntimeID, r.Sequence)}
}

func heldAt(runtimeID string, sequence int64) group {
	return group{heldBySequence, runtimeID, strconv.FormatInt(sequence, 36)}
}

// heldIn returns the held events of a group, by sequence and then by arrival.
func (p *Projector) heldIn(g group) (events []*heldRow) {
	for _, r := range p.members(g) {
		events = append(events, r.(*heldRow))
	}
	slices.SortFunc(events, func(a, b *heldRow) int {
		return cmp.Or(cmp.Compare(a.Sequence, b.Sequence), cmp.Compare(a.Arrival, b.Arrival))
	})
	return events
}

// order applies a new event now, or holds it until its turn.
func (p *Projector) order(s *streamRow, a *arrival) {
	switch e := a.event; {
	case e.Sequence == s.Through+1:
		s.Through++
		p.apply(s, a)
		p.release(s)
	case e.Sequence > s.Through:
		p.hold(s, a)
	case e.Sequence > 0 && envelope.IsDelta(e.Type) && s.gaveUp(e.Sequence):
		p.skip(a, Late)
	default:
		p.apply(s, a)
	}
}

func (s *stream) gaveUp(sequence int64) bool {
	return slices.ContainsFunc(s.GivenUp, func(hole [2]int64) bool { return hole[0] <= sequence && sequence <= hole[1] })
}

// fill lets a duplicate or invalid event stand for its sequence. It opens no hole: nothing has to wait for its sake.
func (p *Projector) fill(s *streamRow, e *envelope.Event) {
	if e.Sequence == s.Through+1 {
		s.Through++
		p.release(s)
	} else if at, known := slices.BinarySearch(s.Filled, e.Sequence); e.Sequence > s.Through && !known && at < holeEvents {
		s.Filled = slices.Insert(s.Filled[:min(len(s.Filled), holeEvents-1)], at, e.Sequence)
	}
}

func (p *Projector) hold(s *streamRow, a *arrival) {
	p.core.Arrivals++
	p.file(&heldRow{held: held{s.RuntimeID, a.event.Sequence, p.core.Arrivals, a.id, a.position, a.loggedAt, string(a.event.AppendJSON(nil))}})
	p.core.Waiting++
	s.Waiting++
	p.file(s)
	if s.Waiting >= holeEvents {
		p.giveUp(s, math.MaxInt64)
	}
}

// release applies the held events whose turn has come.
func (p *Projector) release(s *streamRow) {
	for (s.Waiting > 0 || len(s.Filled) > 0) && p.err == nil {
		for len(s.Filled) > 0 && s.Filled[0] <= s.Through {
			s.Filled = s.Filled[1:]
		}
		var next []*heldRow
		if s.Waiting > 0 {
			next = p.heldIn(heldAt(s.RuntimeID, s.Through+1))
		}
		if len(next) == 0 && (len(s.Filled) == 0 || s.Filled[0] != s.Through+1) {
			return
		}
		s.Through++
		for _, h := range next {
			p.drop(h)
			p.core.Waiting--
			s.Waiting--
			p.file(s)
			p.apply(s, &arrival{new(envelope.Decoder).Decode([]byte(h.Event)), h.ID, h.Position, h.LoggedAt})
		}
	}
}

// giveUp gives up the stream's holes below the sequence through.
func (p *Projector) giveUp(s *streamRow, through int64) {
	p.keep(s)
	for _, h := range p.heldIn(group{kind: heldByStream, name: s.RuntimeID}) {
		if h.Sequence > through {
			break
		}
		if h.Sequence <= s.Through {
			continue
		}
		hole := [2]int64{s.Through + 1, h.Sequence - 1}
		if s.GivenUp = append(s.GivenUp, hole); len(s.GivenUp) > holesToKeep {
			s.GivenUp[1][0] = s.GivenUp[0][0]
			s.GivenUp = s.GivenUp[1:]
		}
		missing := fmt.Sprintf("sequences %d-%d", hole[0], hole[1])
		if hole[0] == hole[1] {
			missing = fmt.Sprintf("sequence %d", hole[0])
		}
		p.cur.reset()
		p.cur.at = h.LoggedAt
		p.fault(codeSequenceGap, "Events are missing", fmt.Sprintf("%s of %s never came", missing, runtimeName(s.RuntimeID)))
		s.Through = hole[1]
		p.release(s)
		p.core.Degraded = true // after the release, or a turn among the released events would clear it unseen
	}
}

func (p *Projector) giveUpAll() {
	if p.core.Waiting == 0 {
		return
	}
	for _, s := range p.watchedStreams() {
		p.giveUp(s, math.MaxInt64)
	}
}

func runtimeName(id string) string {
	if id == "" {
		return "the runtime"
	}
	return "the runtime " + strconv.Quote(id)
}
