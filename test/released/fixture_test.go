// Package released checks that what a release stored, and the programs that its docs showed, still work. It uses only
// the agentfold commands and HTTP routes, so it does not change when the code is restructured.
package released

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

const fixturePath = "testdata/0.1.0/stored.json.zst"

// fixture is what a release stored, and what it answered when that was read.
type fixture struct {
	Backups []backup
	Reads   []read
	Cursor  string // from the middle of the session "paged"
}

// backup is a JetStream stream backup. Data is kept without its S2 compression, so that the fixture compresses as a whole.
type backup struct {
	Stream string
	Config json.RawMessage
	State  json.RawMessage
	Data   []byte
}

// read is an HTTP path or a command line, with the JSON that the release gave for it.
type read struct {
	Request string
	Output  string
	// SameGeneration is set if the request names a page or a cursor, which a rebuild replaces.
	SameGeneration bool
}

// deployment is a NATS server and a gateway. It has no worker until a test starts one.
type deployment struct {
	t    *testing.T
	env  []string
	http string
	nats string
}

var gatewayEnv = []string{"AGENTFOLD_HTTP_ADDR=127.0.0.1:0"}

const gatewayURL = `(http://127\.0\.0\.1:\d+)\D`

// restore starts a deployment that holds the fixture.
func restore(t *testing.T) (*deployment, *fixture) {
	file, err := os.Open(fixturePath)
	testbed.Check(t, err)
	defer file.Close()
	unpacked, err := zstd.NewReader(file)
	testbed.Check(t, err)
	defer unpacked.Close()
	f := new(fixture)
	testbed.Check(t, json.NewDecoder(unpacked).Decode(f))

	server := testbed.Server(t)
	conn := server.Connect()
	for _, b := range f.Backups {
		var packed bytes.Buffer
		packer := s2.NewWriter(&packed)
		testbed.Check(t, packer.EncodeBuffer(b.Data))
		testbed.Check(t, packer.Close())
		start := fmt.Appendf(nil, `{"config":%s,"state":%s}`, b.Config, b.State)
		subject := request(t, conn, "$JS.API.STREAM.RESTORE."+b.Stream, start).DeliverSubject
		for chunk := range slices.Chunk(packed.Bytes(), 128<<10) {
			_, err := conn.Request(subject, chunk, testbed.Patience)
			testbed.Check(t, err)
		}
		request(t, conn, subject, nil)
	}
	gateway := testbed.Start(t, server.Env(gatewayEnv...), "gateway")
	return &deployment{t: t, env: server.Env(), nats: server.URL, http: gateway.Await(gatewayURL)}, f
}

type apiReply struct {
	Error, Config, State json.RawMessage
	DeliverSubject       string `json:"deliver_subject"`
}

// request calls the JetStream API.
func request(t *testing.T, conn *nats.Conn, subject string, body []byte) (reply apiReply) {
	t.Helper()
	msg, err := conn.Request(subject, body, testbed.Patience)
	testbed.Check(t, err)
	testbed.Check(t, json.Unmarshal(msg.Data, &reply))
	if reply.Error != nil {
		t.Fatalf("%s: %s", subject, reply.Error)
	}
	return reply
}

func (d *deployment) run(args ...string) string {
	d.t.Helper()
	return testbed.Output(d.t, d.env, "", args...)
}

// call makes a request to the gateway, and fails the test unless the response has the wanted status.
func (d *deployment) call(want int, method, path, body string) string {
	d.t.Helper()
	req, err := http.NewRequestWithContext(d.t.Context(), method, d.http+path, strings.NewReader(body))
	testbed.Check(d.t, err)
	response, err := (&http.Client{Timeout: testbed.Patience}).Do(req)
	testbed.Check(d.t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	testbed.Check(d.t, err)
	if response.StatusCode != want {
		d.t.Fatalf("%s %s: status %d, want %d: %.500s", method, path, response.StatusCode, want, data)
	}
	return string(data)
}

func (d *deployment) get(path string) string {
	d.t.Helper()
	return d.call(http.StatusOK, http.MethodGet, path, "")
}

func (d *deployment) publish(session string, events ...string) {
	d.t.Helper()
	d.call(http.StatusOK, http.MethodPost, "/v1/sessions/"+url.PathEscape(session)+"/events", strings.Join(events, "\n"))
}

// event is one line of JSON. members are further members of the event, each with a comma after it.
func event(id, eventType, members, payload string) string {
	return fmt.Sprintf(`{"eventId":%q,"type":%q,%s"payload":{%s}}`, id, eventType, members, payload)
}

// numbered is an event with a sequence, from the runtime r1.
func numbered(n int, eventType, members, payload string) string {
	return event(fmt.Sprint("r1#", n), eventType, fmt.Sprintf(`"epoch":"first","runtimeId":"r1","sequence":%d,%s`, n, members), payload)
}

func uuid(n int) string { return fmt.Sprintf("6f1c2a9e-0000-4000-8000-%012x", n) }

// mustShow fails the test unless the JSON values in got hold all that those in want do.
func mustShow(t *testing.T, what, got, want string) {
	t.Helper()
	if lost := missing("", decodeAll(t, got), decodeAll(t, want)); lost != "" {
		t.Errorf("%s: %.600s", what, lost)
	}
}

func decodeAll(t *testing.T, text string) (values []any) {
	t.Helper()
	for decoder := json.NewDecoder(strings.NewReader(text)); decoder.More(); {
		var value any
		testbed.Check(t, decoder.Decode(&value))
		values = append(values, value)
	}
	return values
}

// storageMembers say how and when a state was stored. They change when a session is folded again.
var storageMembers = []string{"format", "projector", "generation", "cursor", "updatedAt"}

// missing describes the first thing in want that got lacks, or returns "". A later version may add members to an object
// and elements to a list, but the old elements keep their order, and an empty list stays empty.
func missing(path string, got, want any) string {
	switch want := want.(type) {
	case map[string]any:
		if got, ok := got.(map[string]any); ok {
			for _, name := range slices.Sorted(maps.Keys(want)) {
				if lost := missing(path+"."+name, got[name], want[name]); lost != "" && !slices.Contains(storageMembers, name) {
					return lost
				}
			}
			return ""
		}
	case []any:
		if got, ok := got.([]any); ok && len(got) >= len(want) && (len(want) > 0 || len(got) == 0) {
			spare := len(got) - len(want)
			for i, element := range want {
				at := fmt.Sprintf("%s[%d]", path, i)
				for lost := missing(at, got[0], element); lost != "" && missing(at, got[0], element) != ""; got = got[1:] {
					if spare--; spare < 0 {
						return lost
					}
				}
				got = got[1:]
			}
			return ""
		}
	default:
		if got == want {
			return ""
		}
	}
	return fmt.Sprintf("%s is %.200s, want %.200s", path, fmt.Sprint(got), fmt.Sprint(want))
}

func TestTheComparisonAllowsOnlyAdditions(t *testing.T) {
	const want = `{"rows":[{"a":1},{"a":2}],"none":[],"cursor":"x"}`
	for got, allowed := range map[string]bool{
		`{"rows":[{"a":1,"b":1},{"a":3},{"a":2}],"none":[],"new":1}`: true,
		`{"rows":[{"a":2},{"a":1}],"none":[]}`:                       false,
		`{"rows":[{"a":1},{"a":3},{"b":2}],"none":[]}`:               false,
		`{"rows":[{"a":1}],"none":[]}`:                               false,
		`{"rows":[{"a":1},{"a":2}],"none":[1]}`:                      false,
		`{"rows":[{"a":1},{"a":2}]}`:                                 false,
	} {
		if lost := missing("", decodeAll(t, got), decodeAll(t, want)); (lost == "") != allowed {
			t.Errorf("%s: %q", got, lost)
		}
	}
}
