package envelope

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/agentfold/agentfold/internal/base/jsonx"
)

const byteOrderMark = "\uFEFF"

// framer finds where one event ends and the next begins, in JSON Lines, pretty-printed objects and arrays. It checks
// no syntax: its job is to confine the damage of a broken event to that event. It can be fed a growing text.
type framer struct {
	inArray bool
	column  int // of the next byte that skip will see

	// The event being measured.
	at       int // how many of its bytes have been seen
	depth    int
	inString bool
	escaped  bool
	oneLine  bool // more than "{" stands on its first line
	newline  bool // it has more than one line
	indent   int  // of the current line, or -1 after the line's first token
	last     byte // the last token outside strings
}

// skip returns how many bytes of white space and array punctuation stand before the next event.
func (f *framer) skip(data []byte) int {
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '\n':
			f.column = -1
		case c == ' ' || c == '\t' || c == '\r' || c == ',':
		case c == '[' && !f.inArray && !startsWord(data[i+1:]):
			f.inArray = true
		case c == ']' && f.inArray:
			f.inArray = false
		case c != '{' && bytes.HasPrefix(data[i:], []byte(byteOrderMark)): // files joined with cat
			i += len(byteOrderMark) - 1
			continue
		default:
			return i
		}
		f.column++
	}
	return len(data)
}

// startsWord tells a log line such as "[INFO] ready" from an array.
func startsWord(data []byte) bool {
	return len(data) > 0 && data[0]|0x20 >= 'a' && data[0]|0x20 <= 'z' && !bytes.HasPrefix(data, []byte("null"))
}

// measure returns the length of the event that data starts with, or false if it needs more of the text.
func (f *framer) measure(data []byte) (int, bool) {
	if data[0] != '{' {
		stop := "\n\r" // server-sent events may end their lines with a bare CR
		if f.inArray {
			stop = "\n,]"
		}
		if i := bytes.IndexAny(data[max(f.at, 1):], stop); i >= 0 {
			return f.end(max(f.at, 1) + i)
		}
		f.at = len(data)
		return 0, false
	}
	if f.at == 0 {
		*f = framer{inArray: f.inArray, column: f.column, indent: -1}
	}
	for i := f.at; i < len(data); i++ {
		c := data[i]
		if f.inString {
			switch {
			case c == '\n':
				return f.end(i)
			case f.escaped:
				f.escaped = false
			case c == '\\':
				f.escaped = true
			case c == '"':
				f.inString = false
			}
			continue
		}
		switch c {
		case '\n':
			f.newline, f.indent = true, 0
			continue
		case ' ', '\t', '\r':
			if f.indent >= 0 {
				f.indent++
			}
			continue
		case '"':
			f.inString = true
		case '{', '[':
			if c == '{' && f.startsNextEvent() {
				return f.end(i - f.indent - 1)
			}
			f.depth++
		case '}', ']':
			if f.depth--; f.depth == 0 {
				return f.end(i + 1)
			}
		}
		f.oneLine = f.oneLine || i > 0 && !f.newline
		f.indent, f.last = -1, c
	}
	f.at = len(data)
	return 0, false
}

// startsNextEvent reports whether a "{" is the next event rather than a part of an unfinished one. An object that is
// pretty-printed without indentation has such braces of its own, but only where a value may follow.
func (f *framer) startsNextEvent() bool {
	return f.indent >= 0 && f.indent <= f.column && (f.oneLine || strings.IndexByte("[,:", f.last) < 0)
}

func (f *framer) end(length int) (int, bool) {
	f.at = 0
	return length, true
}

func checkDepth(data []byte) error {
	if jsonx.Deeper(data, MaxDepth) {
		return fmt.Errorf("nested deeper than the limit of %d levels", MaxDepth)
	}
	return nil
}

// appendOneLine appends valid JSON without its line breaks, which can only be white space between tokens.
func appendOneLine(dst []byte, value []byte) []byte {
	if bytes.IndexByte(value, '\n') < 0 && bytes.IndexByte(value, '\r') < 0 {
		return append(dst, value...)
	}
	for line := range bytes.FieldsFuncSeq(value, func(r rune) bool { return r == '\n' || r == '\r' }) {
		dst = append(dst, bytes.Trim(line, " \t")...)
	}
	return dst
}
