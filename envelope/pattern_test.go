package envelope

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
)

var patternLines = []string{
	`{"type":"model.delta","eventId":"n#1","runtimeId":"r","epoch":"e","sequence":1,"timestamp":"2030-01-01T00:00:00.5Z","payload":{"messageId":"m","delta":"a"}}`,
	`{"payload": {"text": "a", "index": 0}, "sequence": 7, "type": "reasoning.delta", "loggedAt": 1700000000000}` + "\r",
	`{"type":"tool.args","eventId":null,"eventId":"a","payload":{"delta":"x","delta":"y","toolCallId":"t"},"sessionId":"s"}`,
}

// decodeAll describes each event of a message, with a decoder that keeps its pattern or forgets it after each event.
func decodeAll(data []byte, readOnly, forget bool) (events []string) {
	d := Decoder{ReadOnly: readOnly}
	m := Message{Seq: 1, Data: data}
	for _, e := range d.Events(m) {
		text, rejected := d.Source()
		events = append(events, fmt.Sprintf("%s\n%s\n%s %v\n%s", e.AppendJSON(nil), d.parsePayload(e).Append(nil), text, rejected, d.Export(nil, m)))
		if !readOnly {
			e.TurnID = "changed by the caller"
		}
		if forget {
			d.pattern = nil
		}
	}
	return events
}

func FuzzAPatternChangesNoEvent(f *testing.F) {
	for _, line := range patternLines {
		f.Add(line, line)
		for _, change := range [][2]string{
			{`"a"`, `"é\n\ud83d"`}, {`"a"`, "\"\xff\""}, {`"a"`, `null`}, {`"a"`, `{"b":[]}`}, {`"a"`, `5`}, {`"a"`, `"a`},
			{`"n#1"`, `""`}, {`"n#1"`, `"\u0000"`}, {`"n#1"`, `12`}, {`"n#1"`, `"` + strings.Repeat("x", MaxIDBytes+1) + `"`},
			{`:1,`, `:0,`}, {`:1,`, `:"1",`}, {`:1,`, `:1.5,`}, {`: 7`, `: 99999999999999999999`}, {`.5Z`, `.25Z`}, {`.5Z`, `x`},
			{`"m"`, `"other"`}, {`}}`, `}} {"type":"a","eventId":"b"}`}, {`}}`, `}},`}, {`"x"`, `"z"`}, {`"y"`, `"z"`},
		} {
			f.Add(line, strings.Replace(line, change[0], change[1], 1))
		}
	}
	f.Fuzz(func(t *testing.T, first, second string) {
		data := []byte(first + "\n" + second + "\n" + first + "\n" + second)
		for _, readOnly := range []bool{false, true} {
			if with, without := decodeAll(data, readOnly, false), decodeAll(data, false, true); !slices.Equal(with, without) {
				t.Fatalf("with a pattern:\n%s\n\nwithout:\n%s", strings.Join(with, "\n"), strings.Join(without, "\n"))
			}
		}
		var d Decoder
		d.Decode([]byte(first))
		if got, want := d.Decode([]byte(second)).AppendJSON(nil), new(Decoder).Decode([]byte(second)).AppendJSON(nil); !bytes.Equal(got, want) {
			t.Fatalf("got %s, want %s", got, want)
		}
	})
}

func TestADeltaLeavesAPatternThatOutlivesItsText(t *testing.T) {
	for _, line := range patternLines {
		var d Decoder
		text := []byte(line)
		d.readLine(text)
		clear(text)
		d.Release()
		if next := strings.Replace(line, `"a"`, `"more"`, 1); d.matchPattern([]byte(next)) != len(next) {
			t.Errorf("%s does not match", next)
		}
	}
}
