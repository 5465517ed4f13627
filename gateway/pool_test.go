package gateway

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/internal/web/auth"
	"github.com/agentfold/agentfold/subjects"
)

// findWork returns the next item that a gateway offers.
func (d door) findWork(request string) json.RawMessage {
	d.t.Helper()
	var work struct {
		Item json.RawMessage `json:"item"`
	}
	d.post("/v1/work", request).is(200, `"item"`).into(&work)
	return work.Item
}

func claimBody(label string, item json.RawMessage) string {
	return fmt.Sprintf(`{"claimId":%q,"epoch":%[1]q,"runtimeId":%[1]q,"item":%s}`, label, item)
}

func epochLine(epoch any, n int, eventType string) string {
	return fmt.Sprintf(`{"type":%q,"epoch":%s,"runtimeId":"%v","sequence":%d}`+"\n", eventType, jsonx.Must(epoch), epoch, n)
}

func TestWorkAndClaimsCanBeRepeatedOnAnotherGateway(t *testing.T) {
	r := newRig(t).work()
	a, b := r.gateway(Config{}), r.gateway(Config{})
	a.post("/v1/work", `{"waitMs":1}`).is(200, `{}`)
	a.post(pathOf("s", "/inbox"), `{"kind":"prompt","text":"one"}`).is(200)
	a.findWork(`{}`) // its response is lost
	item := b.findWork(`{}`)
	a.post(pathOf("s", "/claims"), claimBody("first", item)).is(200) // and so is this one
	a.post(pathOf("s", "/inbox"), `{"kind":"cancel","text":"between"}`).is(200)
	b.post(pathOf("s", "/claims"), claimBody("second", item)).is(409, `"taken"`)
	var won struct {
		AfterSeq int64 `json:"afterSeq"`
		Since    int64 `json:"since"`
	}
	b.post(pathOf("s", "/claims"), claimBody("first", item)).is(200).into(&won)

	inbox := b.view(pathOf("s", fmt.Sprintf("/inbox?epoch=first&afterSeq=%d&since=%d", won.AfterSeq, won.Since)))
	inbox.until(t, "between")
	b.get(pathOf("s", "/history?epoch=first")).is(200, `"role":"user"`, `"text":"one"`)
	a.post(pathOf("s", "/inbox"), `{"kind":"prompt","text":"two","ifBusy":"reject"}`).is(409, `"busy"`)
	a.post(pathOf("s", "/inbox"), `{"kind":"prompt","text":"two","ifBusy":"wait"}`).is(400, "ifBusy")
	a.post(pathOf("s", "/inbox"), `{"kind":"retry"}`).is(409, `"no_turn"`)
	ending := epochLine("first", 1, "turn.started") + epochLine("first", 2, "turn.canceled") + epochLine("first", 3, "lease.released")
	b.post(pathOf("s", "/events"), ending).is(200)

	a.post(pathOf("s", "/inbox"), `{"kind":"retry"}`).is(200)
	again := a.findWork(`{"sessions":["s"]}`)
	if attempt, _ := jsonx.Value(again).Object().Get("attempt").Int(); attempt != 2 {
		t.Fatalf("the retry is %s", again)
	}
	a.post(pathOf("s", "/claims"), claimBody("third", again)).is(200)
	inbox.ends(t)
	b.post(pathOf("s", "/events"), ending).is(200) // it was applied in its time
	b.post(pathOf("s", "/events"), epochLine("first", 4, "model.delta")).is(409, `"code":"fenced"`, `"fenced":"first"`)
	b.post(pathOf("s", "/claims"), claimBody("first", item)).is(409, `"fenced"`)
	b.get(pathOf("s", "/history?epoch=first")).is(409, `"fenced"`)
	b.get(pathOf("s", "/inbox?epoch=first&live=1")).is(409, `"fenced"`)
}

func TestPoolStaysWithinItsToken(t *testing.T) {
	r := newRig(t).work()
	g := r.gateway(Config{Secret: rigSecret})
	user := g.as(auth.Grant{Scope: subjects.Scope{All: true}})
	bot := g.as(auth.Grant{Rights: []auth.Right{auth.Publish}, Scope: subjects.Scope{Prefix: "acme", Sessions: []string{"x"}}})
	user.post(pathOf("acme2.chat", "/inbox"), `{"kind":"prompt","text":"theirs"}`).is(200)
	theirs := user.findWork(`{}`)
	user.post(pathOf("acme.chat", "/inbox"), `{"kind":"prompt","text":"ours"}`).is(200)
	for _, request := range []string{`{}`, `{"prefix":"acme."}`} {
		if item := bot.findWork(request); jsonx.Value(item).Object().Text("text") != "ours" {
			t.Errorf("%s was offered %s", request, item)
		}
	}
	for _, request := range []string{`{"prefix":"acm"}`, `{"prefix":"acme2"}`, `{"prefix":"x"}`, `{"sessions":["x","acme2.chat"]}`} {
		bot.post("/v1/work", request).is(403)
	}
	bot.post("/v1/work", `{"sessions":[]}`).is(400, "empty")
	bot.post(pathOf("acme2.chat", "/claims"), claimBody("e", theirs)).is(403)
	bot.post(pathOf("acme.chat", "/claims"), claimBody("e", theirs)).is(400, "of this session")
	bot.get(pathOf("acme.chat", "/history")).is(403, "read")

	var reply struct {
		Results []struct {
			Status int `json:"status"`
		} `json:"results"`
	}
	batch := func(session, line string) string { return fmt.Sprintf(`{"sessionId":%q,"events":[%s]}`, session, line) }
	bot.post("/v1/events", fmt.Sprintf(`{"batches":[%s,%s,%s,%s,%s]}`,
		batch("acme.a", `{"eventId":"1","type":"model.delta","payload":{"delta":"half of a pair: \ud83d"}}`),
		batch("acme2.chat", deltaLine(1, "no")), batch("acme.b", `{"eventId":"1"}`),
		batch("x", epochLine(2, 1, "turn.started")), batch("x", epochLine(1, 1, "turn.started")),
	)).is(200).into(&reply)
	if got := fmt.Sprint(reply.Results); got != "[{200} {403} {400} {200} {409}]" || r.loggedTypes("acme2.chat") != "prompt.sent" {
		t.Errorf("the results are %s, and the other tenant has %s", got, r.loggedTypes("acme2.chat"))
	}
}

func TestFencedPublisherIsTold(t *testing.T) {
	r := newRig(t).work()
	g := r.gateway(Config{})
	recording := epochLine(1, 1, "turn.started") + epochLine(2, 1, "turn.started") + epochLine(1, 2, "turn.completed")
	for _, query := range []string{"", "?format=events", ""} { // a late event of an old epoch does not fence who sends it
		g.post(pathOf("s", "/events"+query), recording).is(200)
	}
	r.stored("s")

	g.post(pathOf("s", "/events"), epochLine(2, 2, "model.delta")).is(200)
	requests := func() uint64 { return g.server.store.Conn.Stats().OutMsgs }
	before := requests()
	for n := range 50 {
		g.post(pathOf("s", "/events"), epochLine(2, n+3, "model.delta")).is(200)
	}
	if used := requests() - before; used >= 100 {
		t.Errorf("50 batches took %d NATS messages, as if each were folded", used)
	}

	body, pipe := io.Pipe()
	defer pipe.Close()
	go func() {
		for n := 1; ; n++ {
			if _, err := io.WriteString(pipe, epochLine(2, n+52, "model.delta")); err != nil {
				return
			} else if n == 1 {
				_, err := r.store.Append(t.Context(), "s", "", []byte(epochLine(3, 1, "turn.started")))
				testbed.Check(t, err)
			}
			<-time.After(10 * time.Millisecond) // the runtime's pace
		}
	}()
	response := g.open(http.MethodPost, pathOf("s", "/events?format=events"), body)
	defer response.Body.Close()
	if response.StatusCode != http.StatusConflict {
		t.Errorf("a fenced stream ended with %s", response.Status)
	}
	g.post(pathOf("s", "/events"), epochLine(2, 9999, "model.delta")).is(409, `"fenced":2`)
}
