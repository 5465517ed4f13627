package envelope

import (
	"errors"
	"unicode/utf8"

	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// ErrInvalidEvent is wrapped by the error with which a publisher refuses an event. The publisher stays usable.
var ErrInvalidEvent = errors.New("invalid event")

// Check returns what a reader of the published event would find wrong with it, or nil.
func (e *Event) Check() error { return new(Decoder).Check(e) }

// Check is Event.Check for a caller with many events.
func (d *Decoder) Check(e *Event) error {
	if d.plainlyValid(e) {
		return nil
	}
	if read := d.Recode(e); d.rejected {
		return read.Err()
	}
	return nil
}

// plainlyValid spares an ordinary event the round trip through its text. Whatever it doubts, the decoder judges.
func (d *Decoder) plainlyValid(e *Event) bool {
	const firstSecond, lastSecond = 0, 1 << 37
	if at := e.Timestamp.Unix(); e.Type == "" || e.EventID == "" || e.Sequence < 0 || e.Sequence > 1<<53 || e.Epoch.number != 0 ||
		len(e.unknown) > 0 || len(e.Refs) > 0 || len(e.Payload)+len(e.Title)+len(e.Detail) > MaxEventBytes/8 ||
		!e.LoggedAt.IsZero() || !e.Timestamp.IsZero() && (at < firstSecond || at > lastSecond) || !plainID(e.Epoch.label) {
		return false
	}
	for i := range idFields {
		if id := *idFields[i].of(e); id != d.checked[i] {
			if !plainID(id) {
				return false
			}
			d.checked[i] = id
		}
	}
	if len(e.Payload) == 0 {
		return true
	}
	if d.parser.Parse(e.Payload, "") != nil || !jsonx.ValidUTF8(e.Payload) || !d.parser.Flat && jsonx.Deeper(e.Payload, MaxDepth-1) {
		return false
	}
	if e.Type == ModelDelta {
		return true
	}
	if _, aliased := aliases[e.Type]; aliased {
		return false
	}
	place, lifts := payloadIDs[e.Family()]
	return !lifts || *place.of(e) != ""
}

func plainID(id string) bool { return checkID("", id) == nil && utf8.ValidString(id) }

// Recode returns an event that was built in memory as a reader of it would see it, like Decode.
func (d *Decoder) Recode(e *Event) *Event {
	if len(e.Payload) > 0 && !jsonx.Valid(e.Payload) {
		return d.refuse(e, errors.New("the payload is not valid JSON"))
	}
	if e.Sequence < 0 {
		return d.refuse(e, errors.New(`"sequence" must be a whole number, 0 or more`))
	}
	d.encoded = e.AppendJSON(d.encoded[:0])
	return d.Decode(d.encoded)
}

func (d *Decoder) refuse(e *Event, reason error) *Event {
	d.event, d.text = *e, nil
	d.event.Sequence = max(e.Sequence, 0)
	d.reject(reason)
	return &d.event
}
