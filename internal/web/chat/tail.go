package chat

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
)

// ErrTooLarge says that a request does not fit even without its older messages.
var ErrTooLarge = errors.New("the request is too large")

var messagesMember = regexp.MustCompile(`"messages"\s*:\s*\[$`)

// ReadTail reads a request of any size, and returns it with only the newest messages that fit in limit bytes. A client
// sends every file that it holds with each request, even one that was refused, so a plain limit would end its chat.
//
// A JSON decoder would not do here, since it holds a whole string in memory.
func ReadTail(r io.Reader, limit int) ([]byte, error) {
	var (
		nesting           jsonNesting
		rest, message     []byte   // all but the messages, and the one that is being read
		kept              [][]byte // oldest first
		size, at          int      // of kept, and where it belongs in rest
		inList, oversized bool
	)
	for in := bufio.NewReaderSize(r, 64<<10); ; {
		b, err := in.ReadByte()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		before := nesting.depth
		nesting.read(b)
		switch {
		case !inList || nesting.depth < 2:
			rest = append(rest, b)
			if inList = at == 0 && before == 1 && nesting.depth == 2 && messagesMember.Match(rest[max(len(rest)-64, 0):]); inList {
				at = len(rest)
			}
		case before == 2 && nesting.depth == 2:
			if !bytes.ContainsRune([]byte(", \t\r\n"), rune(b)) {
				return nil, fmt.Errorf(`%w: "messages" must be an array of objects`, ErrInvalid)
			}
		default:
			if oversized = oversized && before > 2 || len(rest)+len(message) >= limit; oversized {
				message = nil
			} else if message = append(message, b); nesting.depth == 2 {
				kept, size, message = append(kept, message), size+len(message)+messageOverhead, nil
			}
		}
		for len(kept) > 1 && len(rest)+size+len(message) > limit {
			size -= len(kept[0]) + messageOverhead
			kept[0], kept = nil, kept[1:]
		}
		if len(rest) > limit {
			break
		}
	}
	if oversized || len(rest)+size > limit {
		return nil, fmt.Errorf("%w: the limit for its last message and all but the messages is %d MiB", ErrTooLarge, limit>>20)
	}
	return slices.Concat(rest[:at], bytes.Join(kept, []byte(",")), rest[at:]), nil
}

// messageOverhead is what keeping a message costs besides its bytes.
const messageOverhead = 32

// jsonNesting follows how deep in objects and arrays a JSON text is.
type jsonNesting struct {
	depth             int
	inString, escaped bool
}

func (n *jsonNesting) read(b byte) {
	switch {
	case n.escaped:
		n.escaped = false
	case n.inString:
		n.inString, n.escaped = b != '"', b == '\\'
	case b == '"':
		n.inString = true
	case b == '{' || b == '[':
		n.depth++
	case b == '}' || b == ']':
		n.depth--
	}
}
