package adapter

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/base/memory"
)

// source yields the records of JSON text, or the data of server-sent events if the input begins like those.
type source struct {
	ctx     context.Context // whose memory budget, if it has one, bounds the record being read
	input   io.Reader
	read    int   // bytes, since the last record
	failure error // of input
	records *envelope.Reader

	started, sse bool
	frame        envelope.Record // the data lines of an event that spans several
	frameEnd     int             // the last of them
	named        bool            // that event has a name
	ahead        []envelope.Record
	endedAhead   error // what follows those records
}

// largeRecord is the size from which a record counts against the memory budget.
const largeRecord = 128 << 10

func newSource(ctx context.Context, input io.Reader) *source {
	s := &source{ctx: ctx, input: input}
	s.records = envelope.NewReader(s)
	return s
}

// Read notes a failure of the input, which the record reader reports only after the text that it has buffered.
func (s *source) Read(p []byte) (int, error) {
	n, err := s.input.Read(p)
	if s.read += n; s.read > largeRecord && err == nil {
		const copies = 4 // in the reader's buffer, decoded, as an event, and on its way to NATS
		err = memory.Reserve(s.ctx, memory.Input, copies*min(2*s.read, envelope.MaxEventBytes))
	}
	if err != nil && !errors.Is(err, io.EOF) {
		s.failure = err
	}
	return n, err
}

func (s *source) next() (envelope.Record, error) {
	if s.read > largeRecord {
		memory.Release(s.ctx, memory.Input)
	}
	s.read = 0
	record, err := s.unwrap()
	if err == nil && s.failure != nil && !jsonx.Valid(record.Data) {
		return record, s.failure // what was half read when the input broke off is not a bad line
	}
	return record, err
}

// doneRecord ends the server-sent events of many model APIs.
const doneRecord = "[DONE]"

// nextLine returns the next record as the reader cut it. The first that is not an unknown field decides whether the
// input is server-sent events; if not, those before it are bad lines.
func (s *source) nextLine() (envelope.Record, error) {
	for !s.started {
		record, err := s.records.Next()
		name, _, isField := sseField(record.Data)
		if s.sse = isField && slices.Contains([]string{"data", "", "event", "id", "retry"}, name); s.sse {
			s.ahead = nil
		}
		if s.started = s.sse || !isField || len(s.ahead) == maxHeld; err != nil {
			s.endedAhead = err
			break
		}
		record.Data = bytes.Clone(record.Data)
		s.ahead = append(s.ahead, record)
	}
	if len(s.ahead) > 0 {
		record := s.ahead[0]
		s.ahead = s.ahead[1:]
		return record, nil
	}
	if s.endedAhead != nil {
		return envelope.Record{}, s.endedAhead
	}
	return s.records.Next()
}

// unwrap returns the next record, without the framing of server-sent events.
func (s *source) unwrap() (record envelope.Record, err error) {
	for {
		if record, err = s.nextLine(); !s.sse {
			return record, err
		}
		name, data, isField := sseField(record.Data)
		if !isField || record.Line > s.frameEnd+1 { // a blank line ends an event
			// An event with a name of its own, such as a ping, need not hold JSON.
			if s.named && !jsonx.Value(s.frame.Data).IsObject() {
				s.takeFrame()
			}
			if s.named = false; s.frame.Line > 0 {
				if err == nil {
					s.ahead = append(s.ahead, record)
				}
				return s.takeFrame(), nil
			}
		}
		if !isField {
			return record, err
		}
		s.frameEnd, s.named = record.Line, s.named || name == "event" && string(data) != "message" && string(data) != "error"
		if name != "data" || s.frame.Line == 0 && len(data) == 0 {
			continue
		}
		first := s.frame.Line == 0
		if first {
			s.frame.Line = record.Line
		}
		if len(s.frame.Data)+len(data) > envelope.MaxEventBytes {
			s.frame.Err = fmt.Errorf("larger than the limit of %d MiB for one event", envelope.MaxEventBytes>>20)
			continue
		}
		s.frame.Data = append(append(s.frame.Data, data...), '\n')
		// The reader shows no blank line until the next event comes, so a whole value does not wait for one.
		if first && string(data) == doneRecord || (first || string(data) == "}") && s.frame.Data[0] == '{' && jsonx.Valid(s.frame.Data) {
			return s.takeFrame(), nil
		}
	}
}

func (s *source) takeFrame() envelope.Record {
	frame := s.frame
	frame.Data = bytes.TrimSpace(frame.Data)
	s.frame = envelope.Record{Data: s.frame.Data[:0]}
	return frame
}

// sseField splits a line of server-sent events. A comment is a field with no name.
func sseField(line []byte) (name string, value []byte, isField bool) {
	if len(line) == 0 || line[0] == '{' {
		return "", nil, false
	}
	before, value, found := bytes.Cut(line, []byte(":"))
	isField = (found || string(before) == "data") && !bytes.ContainsAny(before, " \t\"{[")
	return string(before), bytes.TrimPrefix(value, []byte(" ")), isField
}
