package sequencer

import (
	"strconv"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

// The sequencer's kinds of key, of seen name and of group. The first two are part of the stored format.
const (
	streamKey, counterKey                 = 'a', 'b'
	seenEvent, seenEpoch, seenRuntime     = 0, 1, 2
	watched, heldByStream, heldBySequence = 1, 2, 3
)

// stream is what is known of one runtime in one epoch.
type stream struct {
	rowstore.Meta `json:"-"`

	Epoch     envelope.Epoch `json:"epoch,omitzero"`
	RuntimeID string         `json:"runtimeId,omitempty"`
	Counted   bool           `json:"known,omitzero"`   // it is included in State.Runtimes
	Through   int64          `json:"through,omitzero"` // every sequence up to this one has come or been given up
	Held      int            `json:"waiting,omitzero"`
	UsedUp    []int64        `json:"filled,omitempty"`  // later sequences, in order, that a duplicate or invalid event had
	GivenUp   [][2]int64     `json:"givenUp,omitempty"` // the latest holes; the first range also covers older ones

	LeaseMs  int64     `json:"leaseMs,omitzero"`
	LastSeen time.Time `json:"lastSeen,omitzero"`
	Working  bool      `json:"working,omitzero"` // it holds a lease, and had work open after its last event
	Expired  bool      `json:"settled,omitzero"` // its lease ran out, and it has published nothing since
	Lost     bool      `json:"lost,omitzero"`    // it is included in State.Lost
	Idle     bool      `json:"idle,omitzero"`    // its last word was that it has nothing open, and will not renew
	Total    float64   `json:"costUsd,omitzero"`
	Rev      int64     `json:"rev"`
}

func (r *stream) AppendKey(dst []byte) []byte {
	return rowstore.AppendKey(dst, streamKey, epochName(r.Epoch), r.RuntimeID)
}

func (r *stream) Groups(groups *rowstore.Groups) uint64 {
	if r.Held > 0 || r.Working || r.Lost {
		groups[0].Kind = watched
	}
	var key [128]byte
	return xxh3.Hash(r.AppendKey(key[:0])) | 1<<63
}

func (r *stream) Revision() int64 { return r.Rev }
func (r *stream) Size() int {
	return 140 + len(r.RuntimeID) + len(r.Epoch.String()) + 8*len(r.UsedUp) + 16*len(r.GivenUp)
}

// held is an event that is ahead of its turn. All held events are of the current epoch.
type held struct {
	rowstore.Meta `json:"-"`

	RuntimeID string            `json:"runtimeId,omitempty"`
	Sequence  int64             `json:"sequence"`
	Arrival   int64             `json:"arrival"`
	ID        string            `json:"id"`
	Position  envelope.Position `json:"position"`
	LoggedAt  time.Time         `json:"loggedAt,omitzero"`
	Event     string            `json:"event"` // JSON kept as text, so that half a surrogate pair in it stays as it is
}

func (r *held) Revision() int64 { return 0 }
func (r *held) Size() int       { return 150 + len(r.Event) }
func (r *held) Groups(groups *rowstore.Groups) uint64 {
	groups[0], groups[1] = heldOf(r.RuntimeID), heldAt(r.RuntimeID, r.Sequence)
	return uint64(r.Arrival) | 1<<62
}

func heldOf(runtimeID string) rowstore.Group {
	return rowstore.Group{Kind: heldByStream, Name: runtimeID}
}

func heldAt(runtimeID string, sequence int64) rowstore.Group {
	return rowstore.Group{Kind: heldBySequence, Name: runtimeID, Scope: strconv.FormatInt(sequence, 36)}
}

// counter stands for the event ids <Prefix>#1 to <Prefix>#<Through>, so that they need no place in the index.
type counter struct {
	rowstore.Meta `json:"-"`

	Prefix  string `json:"prefix"`
	Through int64  `json:"through"`
	Strays  bool   `json:"strays,omitzero"` // ids beyond Through have come out of turn, and are in the index
	Rev     int64  `json:"rev"`
}

func (r *counter) AppendKey(dst []byte) []byte { return rowstore.AppendKey(dst, counterKey, r.Prefix) }
func (r *counter) Size() int                   { return 40 + len(r.Prefix) }
func (r *counter) Revision() int64             { return r.Rev }

// Records is the sequencer's records as a head or a page stores them.
type Records struct {
	Streams  []stream  `json:"streams,omitempty"`
	Held     []held    `json:"held,omitempty"`
	Counters []counter `json:"counters,omitempty"`
}

// Add adds a copy of those records that are the sequencer's.
func (d *Records) Add(records ...rowstore.Record) {
	for _, r := range records {
		switch r := r.(type) {
		case *stream:
			d.Streams = append(d.Streams, *r)
		case *held:
			d.Held = append(d.Held, *r)
		case *counter:
			d.Counters = append(d.Counters, *r)
		}
	}
}

// AppendTo appends the records that were decoded into d.
func (d *Records) AppendTo(records []rowstore.Record) []rowstore.Record {
	for _, r := range d.Streams {
		records = append(records, &r)
	}
	for _, r := range d.Held {
		records = append(records, &r)
	}
	for _, r := range d.Counters {
		records = append(records, &r)
	}
	return records
}

// InUse reports whether a record is a stream or a counter that recent events used, and so is worth a place in the head.
func (s *Sequencer) InUse(r rowstore.Record) bool {
	const recentEvents = 1000
	switch r.(type) {
	case *stream, *counter:
		return r.Revision() > s.Count-recentEvents
	}
	return false
}

// BeginSave brings State up to date and lets go of all input. Call it before saving the row store.
func (s *Sequencer) BeginSave() {
	s.SavedDeadline, s.lastStream, s.lastCounter = s.Deadline(), nil, nil
	s.releaseInput()
}
