// Package envelope defines the event: its canonical form, the three wire shapes that are read into it, its types and
// its limits. It knows nothing of NATS.
package envelope

import (
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// Limits of one event. Input past any of them is invalid, and the reason names the limit.
const (
	MaxEventBytes = 64<<20 + 64<<10 // a payload of 64 MiB and its envelope
	MaxDepth      = 128             // levels of nested objects and arrays
	MaxIDBytes    = 1024            // any id, the type, the status and an epoch label
)

// AgentEventSchema is the SchemaVersion of an event that arrived in the agent:event shape.
const AgentEventSchema = "agent:event"

// Event is the canonical event. It needs a Type and an identity: an EventID, or else a sequence.
type Event struct {
	SchemaVersion string
	EventID       string
	Type          string
	Epoch         Epoch
	RuntimeID     string
	// Sequence counts per epoch and runtime. Zero means that there is none, unless ZeroSequence is set.
	Sequence     int64
	ZeroSequence bool
	// Timestamp defaults to the time at which the log stored the event.
	Timestamp time.Time
	// Untimed says that the event is from a recording, so the log's time cannot stand in for a missing Timestamp.
	Untimed bool
	// LoggedAt stands in for the log's time in an event that was exported from another log.
	LoggedAt time.Time

	SessionID  string
	ThreadID   string
	TurnID     string
	TaskID     string
	RunID      string
	AttemptID  string
	StepID     string
	ToolCallID string
	ActionID   string
	ArtifactID string
	EvidenceID string
	SubagentID string
	WorkerID   string
	HandoffID  string
	ReviewID   string

	Status string
	Title  string
	Detail string

	Payload json.RawMessage
	// PayloadRef names the stored object that holds a payload too large for a message.
	PayloadRef string
	Refs       []Ref

	unknown jsonx.Object // members that no shape defines; they are written out again
}

// Ref points to something that is stored outside the event, such as an artifact or a trace.
type Ref struct {
	Kind    string `json:"kind"` // output, artifact, evidence, diagnostic, trace or raw
	ID      string `json:"id"`
	Owner   string `json:"owner,omitempty"`
	URI     string `json:"uri,omitempty"`
	Summary string `json:"summary,omitempty"`
}

// Sequenced reports whether the event has a sequence.
func (e *Event) Sequenced() bool { return e.Sequence > 0 || e.ZeroSequence }

// Family returns the first word of the type, such as "tool".
func (e *Event) Family() string {
	family, _, _ := strings.Cut(e.Type, ".")
	return family
}

// Err returns the reason for an event of the type Invalid, and nil for any other event.
func (e *Event) Err() error {
	if e.Type != Invalid {
		return nil
	}
	return errors.New(e.Detail)
}

// textField is a member of the canonical form whose value is text.
type textField struct {
	name string
	of   func(*Event) *string
}

// idFields are bound by MaxIDBytes; freeTextFields are not.
var (
	idFields = []textField{
		{"type", func(e *Event) *string { return &e.Type }},
		{"eventId", func(e *Event) *string { return &e.EventID }},
		{"schemaVersion", func(e *Event) *string { return &e.SchemaVersion }},
		{"runtimeId", func(e *Event) *string { return &e.RuntimeID }},
		{"sessionId", func(e *Event) *string { return &e.SessionID }},
		{"threadId", func(e *Event) *string { return &e.ThreadID }},
		{"turnId", func(e *Event) *string { return &e.TurnID }},
		{"taskId", func(e *Event) *string { return &e.TaskID }},
		{"runId", func(e *Event) *string { return &e.RunID }},
		{"attemptId", func(e *Event) *string { return &e.AttemptID }},
		{"stepId", func(e *Event) *string { return &e.StepID }},
		{"toolCallId", func(e *Event) *string { return &e.ToolCallID }},
		{"actionId", func(e *Event) *string { return &e.ActionID }},
		{"artifactId", func(e *Event) *string { return &e.ArtifactID }},
		{"evidenceId", func(e *Event) *string { return &e.EvidenceID }},
		{"subagentId", func(e *Event) *string { return &e.SubagentID }},
		{"workerId", func(e *Event) *string { return &e.WorkerID }},
		{"handoffId", func(e *Event) *string { return &e.HandoffID }},
		{"reviewId", func(e *Event) *string { return &e.ReviewID }},
		{"status", func(e *Event) *string { return &e.Status }},
		{"payloadRef", func(e *Event) *string { return &e.PayloadRef }},
	}
	freeTextFields = []textField{
		{"title", func(e *Event) *string { return &e.Title }},
		{"detail", func(e *Event) *string { return &e.Detail }},
	}
	textFields = append(idFields[:len(idFields):len(idFields)], freeTextFields...)
)

// AppendJSON appends the event in its canonical form, on one line. The payload must be valid JSON.
func (e *Event) AppendJSON(dst []byte) []byte {
	separator := byte('{')
	member := func(name string) {
		dst = append(append(append(dst, separator, '"'), name...), '"', ':')
		separator = ','
	}
	timeMember := func(name string, t time.Time) {
		if !t.IsZero() {
			member(name)
			dst = append(t.UTC().AppendFormat(append(dst, '"'), time.RFC3339Nano), '"')
		}
	}
	for i, f := range textFields {
		if text := *f.of(e); text != "" || i == 0 {
			member(f.name)
			dst = jsonx.AppendString(dst, text)
		}
	}
	if !e.Epoch.IsZero() {
		member("epoch")
		dst = e.Epoch.appendJSON(dst)
	}
	if e.Sequenced() {
		member("sequence")
		dst = strconv.AppendInt(dst, e.Sequence, 10)
	}
	timeMember("timestamp", e.Timestamp)
	if e.Untimed {
		member("untimed")
		dst = append(dst, "true"...)
	}
	timeMember("loggedAt", e.LoggedAt)
	if len(e.Payload) > 0 {
		member("payload")
		dst = appendOneLine(dst, e.Payload)
	}
	if len(e.Refs) > 0 {
		member("refs")
		dst = append(dst, jsonx.Must(e.Refs)...)
	}
	for _, m := range e.unknown {
		dst = appendOneLine(append(jsonx.AppendString(append(dst, ','), m.Name), ':'), m.Value)
	}
	return append(dst, '}')
}

// MarshalJSON gives the canonical form.
func (e Event) MarshalJSON() ([]byte, error) { return e.AppendJSON(nil), nil }

// UnmarshalJSON reads any of the three wire shapes, and fails on an invalid event.
func (e *Event) UnmarshalJSON(data []byte) error {
	var d Decoder
	*e = d.Decode(data).Clone()
	if d.rejected {
		return e.Err()
	}
	return nil
}

// Clone returns a copy that shares no memory with the text that e was decoded from.
func (e *Event) Clone() Event {
	clone := *e
	clone.Payload = append(json.RawMessage(nil), e.Payload...)
	if len(e.unknown) > 0 {
		clone.unknown = jsonx.Value(e.unknown.Append(nil)).Object()
	}
	return clone
}
