package adapter

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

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
	ahead        *envelope.Record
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

// unwrap returns the next record, without the framing of server-sent events.
func (s *source) unwrap() (record envelope.Record, err error) {
	for {
		if s.ahead != nil {
			record, s.ahead = *s.ahead, nil
		} else {
			record, err = s.records.Next()
		}
		if !s.started {
			s.started = true
			_, _, s.sse = sseField(record.Data)
		}
		if !s.sse {
			return record, err
		}
		data, isData, isField := sseField(record.Data)
		if s.frame.Line > 0 && (!isField || record.Line > s.frameEnd+1) { // a blank line ends an event
			if err == nil {
				s.ahead = new(record)
			}
			return s.takeFrame(), nil
		}
		if !isField {
			return record, err
		}
		s.frameEnd = record.Line
		if !isData || s.frame.Line == 0 && (len(data) == 0 || string(data) == "[DONE]") {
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
		if (first || string(data) == "}") && jsonx.Valid(s.frame.Data) {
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

func sseField(line []byte) (value []byte, isData, isField bool) {
	if len(line) == 0 || line[0] == '{' {
		return nil, false, false
	}
	name, value, found := bytes.Cut(line, []byte(":"))
	switch string(name) {
	case "data":
		return bytes.TrimPrefix(value, []byte(" ")), true, true
	case "", "event", "id", "retry":
		return nil, false, found
	}
	return nil, false, false
}
