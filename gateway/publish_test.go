package gateway

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

func TestBatchKeepsTheValidLinesAndNamesTheOthers(t *testing.T) {
	r := newRig(t)
	g := r.gateway(Config{})
	body := "\uFEFF" + deltaLine(1, "a") + "\r\n" + `{"type":"x","sequence":2,"timestamp":true}` + "\n\v\n" +
		"{\n  \"eventId\": \"p\",\n  \"type\": \"run.started\"\n}\n" + `{"eventId":"o","type":"x","sessionId":"other"}` + "\n{cut\n" + deltaLine(2, "b")
	var got receipt
	g.post(pathOf("s", "/events"), body).is(400, "invalid_events", "names the session").into(&got)
	var lines []int
	for _, bad := range got.Invalid {
		lines = append(lines, bad.Line)
	}
	if got.Accepted != 3 || !slices.Equal(lines, []int{3, 4, 9, 10}) {
		t.Errorf("got %+v", got)
	}
	if types := r.loggedTypes("s"); types != "model.delta event.invalid event.invalid run.started event.invalid event.invalid model.delta" {
		t.Errorf("stored %s", types)
	}
	if r.logged("s")[1].Sequence != 2 {
		t.Error("an invalid event does not fill its sequence")
	}
	g.post(pathOf("s", "/events"), " \n").is(400, "empty")
	g.post(pathOf("s", "/events"), "[]").is(200, `"accepted":0`)
	g.post(pathOf("s", "/events"), `[{"type":"event.invalid","detail":"why"},`+deltaLine(3, "c")+"]").is(200, `"accepted":2`)

	g.post(pathOf("junk", "/events"), strings.Repeat("x\n", 3*maxBadLines)).is(400, `"rejected":3000`)
	if n := len(r.logged("junk")); n != maxBadLines {
		t.Errorf("junk left %d events", n)
	}
	g.get("/metrics").is(200, `agentfold_gateway_events_total{result="accepted"} 5`, `code="400",route="POST /v1/sessions/{id}/events"} 3`)
}

func TestPublisherCannotSendControlEvents(t *testing.T) {
	r := newRig(t)
	g := r.gateway(Config{})
	shapes := []string{
		`{"eventId":"1","type":"TYPE"}`,
		`{"id":"1","eventClass":"TYPE","kind":"action"}`,
		`{"seq":1,"instanceId":"i","type":"TYPE"}`,
		`{"eventId":"1","type":"x","type":"TYPE"}`,
		`[{"eventId":"1","t\u0079pe":"TYPE"}]`,
		`{"eventId":"0","type":"x"} {"eventId":"1","type":"TYPE"}`,
		`{"eventId":"1","type":"tool.result","payloadRef":"TYPE"}`,
	}
	// These hold a control event only as data, and must not come apart on their way.
	wrapped := []string{
		"  {\"eventId\":\"0\",\"type\":\"x\",\"payload\":\n    {\"eventId\":\"1\",\"type\":\"TYPE\"}\n}",
		`{"eventId":"1","type":"x","eventClass":"TYPE","eventClass":"TYPE"}`,
		`{"eventId":"1","type":"event.invalid","payload":{"source":"{\"eventId\":\"2\",\"type\":\"TYPE\"}"}}`,
	}
	for _, query := range []string{"", "?format=events"} {
		for _, control := range slices.DeleteFunc(envelope.Types(), func(name string) bool { return !envelope.IsControl(name) }) {
			for _, shape := range shapes {
				g.post(pathOf("s", "/events"+query), strings.ReplaceAll(shape, "TYPE", control)).is(403, "forbidden_events", "may not")
			}
			for _, shape := range wrapped {
				g.post(pathOf("s", "/events"+query), strings.ReplaceAll(shape, "TYPE", control)).is(200, `"accepted":1`)
			}
		}
	}
	for _, e := range r.logged("s") {
		if envelope.IsControl(e.Type) || e.PayloadRef != "" {
			t.Fatalf("stored %s", e.AppendJSON(nil))
		}
	}
}

func TestLargeBatchKeepsItsOrderAndIsStoredOnce(t *testing.T) {
	r := newRig(t)
	g := r.gateway(Config{}).with("Idempotency-Key", "k")
	var body strings.Builder
	for i := range 300 {
		body.WriteString(deltaLine(i, strings.Repeat("x", 8000)))
	}
	g.post(pathOf("s", "/events"), body.String()).is(200, `"accepted":300`)
	g.post(pathOf("s", "/events"), body.String()).is(200, `"accepted":300`)
	large := fmt.Sprintf(`{"eventId":"d301","type":"tool.result","toolCallId":"c","payload":{"output":"%s"}}`, strings.Repeat("y", 3<<20))
	g.post(pathOf("s", "/events"), deltaLine(300, "the same key")+large+deltaLine(302, "z")).is(200, `"accepted":3`)
	events := r.logged("s")
	if len(events) != 303 {
		t.Fatalf("stored %d events", len(events))
	}
	for i, e := range events {
		if e.EventID != fmt.Sprint("d", i) {
			t.Fatalf("event %d is %s", i, e.EventID)
		}
	}
	if payload, err := r.store.Object(t.Context(), "s", events[301].PayloadRef); err != nil || len(payload) < 3<<20 {
		t.Errorf("the large payload has %d bytes: %v", len(payload), err)
	}
	g.post(pathOf("s", "/events"), fmt.Sprintf(`{"eventId":"t","type":"x","title":"%s"}`, strings.Repeat("y", 2<<20))).is(400, "does not fit")
}

func TestStreamedPublishThatIsCutOffIsCounted(t *testing.T) {
	r := newRig(t)
	g := r.gateway(Config{})
	body := deltaLine(1, "a") + "\n" + `{"type":7}` + "\n" + deltaLine(2, "b") + "\n"
	conn := g.dial(fmt.Sprintf("POST /v1/sessions/s/events?format=events HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n", len(body), body))
	testbed.Eventually(t, func() bool { return strings.Count(r.loggedTypes("s"), envelope.ModelDelta) == 2 }, "the deltas to be stored")
	_ = conn.Close()
	testbed.Eventually(t, func() bool {
		return strings.Contains(string(g.get("/metrics").body), `route="POST /v1/sessions/{id}/events"} 1`)
	}, "the request to end")
	g.get("/metrics").is(200, `events_total{result="accepted"} 2`, `events_total{result="invalid"} 1`)
}

const aguiStart = `{"type":"RUN_STARTED","threadId":"t","runId":"r"}
{"type":"TEXT_MESSAGE_START","messageId":"m","role":"assistant"}
{"type":"TEXT_MESSAGE_CONTENT","messageId":"m","delta":"Hello"}
`

func TestStreamedPublishIsLiveAndHoldsTheLease(t *testing.T) {
	r := newRig(t)
	g := r.gateway(Config{})
	stored := func(session, text string) {
		testbed.Eventually(t, func() bool {
			return slices.ContainsFunc(r.logged(session), func(e envelope.Event) bool { return strings.Contains(string(e.AppendJSON(nil)), text) })
		}, session, " has ", text)
	}
	start := func(session string) io.WriteCloser {
		conn := g.dial(fmt.Sprintf("POST /v1/sessions/%s/events?format=agui HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n", session, len(aguiStart), aguiStart))
		stored(session, "Hello")
		stored(session, envelope.LeaseRenewed)
		return conn
	}
	_ = start("cut").Close()
	stored("cut", `"ttlMs":0`)

	whole := aguiStart + `{"type":"TEXT_MESSAGE_END","messageId":"m"}` + "\n" + `{"type":"RUN_FINISHED","threadId":"t","runId":"r"}`
	g.post(pathOf("whole", "/events?format=agui&prompt=Hi"), whole).is(200)
	if types := r.loggedTypes("whole"); !strings.HasSuffix(types, envelope.LeaseReleased) || !strings.Contains(types, envelope.TurnSubmitted) {
		t.Errorf("stored %s", types)
	}
	g.post(pathOf("wrong", "/events?format=claude"), whole).is(http.StatusBadRequest, "?format=agui")
	g.post(pathOf("wrong", "/events?format=nope"), whole).is(http.StatusBadRequest, "claude")

	start("stopped")
	g.stop()
	stored("stopped", `"ttlMs":0`)
}
