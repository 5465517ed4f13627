package envelope

import (
	"bytes"
	"fmt"
	"iter"
	"strconv"
	"time"

	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// Message is one stored message of a session's log, or one HTTP body: any number of events.
type Message struct {
	Session string    // if set, an event that names another session is invalid
	Seq     uint64    // its place in the log; zero if it is not stored yet
	Time    time.Time // when the log stored it
	Data    []byte
}

// Events decodes a message and yields each event with its index there. Invalid input gives an event of the type
// Invalid. An event is valid until the next one is yielded; Clone keeps it.
func (d *Decoder) Events(m Message) iter.Seq2[int, *Event] {
	return func(yield func(int, *Event) bool) {
		var frames framer
		data, index, lineByLine := m.Data, 0, true
		for ; ; index++ {
			if data = data[frames.skip(data):]; len(data) == 0 {
				break
			}
			// Most messages are JSON Lines, which need no pass to find their events' ends.
			length := 0
			if lineByLine && !frames.inArray {
				length = d.readLine(data)
			}
			if lineByLine = length > 0; !lineByLine {
				var whole bool
				if length, whole = frames.measure(data); !whole {
					length = len(data)
				}
				d.Decode(data[:length])
			}
			d.applyPosition(m, index)
			if !yield(index, &d.event) {
				return
			}
			data = data[length:]
		}
		if index == 0 && !bytes.Contains(m.Data, []byte("[")) {
			d.Decode(nil)
			yield(0, &d.event)
		}
	}
}

// applyPosition checks the event's session, and gives an event without an identity one from its position in the log.
func (d *Decoder) applyPosition(m Message, index int) {
	e := &d.event
	switch {
	case d.rejected:
	case m.Session != "" && e.SessionID != "" && e.SessionID != m.Session:
		d.reject(fmt.Errorf("it names the session %q but was published to %q", e.SessionID, m.Session))
	case m.Seq != 0 && e.EventID == "" && !e.Sequenced():
		// The time keeps these ids apart from those of an earlier log that used the same sequence numbers.
		e.EventID = fmt.Sprintf("log:%d.%d", m.Seq, index)
		if !m.Time.IsZero() {
			e.EventID += ":" + strconv.FormatInt(m.Time.UnixNano(), 36)
		}
	}
}

// Export appends the event that Events last yielded as one line of JSON, in a form that folds to the same result in any
// other log: as it was published, with the log's time added. Credentials are left out.
func (d *Decoder) Export(dst []byte, m Message) []byte {
	e := d.event
	if e.LoggedAt.IsZero() {
		e.LoggedAt = m.Time
	}
	secret := bytes.Contains(d.text, []byte(deviceStatus)) || bytes.Contains(d.text, []byte(pendingDevices))
	if d.rejected && !secret {
		e.Payload = jsonx.Object{}.Set("source", jsonx.AppendString(nil, d.text)).Append(nil)
	}
	if d.rejected || secret || d.redacted {
		return e.AppendJSON(dst)
	}
	if len(d.parser.Outer) == 0 { // it matched the pattern
		d.parser.Outer, _ = d.parser.Outer.Parse(d.text)
	}
	members := d.parser.Outer.Set("loggedAt", jsonx.Must(e.LoggedAt.UTC()))
	if e.EventID != "" && !members.Get("eventId", "id").Present() {
		members = members.Set("eventId", jsonx.String(e.EventID))
	}
	return appendOneLine(dst, members.Append(nil))
}

// Source returns the text of the last event, as a slice of the decoder's input. rejected is true if this decoder found the
// event invalid, and false if it was published with the type Invalid.
func (d *Decoder) Source() (text []byte, rejected bool) { return d.text, d.rejected }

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
