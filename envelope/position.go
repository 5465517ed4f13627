package envelope

import "time"

// Position is a place in a stream: a message, and an event within it. Sequence numbers come again after a stream is
// recreated or loses its newest messages, so a position also has the time at which its message was stored.
type Position struct {
	Seq   uint64    `json:"seq"`
	Time  time.Time `json:"time,omitzero"`
	Index int       `json:"index"` // of the event within the message
}

// After reports whether p is further on than q. Either a higher sequence number or a later time is enough: the first
// survives a clock that steps back, and the second a stream that was recreated.
func (p Position) After(q Position) bool {
	return p.Seq > q.Seq || p.Time.After(q.Time) || p.Seq == q.Seq && p.Time.Equal(q.Time) && p.Index > q.Index
}

// Position returns the place of the message's first event.
func (m Message) Position() Position { return Position{Seq: m.Seq, Time: m.Time} }
