package envelope

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strings"
	"unicode/utf8"

	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// Decoder reads the three wire shapes into canonical events. The zero value is ready. It reuses its memory from one
// event to the next, so one goroutine owns it.
type Decoder struct {
	// ReadOnly promises that the caller changes no event that it gets. A run of deltas is then decoded faster.
	ReadOnly bool

	event    Event
	text     []byte
	encoded  []byte
	parser   jsonx.Parser
	payload  jsonx.Object
	rejected bool // the event is Invalid because of what this decoder found
	redacted bool // its payload was dropped

	// inner is the members of innerText, if the last event's payload was read in the same pass as the event.
	inner     jsonx.Object
	innerText jsonx.Value

	// Neighbouring events repeat most of their ids, which then cost no allocation and no check.
	recent [24]struct{ text, value string }
	epoch  struct {
		text  string
		value Epoch
	}
	times   timeCache
	checked [24]string
	pattern *pattern
	matched bool // event was read by the pattern
	ids     strings.Builder
}

// Decode reads exactly one event. Invalid input gives an event of the type Invalid, which keeps the epoch,
// runtime and sequence if those could be read. The event aliases data and is valid until the decoder's next call.
func (d *Decoder) Decode(data []byte) *Event {
	text := bytes.TrimSpace(data)
	if text == nil {
		text = data[:0] // so that Source still returns a slice of data
	}
	if len(text) > 0 && d.matchPattern(text) == len(text) {
		d.finish(nil)
	} else if err := d.read(text); err != nil {
		d.finish(d.readMembers()) // for the sequence
		d.reject(err)
	}
	return &d.event
}

// readLine reads the event that stands alone on the first line of data, and returns its length, or 0 if there is none.
func (d *Decoder) readLine(data []byte) int {
	if length := d.matchPattern(data); length > 0 && (length == len(data) || data[length] == '\n') {
		d.finish(nil)
		return length
	}
	if line, _, _ := bytes.Cut(data, []byte("\n")); d.read(line) == nil {
		return len(line)
	}
	return 0
}

// read reads an event, unless data is not one JSON object within the limits.
func (d *Decoder) read(data []byte) error {
	if err := d.parse(data); err != nil {
		return err
	}
	firstErr := d.readMembers()
	if firstErr == nil {
		d.learnPattern()
	}
	d.finish(firstErr)
	return nil
}

// finish normalizes the event, or rejects it if that fails or reading its members did.
func (d *Decoder) finish(firstErr error) {
	d.rejected, d.redacted = false, false
	if err := d.normalize(); firstErr != nil || err != nil {
		d.reject(cmp.Or(firstErr, err))
	}
}

func (d *Decoder) parse(data []byte) (err error) {
	d.text, d.innerText, d.parser.Outer = data, nil, d.parser.Outer[:0]
	switch {
	case len(data) == 0:
		return errors.New("it is empty")
	case len(data) > MaxEventBytes:
		return errTooLarge
	case data[0] != '{':
		return errors.New("not a JSON object")
	}
	if err = d.parser.Parse(data, "payload"); err != nil {
		err = fmt.Errorf("not valid JSON: %w", jsonx.Explain(data))
	} else if !jsonx.ValidUTF8(data) {
		err = errors.New("not valid UTF-8")
	}
	if d.inner, d.innerText = d.parser.Inner, d.parser.InnerText; d.parser.Flat {
		return err
	}
	return cmp.Or(checkDepth(data), err)
}

func (d *Decoder) reject(reason error) {
	e := &d.event
	if !utf8.ValidString(e.Epoch.label) || !utf8.ValidString(e.RuntimeID) { // the sequence's owner is unknown, so drop the sequence
		*e = Event{LoggedAt: e.LoggedAt}
	}
	*e = Event{
		Type: Invalid, Detail: strings.ToValidUTF8(reason.Error(), "\uFFFD"), LoggedAt: e.LoggedAt,
		Epoch: e.Epoch, RuntimeID: e.RuntimeID, Sequence: e.Sequence, ZeroSequence: e.ZeroSequence,
	}
	d.rejected, d.matched = true, false
}

// readMembers turns the parsed members into the event. It continues after an error, so that an invalid event keeps its
// sequence.
func (d *Decoder) readMembers() (firstErr error) {
	d.event, d.matched = Event{unknown: d.event.unknown[:0]}, false
	for i := range d.parser.Outer {
		if m := &d.parser.Outer[i]; m.Value.Present() {
			if err := d.member(m); firstErr == nil {
				firstErr = err
			}
		}
	}
	return firstErr
}

func (d *Decoder) member(m *jsonx.Member) (err error) {
	e := &d.event
	switch string(m.Name) {
	case "payload":
		e.Payload = []byte(m.Value)
	case "eventId": // not cached, since it never repeats
		e.EventID, err = d.readEventID(m)
	case "sequence":
		err = e.setSequence(*m)
	case "timestamp":
		e.Timestamp, err = d.times.read(m)
	case "loggedAt":
		e.LoggedAt, err = readTime(*m)
	case "untimed":
		e.Untimed = m.Value.True()
	case "refs":
		err = e.addRefs(m.Value)
	case "epoch":
		if d.epoch.text != string(m.Value) {
			if err := d.epoch.value.UnmarshalJSON(m.Value); err != nil {
				return err
			}
			d.epoch.text = string(m.Value)
		}
		e.Epoch = d.epoch.value
	default:
		return d.textMember(m)
	}
	return err
}

func (d *Decoder) textMember(m *jsonx.Member) error {
	for i := range textFields {
		if f := &textFields[i]; f.name == string(m.Name) {
			if recent := &d.recent[i]; recent.text != string(m.Value) {
				value, err := readText(*m, i < len(idFields))
				if err != nil || len(value) > MaxIDBytes {
					*f.of(&d.event) = value
					return err
				}
				recent.text, recent.value = string(m.Value), value
			}
			*f.of(&d.event) = d.recent[i].value
			return nil
		}
	}
	d.event.unknown = append(d.event.unknown, *m)
	return nil
}

// PayloadMembers yields the name and value of each member of an event's payload, without parsing it again if the event
// was just decoded. They are valid until the decoder's next call.
func (d *Decoder) PayloadMembers(e *Event) iter.Seq2[[]byte, json.RawMessage] {
	return func(yield func([]byte, json.RawMessage) bool) {
		for _, m := range d.parsePayload(e) {
			if !yield(m.Name, json.RawMessage(m.Value)) {
				return
			}
		}
	}
}

func (d *Decoder) parsePayload(e *Event) jsonx.Object {
	if !jsonx.Value(e.Payload).IsObject() {
		return nil
	}
	if read := d.innerText; len(read) == len(e.Payload) && &read[0] == &e.Payload[0] {
		return d.inner
	}
	d.payload, _ = d.payload.Parse(e.Payload)
	return d.payload
}

// readEventID is readText with one allocation for several ids. An id that is kept also keeps that allocation alive.
func (d *Decoder) readEventID(m *jsonx.Member) (string, error) {
	const longest, together = 64, 384
	if !m.Value.IsString() || len(m.Value) > longest || bytes.IndexByte(m.Value, '\\') >= 0 {
		return readText(*m, true)
	}
	id := m.Value[1 : len(m.Value)-1]
	if room := d.ids.Cap(); room-d.ids.Len() < len(id) {
		d.ids.Reset()
		d.ids.Grow(min(2*room+len(id), together))
	}
	d.ids.Write(id)
	return d.ids.String()[d.ids.Len()-len(id):], nil
}

// readText reads a text member. An id may also be a whole number, as database keys often are.
func readText(m jsonx.Member, id bool) (string, error) {
	text := m.Value.Text()
	if !m.Value.IsString() {
		if _, whole := m.Value.Int(); !id || !whole || string(m.Name) == "type" {
			return "", fmt.Errorf("%q must be text", m.Name)
		}
		text = string(m.Value)
	}
	if id && (len(text) > MaxIDBytes || len(text) != len(m.Value)-len(`""`)) { // a control character needs an escape
		if err := checkID(string(m.Name), text); err != nil {
			return "", err
		}
	}
	return text, nil
}

func checkID(name, id string) error {
	if len(id) > MaxIDBytes {
		return fmt.Errorf("%q is longer than the limit of %d bytes", strings.Clone(name), MaxIDBytes)
	}
	for i := range len(id) {
		if id[i] < ' ' && name != "sessionId" {
			return fmt.Errorf("%q holds a control character", strings.Clone(name))
		}
	}
	return nil
}

func (e *Event) setSequence(m jsonx.Member) error {
	n, whole := m.Value.Int()
	if !whole || n < 0 {
		return fmt.Errorf("%q must be a whole number, 0 or more", m.Name)
	}
	e.Sequence, e.ZeroSequence = n, n == 0
	return nil
}

// normalize finishes the event according to its wire shape, which it tells from the non-canonical members.
func (d *Decoder) normalize() error {
	e := &d.event
	var err error
	switch {
	case len(e.unknown) == 0:
	case d.isAgentEvent():
		err = d.readAgentEvent()
	default:
		err = d.readExecutionEvent()
	}
	if err != nil {
		return err
	}
	if e.Type == deviceStatus || e.Type == pendingDevices { // whatever shape it claims to have
		e.Payload, e.PayloadRef, d.redacted = nil, "", true
	}
	if e.Type != ModelDelta {
		if known, ok := aliases[e.Type]; ok {
			e.Type = known
		}
		err = d.readPayloadIDs()
	}
	switch {
	case e.Type == "":
		return errors.New(`it has no "type"`)
	case e.EventID == "" && !e.Sequenced() && e.SchemaVersion != AgentEventSchema && e.Type != Invalid:
		return errors.New(`it has no identity: give it an "eventId" or a "sequence"`)
	}
	return err
}

// take removes a member from those that the canonical form does not know, and returns it.
func (e *Event) take(name string) (jsonx.Member, bool) {
	for i, m := range e.unknown {
		if string(m.Name) == name {
			e.unknown = append(e.unknown[:i], e.unknown[i+1:]...)
			return m, true
		}
	}
	return jsonx.Member{}, false
}

// takeID moves a member into an id that is still empty.
func (e *Event) takeID(name string, id *string) (err error) {
	if *id == "" {
		if m, ok := e.take(name); ok {
			*id, err = readText(m, true)
		}
	}
	return err
}

// takeTime moves a member into the timestamp, if there is none yet.
func (e *Event) takeTime(name string) (err error) {
	if e.Timestamp.IsZero() {
		if m, ok := e.take(name); ok {
			e.Timestamp, err = readTime(m)
		}
	}
	return err
}

// Release drops the decoder's references to the last input, so that a large message can be garbage collected.
func (d *Decoder) Release() {
	d.event, d.text, d.encoded, d.innerText, d.parser.InnerText, d.matched = Event{}, nil, nil, nil, nil, false
	if p := d.pattern; p != nil && len(p.gaps) > 0 {
		p.members[p.delta].Value = nil
	}
	for _, members := range []jsonx.Object{d.parser.Outer, d.parser.Inner, d.payload} {
		clear(members[:cap(members)])
	}
}
