package envelope

import (
	"errors"
	"unicode/utf8"

	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// ErrInvalidEvent is wrapped by the error with which a publisher refuses an event. The publisher stays usable.
var ErrInvalidEvent = errors.New("invalid event")

// Check returns the reason why the event would be invalid once published, or nil.
func (e *Event) Check() error { return new(Decoder).Check(e) }

// Check does what Event.Check does, and reuses the decoder's memory.
func (d *Decoder) Check(e *Event) error {
	if d.isTriviallyValid(e) {
		return nil
	}
	if read := d.Recode(e); d.rejected {
		return read.Err()
	}
	return nil
}

// isTriviallyValid is the fast path of Check. If it returns false, the event is encoded and decoded to find out.
func (d *Decoder) isTriviallyValid(e *Event) bool {
	const firstSecond, lastSecond = 0, 1 << 37
	if at := e.Timestamp.Unix(); e.Type == "" || e.EventID == "" || e.Sequence < 0 || e.Sequence > 1<<53 || e.Epoch.number != 0 ||
		len(e.unknown) > 0 || len(e.Refs) > 0 || len(e.Payload)+len(e.Title)+len(e.Detail) > MaxEventBytes/8 ||
		!e.LoggedAt.IsZero() || !e.Timestamp.IsZero() && (at < firstSecond || at > lastSecond) || !isValidID(e.Epoch.label) {
		return false
	}
	for i := range idFields {
		if id := *idFields[i].of(e); id != d.checked[i] {
			if !isValidID(id) {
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
	if _, isAlias := aliases[e.Type]; isAlias {
		return false
	}
	place, inPayload := payloadIDs[e.Family()]
	return !inPayload || *place.of(e) != ""
}

func isValidID(id string) bool { return checkID("", id) == nil && utf8.ValidString(id) }

// Recode encodes an event that was built in memory and decodes it again, which gives what a reader of the log would see.
func (d *Decoder) Recode(e *Event) *Event {
	if len(e.Payload) > 0 && !jsonx.Valid(e.Payload) {
		return d.rejectBuilt(e, errors.New("the payload is not valid JSON"))
	}
	if e.Sequence < 0 {
		return d.rejectBuilt(e, errors.New(`"sequence" must be a whole number, 0 or more`))
	}
	d.encoded = e.AppendJSON(d.encoded[:0])
	return d.Decode(d.encoded)
}

func (d *Decoder) rejectBuilt(e *Event, reason error) *Event {
	d.event, d.text = *e, nil
	d.event.Sequence = max(e.Sequence, 0)
	d.reject(reason)
	return &d.event
}
