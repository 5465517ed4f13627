package snapshot

import (
	"encoding/json"
	"errors"
	"strconv"
	"strings"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/projection"
)

// Cursor is a place in a session's history. Its text is opaque to readers.
type Cursor struct {
	// History is the same for two cursors only if their counts count the same events into the same state.
	History string
	Count   int64
}

// ErrBadCursor says that text is no cursor.
var ErrBadCursor = errors.New("that is not a cursor that agentfold gave out")

// ParseCursor reads the text of a cursor.
func ParseCursor(text string) (Cursor, error) {
	history, count, _ := strings.Cut(text, ".")
	n, err := strconv.ParseInt(count, 36, 64)
	if err != nil || n < 0 || history == "" {
		return Cursor{}, ErrBadCursor
	}
	return Cursor{history, n}, nil
}

// String returns the cursor's text.
func (c Cursor) String() string { return string(c.Append(make([]byte, 0, 32))) }

// Append appends the cursor's text to dst.
func (c Cursor) Append(dst []byte) []byte {
	return strconv.AppendInt(append(append(dst, c.History...), '.'), c.Count, 36)
}

// Reaches reports whether an earlier cursor lies on the way to this one.
func (c Cursor) Reaches(earlier Cursor) bool {
	return earlier.History == c.History && earlier.Count <= c.Count
}

// ReplayRequest says where a replay starts: after Cursor, or else after LastSeq, or else at the session's start.
type ReplayRequest struct {
	// LastSeq is a sequence of the current epoch, counted by InstanceID or else by the runtime that wrote last.
	LastSeq int64 `json:"lastSeq,omitzero"`
	// InstanceID also leaves out the events of other runtimes.
	InstanceID string `json:"instanceId,omitempty"`
	// Epoch is that of the last reply or event that the caller had.
	Epoch  envelope.Epoch `json:"epoch,omitzero"`
	Cursor string         `json:"cursor,omitempty"`
	Limit  int            `json:"limit,omitzero"`
}

// ReplayPage is a run of a session's events in the order in which they applied, without duplicates, fenced or invalid
// events, or requests that are no longer pending.
type ReplayPage struct {
	// Events are canonical. One that is too large for a page has a payloadRef, for Client.Ref, in place of its payload.
	Events []json.RawMessage `json:"events"`
	// Epoch is the runtimes' own number for the current epoch, or else the state's.
	Epoch int64 `json:"epoch"`
	// Cursor asks for the next page, or for what comes later.
	Cursor string `json:"cursor"`
	More   bool   `json:"more"`
	// Gap says that the log has lost some of the events that were asked for: take a snapshot.
	Gap bool `json:"gap"`
	// Reset says that what the caller holds is of another epoch or history. Events then start at the current epoch's
	// first, or after a cursor that is no longer valid at the session's first.
	Reset   bool                `json:"reset"`
	Pending []projection.Action `json:"pending"`
}
