package snapshot

import (
	"errors"
	"strconv"
	"strings"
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
func (c Cursor) String() string { return c.History + "." + strconv.FormatInt(c.Count, 36) }

// Reaches reports whether an earlier cursor lies on the way to this one.
func (c Cursor) Reaches(earlier Cursor) bool {
	return earlier.History == c.History && earlier.Count <= c.Count
}
