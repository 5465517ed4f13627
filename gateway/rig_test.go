package gateway

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/consumer"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/internal/web/auth"
	"github.com/agentfold/agentfold/snapshot"
)

const rigSecret = "0e6b1a7c52d94f38a1c7e5b20d8f6394"

// rig is a real NATS server with the namespace set up.
type rig struct {
	t      *testing.T
	nats   *testbed.NATS
	store  *store.Store
	client *client.Client
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, nats: testbed.Server(t)}
	r.store, r.client = r.nats.Store(), r.connect()
	return r
}

func (r *rig) connect() *client.Client {
	c, err := client.New(r.nats.Connect(), client.Config{})
	testbed.Check(r.t, err)
	r.t.Cleanup(func() { _ = c.Close() })
	return c
}

// work starts a worker.
func (r *rig) work() *rig {
	ctx, cancel := context.WithCancel(context.Background())
	worker, err := consumer.New(ctx, r.nats.Connect(), consumer.Config{Logger: slog.New(slog.DiscardHandler)})
	testbed.Check(r.t, err)
	stopped := make(chan struct{})
	go func() { defer close(stopped); _ = worker.Run(ctx) }()
	r.t.Cleanup(func() { cancel(); <-stopped })
	return r
}

// publish stores one message.
func (r *rig) publish(session string, lines ...string) {
	r.t.Helper()
	_, err := r.store.Append(r.t.Context(), session, "", []byte(strings.Join(lines, "\n")))
	testbed.Check(r.t, err)
}

// stored returns the worker's snapshot, once it holds all that was published.
func (r *rig) stored(session string) *snapshot.Head {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), testbed.Patience)
	defer cancel()
	testbed.Check(r.t, r.client.Await(ctx, session))
	head, err := r.client.Snapshot(ctx, session)
	testbed.Check(r.t, err)
	return head
}

// door is one gateway, as a caller with some headers meets it.
type door struct {
	t      *testing.T
	url    string
	header http.Header
	server *Server
	stop   func()
	log    *testbed.Buffer
}

func (r *rig) gateway(cfg Config) door { return r.gatewayAt("127.0.0.1:0", cfg) }

// gatewayAt starts a gateway that shares nothing with the others but the server.
func (r *rig) gatewayAt(addr string, cfg Config) door {
	log := new(testbed.Buffer)
	cfg.Logger = slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	ctx, cancel := context.WithCancel(context.Background())
	server, err := New(ctx, r.connect(), cfg)
	testbed.Check(r.t, err)
	listener, err := net.Listen("tcp", addr)
	testbed.Check(r.t, err)
	served := make(chan error, 1)
	go func() { served <- server.Serve(ctx, listener) }()
	stop := sync.OnceFunc(func() {
		cancel()
		rigHTTP.CloseIdleConnections()
		if err := <-served; err != nil {
			r.t.Error(err)
		}
	})
	r.t.Cleanup(stop)
	return door{t: r.t, url: "http://" + listener.Addr().String(), header: http.Header{}, server: server, stop: stop, log: log}
}

var rigHTTP = &http.Client{Transport: &http.Transport{}, Timeout: testbed.Patience}

func (d door) with(namesAndValues ...string) door {
	d.header = d.header.Clone()
	for i := 0; i < len(namesAndValues); i += 2 {
		d.header.Set(namesAndValues[i], namesAndValues[i+1])
	}
	return d
}

func signed(t *testing.T, g auth.Grant) string {
	if g.Subject == "" {
		g.Subject = "u1"
	}
	if g.Rights == nil {
		g.Rights = auth.Local().Rights
	}
	if g.Expires.IsZero() {
		g.Expires = time.Now().Add(time.Hour)
	}
	key, err := auth.NewKey(rigSecret)
	testbed.Check(t, err)
	token, err := key.Sign(g)
	testbed.Check(t, err)
	return token
}

func (d door) as(g auth.Grant) door { return d.with("Authorization", "Bearer "+signed(d.t, g)) }

func pathOf(session, rest string) string {
	return "/v1/sessions/" + strings.ReplaceAll(url.PathEscape(session), ".", "%2E") + rest
}

func (d door) open(method, path string, body io.Reader) *http.Response {
	d.t.Helper()
	request, err := http.NewRequestWithContext(d.t.Context(), method, d.url+path, body)
	testbed.Check(d.t, err)
	request.Header, request.Host = d.header.Clone(), d.header.Get("Host")
	response, err := rigHTTP.Do(request)
	testbed.Check(d.t, err)
	return response
}

type reply struct {
	t      *testing.T
	status int
	header http.Header
	body   []byte
}

// do makes a request, and holds its response against the OpenAPI description. A stream's body is left unread.
func (d door) do(method, path, body string) reply {
	d.t.Helper()
	response := d.open(method, path, strings.NewReader(body))
	defer response.Body.Close()
	r := reply{t: d.t, status: response.StatusCode, header: response.Header}
	if !strings.HasPrefix(response.Header.Get("Content-Type"), eventStreamType) {
		var err error
		r.body, err = io.ReadAll(response.Body)
		testbed.Check(d.t, err)
	}
	checkDescribed(d.t, response, r.body)
	return r
}

func (d door) get(path string) reply { d.t.Helper(); return d.do(http.MethodGet, path, "") }

func (d door) post(path, body string) reply { d.t.Helper(); return d.do(http.MethodPost, path, body) }

// is ends the test unless the reply has the status, and a body with each of the texts.
func (r reply) is(status int, texts ...string) reply {
	r.t.Helper()
	for _, text := range append(texts, "") {
		if r.status != status || !bytes.Contains(r.body, []byte(text)) {
			r.t.Fatalf("want %d with %q, got %d %.2000s", status, texts, r.status, r.body)
		}
	}
	return r
}

func (r reply) into(v any) {
	r.t.Helper()
	testbed.Check(r.t, jsonx.Unmarshal(r.body, v))
}

type sseFrame struct {
	event, id string
	data      []byte
}

// viewer reads a stream.
type viewer struct {
	body  io.ReadCloser
	lines *bufio.Reader
}

func (d door) view(path string) *viewer {
	d.t.Helper()
	response := d.with("Accept", eventStreamType).open(http.MethodGet, path, nil)
	d.t.Cleanup(func() { _ = response.Body.Close() })
	if response.StatusCode != http.StatusOK {
		body, _ := io.ReadAll(response.Body)
		d.t.Fatalf("GET %s: %d %s", path, response.StatusCode, body)
	}
	checkDescribed(d.t, response, nil)
	return newViewer(response)
}

func newViewer(response *http.Response) *viewer {
	return &viewer{response.Body, bufio.NewReader(response.Body)}
}

func (v *viewer) next() (f sseFrame, err error) {
	for {
		line, err := v.lines.ReadString('\n')
		if err != nil {
			return f, err
		}
		switch name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": "); name {
		case "event":
			f.event = value
		case "id":
			f.id = value
		case "data":
			f.data = []byte(value)
		case "":
			if f.data != nil {
				return f, nil
			}
		}
	}
}

// until reads up to the first frame whose data has the text.
func (v *viewer) until(t *testing.T, text string) sseFrame {
	t.Helper()
	for {
		f, err := v.next()
		if err != nil {
			t.Fatalf("the stream ended before %q: %v", text, err)
		}
		if bytes.Contains(f.data, []byte(text)) {
			return f
		}
	}
}

// ends reads to the end, which must be a clean one.
func (v *viewer) ends(t *testing.T) {
	t.Helper()
	if _, err := io.Copy(io.Discard, v.lines); err != nil {
		t.Fatalf("the stream did not end cleanly: %v", err)
	}
}

// logged returns a session's events as a worker reads them.
func (r *rig) logged(session string) (events []envelope.Event) {
	r.t.Helper()
	var decoder envelope.Decoder
	testbed.Check(r.t, eventlog.Read(r.t.Context(), r.store, session, 0, func(m envelope.Message) error {
		for _, e := range decoder.Events(m) {
			events = append(events, e.Clone())
		}
		return nil
	}))
	return events
}

func (r *rig) loggedTypes(session string) string {
	var types []string
	for _, e := range r.logged(session) {
		types = append(types, e.Type)
	}
	return strings.Join(types, " ")
}

func deltaLine(id any, text string) string {
	return fmt.Sprintf(`{"eventId":"d%v","type":"model.delta","payload":{"delta":%s}}`+"\n", id, jsonx.String(text))
}
