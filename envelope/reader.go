package envelope

import (
	"bufio"
	"bytes"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var errTooLarge = fmt.Errorf("larger than the limit of %d MiB for one event", MaxEventBytes>>20)

// Record is the text of one event in a file or a stream, not yet checked.
type Record struct {
	Line int    // where it starts, from 1
	Data []byte // valid until the next call of Next
	Err  error  // set in place of Data if it is larger than MaxEventBytes
}

// Reader cuts a file or a live stream into records: JSON Lines, pretty-printed objects or the elements of an array. A
// broken record does not damage its neighbours.
type Reader struct {
	input    io.Reader
	scanner  *bufio.Scanner
	unread   []byte // what the scanner holds beyond the last record
	framer   framer
	line     int
	record   Record
	afterCR  bool // the last byte that was consumed
	oversize bool // the rest of a record that is too large is being dropped
}

// NewReader reads UTF-8, or UTF-16 that starts with a byte-order mark.
func NewReader(input io.Reader) *Reader {
	r := &Reader{line: 1, input: transform.NewReader(input, unicode.BOMOverride(transform.Nop))}
	r.startScanner()
	return r
}

// startScanner goes on with a small buffer. A scanner's only grows, and a stream may be idle for hours after a large record.
func (r *Reader) startScanner() {
	if len(r.unread) > 0 {
		r.input = io.MultiReader(bytes.NewReader(bytes.Clone(r.unread)), r.input)
	}
	r.scanner, r.unread, r.record = bufio.NewScanner(r.input), nil, Record{}
	r.scanner.Buffer(make([]byte, 0, 64<<10), MaxEventBytes+1<<20)
	r.scanner.Split(r.split)
}

// Next returns the next record as soon as its last byte has arrived, and io.EOF after the last one.
func (r *Reader) Next() (Record, error) {
	if (len(r.record.Data) > 256<<10 || r.record.Err != nil) && r.scanner.Err() == nil {
		r.startScanner()
	}
	if r.scanner.Scan() {
		return r.record, nil
	}
	if err := r.scanner.Err(); err != nil {
		return Record{}, err
	}
	return Record{}, io.EOF
}

func (r *Reader) split(data []byte, atEOF bool) (advance int, token []byte, err error) {
	defer func() {
		if r.line += r.lineEnds(data[:advance]); advance > 0 {
			r.afterCR = data[advance-1] == '\r'
		}
	}()
	start := 0
	if r.oversize {
		if start = bytes.Index(data, []byte("\n{")); start < 0 {
			return max(len(data)-1, 0), nil, nil
		}
		r.oversize = false
	}
	if r.framer.at == 0 {
		start += r.framer.skip(data[start:])
	}
	rest := data[start:]
	if len(rest) == 0 {
		return start, nil, nil
	}
	length, whole := r.framer.measure(rest)
	if !whole {
		if length = len(rest); !atEOF && length <= MaxEventBytes {
			return start, nil, nil
		}
		r.framer.at, r.oversize = 0, !atEOF
	}
	r.record = Record{Line: r.line + r.lineEnds(data[:start]), Data: bytes.TrimSpace(rest[:length])}
	if length > MaxEventBytes {
		r.record.Data, r.record.Err = nil, errTooLarge
	}
	r.unread = rest[length:]
	return start + length, rest[:length], nil
}

// lineEnds counts the LFs, CRLFs and bare CRs in the text that is consumed next.
func (r *Reader) lineEnds(text []byte) int {
	if r.afterCR {
		text = bytes.TrimPrefix(text, []byte("\n"))
	}
	n := bytes.Count(text, []byte("\n"))
	if bytes.IndexByte(text, '\r') >= 0 {
		n += bytes.Count(text, []byte("\r")) - bytes.Count(text, []byte("\r\n"))
	}
	return n
}
