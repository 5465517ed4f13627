package jsonx

import (
	"encoding/binary"
	"errors"
	"io"
	"math/bits"
	"strings"

	"github.com/go-faster/jx"
)

// Parse reads data, which must be exactly one object, reusing o's memory. With an error it returns the members that
// came before the error.
func (o Object) Parse(data []byte) (Object, error) {
	p := Parser{Outer: o}
	err := p.Parse(data, "")
	return p.Outer, err
}

// Parser reads an object, and in the same pass the object that is the value of one of its members.
type Parser struct {
	Outer, Inner Object
	// InnerText is the value that Inner was read from, or nil if there is none.
	InnerText Value
	// Flat is true if nothing nests deeper than Inner's members.
	Flat bool
}

// Parse reads data, which must be exactly one object, with the member named inner. After an error Outer has the members
// that came before the error.
func (p *Parser) Parse(data []byte, inner string) error {
	p.InnerText, p.Flat = nil, true
	if p.parseCompact(&p.Outer, data, inner) == len(data) {
		return nil
	}
	p.Outer, p.InnerText, p.Flat = p.Outer[:0], nil, false
	var d jx.Decoder
	d.ResetBytes(data)
	members, err := d.ObjIter()
	if err != nil {
		return err
	}
	for members.Next() {
		raw, err := d.Raw()
		if err != nil {
			return err
		}
		p.Outer = append(p.Outer, Member{members.Key(), Value(raw)})
	}
	if err := members.Err(); err != nil {
		return err
	}
	if err := d.Skip(); err != io.EOF { //nolint:errorlint // a wrapped io.EOF is an unfinished value
		return errors.New("text after the object")
	}
	return nil
}

// parseCompact is the fast path for nearly every event: an object with no white space, whose names have no escape and
// most of whose values are strings. It returns the object's length, or -1 if the library has to parse it. The library
// also reads the values that are neither strings nor whole numbers.
func (p *Parser) parseCompact(into *Object, data []byte, inner string) int {
	members := (*into)[:0]
	if len(data) == 0 || data[0] != '{' {
		return -1
	}
	for at := 1; ; at++ {
		length := plainString(data[at:])
		if length < 0 || at+length+1 >= len(data) || data[at+length] != ':' {
			return -1
		}
		name := data[at+1 : at+length-1]
		at += length + 1
		rest := data[at:]
		if length = stringLength(rest); length < 0 && rest[0] == '{' && inner != "" && string(name) == inner {
			if p.InnerText, length = nil, p.parseCompact(&p.Inner, rest, ""); length > 0 {
				p.InnerText = rest[:length]
			}
		}
		if length < 0 {
			if length = wholeNumber(rest); length < 0 {
				length, p.Flat = otherValue(rest), p.Flat && rest[0] != '{' && rest[0] != '['
			}
		}
		if at += length; length < 0 || at >= len(data) {
			return -1
		}
		if members = append(members, Member{name, rest[:length]}); data[at] == '}' {
			*into = members
			return at + 1
		} else if data[at] != ',' {
			return -1
		}
	}
}

// Scalar returns the member's value that data starts with, if that is a string of valid UTF-8 or a positive whole number,
// and else nil.
func Scalar(data []byte) Value {
	if len(data) == 0 {
		return nil
	}
	if data[0] != '"' {
		if length := wholeNumber(data); length > 0 {
			return data[:length]
		}
		return nil
	}
	if end := 1 + scanPlain(data[1:], highBits); end < len(data) && data[end] == '"' {
		return data[:end+1]
	}
	length := stringLength(data)
	if length < 0 {
		length = otherValue(data)
	}
	if length < 0 || !ValidUTF8(data[:length]) {
		return nil
	}
	return data[:length]
}

// plainString returns the length of the string that data starts with, if it has no escape, and else -1.
func plainString(data []byte) int {
	if len(data) == 0 || data[0] != '"' {
		return -1
	}
	if end := 1 + plainBytes(data[1:]); end < len(data) && data[end] == '"' {
		return end + 1
	}
	return -1
}

// stringLength is like plainString, but allows two-character escapes such as \n, which long texts are full of.
func stringLength(data []byte) int {
	if data[0] != '"' {
		return -1
	}
	for at := 1; ; at += 2 {
		if at += plainBytes(data[at:]); at < len(data) && data[at] == '"' {
			return at + 1
		}
		if at+1 >= len(data) || data[at] != '\\' || strings.IndexByte(`n"\t/rbf`, data[at+1]) < 0 {
			return -1
		}
	}
}

const lowBits, highBits = 0x0101010101010101, 0x8080808080808080

// plainBytes counts the bytes before the first that a string must escape.
func plainBytes(data []byte) int { return scanPlain(data, 0) }

// scanPlain implements plainBytes, eight bytes at a time. If stopBits is highBits, it also stops at a non-ASCII byte.
func scanPlain(data []byte, stopBits uint64) (n int) {
	for ; n+8 <= len(data); n += 8 {
		word := binary.LittleEndian.Uint64(data[n:])
		quote, backslash := word^(lowBits*'"'), word^(lowBits*'\\')
		if found := ((word-lowBits*' ')&^word|(quote-lowBits)&^quote|(backslash-lowBits)&^backslash)&highBits | word&stopBits; found != 0 {
			return n + bits.TrailingZeros64(found)/8
		}
	}
	for n < len(data) && data[n] >= ' ' && data[n] != '"' && data[n] != '\\' && data[n]&byte(stopBits) == 0 {
		n++
	}
	return n
}

// wholeNumber returns the length of the positive whole number that data starts with, or -1.
func wholeNumber(data []byte) (n int) {
	for n < len(data) && data[n]-'0' <= 9 {
		n++
	}
	if n == 0 || n == len(data) || data[0] == '0' || data[n] != ',' && data[n] != '}' {
		return -1
	}
	return n
}

func otherValue(data []byte) int {
	var d jx.Decoder
	d.ResetBytes(data)
	if raw, err := d.Raw(); err == nil && data[0] > ' ' {
		return len(raw)
	}
	return -1
}
