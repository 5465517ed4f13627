package envelope

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

func decoded(data string) (events []Event) {
	for _, e := range new(Decoder).Events(Message{Data: []byte(data)}) {
		events = append(events, e.Clone())
	}
	return events
}

// summary gives each event's id, and "!" for an invalid one.
func summary(events []Event) string {
	var ids []string
	for _, e := range events {
		if e.Err() != nil {
			e.EventID = "!"
		}
		ids = append(ids, e.EventID)
	}
	return strings.Join(ids, " ")
}

func read(t *testing.T, input io.Reader) (events []Event, lines []int) {
	for r := NewReader(input); ; {
		record, err := r.Next()
		if errors.Is(err, io.EOF) {
			return events, lines
		} else if err != nil {
			t.Fatal(err)
		}
		e := new(Decoder).Decode(record.Data).Clone()
		if record.Err != nil {
			e.Detail = record.Err.Error()
		}
		events, lines = append(events, e), append(lines, record.Line)
	}
}

const (
	a      = `{"eventId":"a","type":"x","payload":{"text":"}{\"]"}}`
	b      = `{"eventId":"b","type":"x"}`
	pretty = "{\n  \"eventId\": \"p\",\n  \"type\": \"x\",\n  \"payload\": [\n    {\"n\": 1}\n  ]\n}"
)

var framings = []struct{ name, text, want string }{
	{"lines", a + "\n" + b + "\n", "a b"},
	{"no separator", a + b, "a b"},
	{"CRLF, blank lines and marks", "\uFEFF" + a + "\r\n\r\n\uFEFF" + b, "a b"},
	{"an array", "[" + a + ", " + b + "]", "a b"},
	{"arrays on lines", "[" + a + "]\n[]\n[\n" + pretty + ",\n" + b + "\n]\n", "a p b"},
	{"pretty-printed", pretty + "\n" + pretty + "\n" + b, "p p b"},
	{"pretty-printed without indentation", strings.ReplaceAll(pretty, "  ", "") + b, "p b"},
	{"a line cut in a string", a[:15] + "\n" + b, "! b"},
	{"a line cut before a value", `{"payload":` + "\n" + a + "\n" + b, "! a b"},
	{"a pretty object cut short", pretty[:strings.Index(pretty, ",")] + "\n" + pretty, "! p"},
	{"a log line", a + "\n[INFO] ready, set\n" + b, "a ! b"},
	{"other values in an array", `[1, ` + a + `, null, "x"]`, "! a ! !"},
	{"a last line cut short", a + "\n" + b[:12], "a !"},
}

func TestFramingKeepsTheNeighboursOfABrokenEvent(t *testing.T) {
	for _, c := range framings {
		if got := summary(decoded(c.text)); got != c.want {
			t.Errorf("%s, as a message: got %q, want %q", c.name, got, c.want)
		}
		if events, _ := read(t, strings.NewReader(c.text)); summary(events) != c.want {
			t.Errorf("%s, as a file: got %q, want %q", c.name, summary(events), c.want)
		}
	}
}

func TestAStreamMayArriveByteByByteAndInUTF16(t *testing.T) {
	text := a + "\r\n\n" + pretty + "\nnonsense\n" + b
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	for _, input := range []io.Reader{iotest.OneByteReader(strings.NewReader(text)), strings.NewReader(utf16)} {
		if events, lines := read(t, input); summary(events) != "a p ! b" || !slices.Equal(lines, []int{1, 3, 10, 11}) {
			t.Errorf("got %q at the lines %v", summary(events), lines)
		}
	}
}

func TestAnInvalidEventNamesItsFault(t *testing.T) {
	for text, want := range map[string]string{
		``:                                       "it is empty",
		`"x"`:                                    "not a JSON object",
		`{"type":"x",}`:                          "a syntax error at byte",
		`{"type":`:                               "it ends in mid-value",
		`{"eventId":"a"}`:                        `no "type"`,
		`{"type":"x"}`:                           "no identity",
		`{"type":["x"]}`:                         `"type" must be text`,
		"{\"type\":\"\xe9\"}":                    "not valid UTF-8",
		`{"type":"x","sequence":1.5}`:            `"sequence" must be a whole number`,
		`{"type":"x","seq":-1}`:                  `"seq" must be a whole number`,
		`{"type":"x","sequence":1,"epoch":true}`: `"epoch" must be text or a whole number`,
		`{"type":"x","sequence":1,"timestamp":1e18}`:                         `"timestamp" must be an RFC 3339 time`,
		`{"type":"x","sequence":1,"refs":1}`:                                 `"refs" must be an array or an object`,
		`{"type":"x","eventId":"a\nb"}`:                                      "control character",
		`{"type":"x","eventId":"` + strings.Repeat("a", 1025) + `"}`:         "limit of 1024 bytes",
		`{"type":"x","sequence":1,"payload":` + strings.Repeat("[", 100_000): "limit of 128 levels",
	} {
		if events := decoded(text); len(events) != 1 || !strings.Contains(events[0].Detail, want) {
			t.Errorf("%.60s: got %+.200v, want %q", text, events, want)
		}
	}
}

func TestAnEventPastTheSizeLimitIsRefusedAndSkipped(t *testing.T) {
	huge := `{"eventId":"h","type":"x","payload":"` + strings.Repeat("a", MaxEventBytes) + `"}`
	events, lines := read(t, strings.NewReader(a+"\n"+huge+"\n"+b))
	if summary(events) != "a ! b" || !strings.Contains(events[1].Detail, "limit of 64 MiB") || !slices.Equal(lines, []int{1, 2, 3}) {
		t.Errorf("got %q at the lines %v", summary(events), lines)
	}
}

func TestTheThreeShapesGiveOneCanonicalForm(t *testing.T) {
	for wire, want := range map[string]string{
		`{"eventId":7,"type":"turn.cancelled","sequence":0,"timestamp":"2030-01-01T02:00:00+02:00","traceId":"t","turnId":null,"refs":{"outputRef":"o"}}`: `{"type":"turn.canceled","eventId":"7","sequence":0,"timestamp":"2030-01-01T00:00:00Z","refs":[{"kind":"output","id":"o"}],"traceId":"t"}`,
		`{"id":"a","eventClass":"review.verdict","kind":"evidence","status":"completed","createdAt":"2030-01-01T00:00:00","evidenceRefs":["e"]}`:          `{"type":"review.verdict","eventId":"a","status":"completed","timestamp":"2030-01-01T00:00:00Z","refs":[{"kind":"evidence","id":"e"}],"kind":"evidence"}`,
		`{"seq":3,"epoch":"9.1","instanceId":"i","ts":1893456000000,"type":"text_delta","payload":{"text":"a"}}`:                                          `{"type":"model.delta","schemaVersion":"agent:event","runtimeId":"i","epoch":"9.1","sequence":3,"timestamp":"2030-01-01T00:00:00Z","payload":{"text":"a"}}`,
		`{"seq":0,"epoch":"server","type":"device_status","payload":{"deviceId":"secret"}}`:                                                               `{"type":"runtime.notice","schemaVersion":"agent:event","title":"device_status","payload":{"redacted":true}}`,
	} {
		var e Event
		if err := json.Unmarshal([]byte(wire), &e); err != nil || string(e.AppendJSON(nil)) != want {
			t.Errorf("%s\n got %s, %v\nwant %s", wire, e.AppendJSON(nil), err, want)
		}
	}
}

func TestTimesWithinOneSecond(t *testing.T) {
	var d Decoder
	for _, text := range []string{"05.5Z", "05.123456789Z", "05.007Z", "05Z", "06.007Z", "06.1+01:00", "06.25Z"} {
		text = "2030-01-02T03:04:" + text
		want, _ := time.Parse(time.RFC3339, text)
		if got := d.Decode([]byte(`{"type":"x","sequence":1,"timestamp":"` + text + `"}`)).Timestamp; !got.Equal(want) {
			t.Errorf("%s is read as %v", text, got)
		}
	}
}

func TestAnExportKeepsTheTextAndTheLogsTimeButNoCredentials(t *testing.T) {
	m := Message{Seq: 4, Time: time.Unix(1893456000, 0), Data: []byte(pretty + `nonsense
{"seq":0,"epoch":"server","type":"pending_devices","payload":{"devices":[{"deviceId":"secret"}]}}
{"eventId":"d","type":"device_status","payload":"secret"}
{"seq":"x","type":"device_status","payload":"secret"}`)}
	var d Decoder
	var lines []string
	for range d.Events(m) {
		lines = append(lines, string(d.Export(nil, m)))
	}
	all := strings.Join(lines, "\n")
	events := decoded(all)
	if strings.Contains(all, "secret") || strings.Count(all, "\n") != 4 || !strings.Contains(lines[1], "nonsense") ||
		!strings.HasPrefix(summary(events), "p ! log:4.2:") || !events[0].LoggedAt.Equal(m.Time) {
		t.Errorf("exported\n%s", all)
	}
}

func FuzzDecode(f *testing.F) {
	for _, c := range framings {
		f.Add([]byte(c.text))
	}
	for _, wire := range slices.Sorted(maps.Keys(agentTypes)) {
		f.Add([]byte(`{"seq":1,"epoch":"1.1","ts":1,"type":"` + wire + `","payload":{"requestId":"a#0","inputSummary":"{}","text":"\ud83d"}}`))
	}
	f.Add([]byte(`{"id":"a","kind":"model","detail":"x","artifactRefs":["a"],"refs":{"kind":"raw","id":"b"},"createdAt":"2030-01-01T00:00:00Z"}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		read(t, bytes.NewReader(data))
		var d Decoder
		m := Message{Seq: 1, Data: data}
		for _, e := range d.Events(m) {
			canonical := e.AppendJSON(nil)
			for _, out := range [][]byte{canonical, d.Export(nil, m)} {
				if !json.Valid(out) || !utf8.Valid(out) || bytes.ContainsAny(out, "\r\n") {
					t.Fatalf("%q is not one line of JSON", out)
				}
			}
			built := Event{Type: e.Type, EventID: "a", ToolCallID: string(data[:len(data)/4]), Payload: e.Payload, Timestamp: e.Timestamp}
			if checker := new(Decoder); checker.isTriviallyValid(&built) && checker.Recode(&built) != nil && checker.rejected {
				t.Fatalf("%s passes the short check", built.AppendJSON(nil))
			}
			if again := new(Decoder).Decode(canonical); again.Type != e.Type || again.EventID != e.EventID || again.Sequence != e.Sequence || again.Epoch != e.Epoch {
				t.Fatalf("%s is read again as %s", canonical, again.AppendJSON(nil))
			}
		}
	})
}
