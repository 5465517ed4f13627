package adapter

import (
	"bytes"
	"context"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// rejectTorn is reject for a line that may be half a record and then a whole one, as a writer leaves it that was killed
// and started again. It reads the whole one.
func (c *converter) rejectTorn(ctx context.Context, r envelope.Record, cause error, partial *envelope.Event) error {
	if err := c.reject(ctx, r, cause, partial); err != nil {
		return err
	}
	if r.Data = recordAtEnd(r.Data); r.Data == nil || c.format.Recognize == nil || c.parse(r) != nil || !c.format.Recognize(c.members) {
		return nil
	}
	defer c.forkHash()()
	return c.read(ctx, r)
}

// recordAtEnd returns the object that a broken line ends with, or nil if there is none or it is a value of the first.
func recordAtEnd(line []byte) []byte {
	if len(line) == 0 || line[0] != '{' || line[len(line)-1] != '}' {
		return nil
	}
	depth, inString := 0, false
	for i := len(line) - 1; i > 0; i-- {
		switch c := line[i]; {
		case isQuote(line, i):
			inString = !inString
		case inString:
		case c == '}':
			depth++
		case c == '{':
			if depth--; depth == 0 {
				if takesValue(line[:i]) || !jsonx.Valid(line[i:]) {
					return nil
				}
				return line[i:]
			}
		}
	}
	return nil
}

// takesValue reports whether the start of a JSON text ends where a value must follow.
func takesValue(start []byte) bool {
	inString := false
	for i := range start {
		inString = inString != isQuote(start, i)
	}
	start = bytes.TrimSpace(start)
	return !inString && (start[len(start)-1] == ':' || start[len(start)-1] == '[')
}

// isQuote reports whether a byte is a quote that no backslash escapes.
func isQuote(text []byte, i int) bool {
	return text[i] == '"' && (i-len(bytes.TrimRight(text[:i], `\`)))%2 == 0
}
