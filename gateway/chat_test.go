package gateway

import (
	"net/http"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/internal/web/auth"
	"github.com/agentfold/agentfold/internal/worker/ops"
	"github.com/agentfold/agentfold/subjects"
)

func TestChatSpeaksTheSDKVersionThatIsAskedFor(t *testing.T) {
	r := newRig(t)
	g := r.gateway(Config{})
	r.publish("s", `{"eventId":"1","type":"tool.started","toolCallId":"c","payload":{"name":"rm","input":{}}}`,
		`{"eventId":"2","type":"action.required","actionId":"p","toolCallId":"c"}`,
		`{"eventId":"3","type":"action.resolved","actionId":"p","payload":{"decision":"deny"}}`,
		`{"eventId":"4","type":"turn.completed"}`)
	const onlySeven = "tool-approval-response"
	g.view("/v1/chat/s/stream").until(t, onlySeven)
	six := g.with("X-AI-SDK-Version", "6").view("/v1/chat/s/stream")
	six.until(t, "tool-approval-request")
	if f, err := six.next(); !strings.Contains(string(f.data), "tool-output-denied") {
		t.Errorf("version 6 got %s, %v", f.data, err)
	}
	for _, route := range []string{"stream", "messages"} {
		g.with("X-AI-SDK-Version", "5").get("/v1/chat/s/"+route).is(400, "major version")
	}
}

func TestATabThatWasLeftOpenCannotBringADeletedChatBack(t *testing.T) {
	r := newRig(t)
	g := r.gateway(Config{})
	g.post("/v1/sessions/s/inbox", `{"kind":"prompt","text":"a secret","messageId":"m1"}`).is(200)
	st, err := store.Open(t.Context(), r.connect().Conn(), "", "")
	testbed.Check(t, err)
	testbed.Check(t, ops.Delete(t.Context(), st, "s"))
	g.post("/v1/chat", `{"id":"s","trigger":"regenerate-message","messages":[{"id":"m1","role":"user","parts":[{"type":"text","text":"a secret"}]}]}`).is(410, "deleted")
	if types := r.loggedTypes("s"); strings.Contains(types, "prompt") {
		t.Errorf("the log has %s", types)
	}
}

func TestALinkOpensOneFileForAsLongAsItsToken(t *testing.T) {
	r := newRig(t)
	open := r.gateway(Config{Secret: rigSecret})
	g := open.as(auth.Grant{Scope: subjects.Scope{Sessions: []string{"s"}}})
	g.post("/v1/sessions/s/inbox", `{"kind":"prompt","attachments":[{"url":"data:text/plain,private"}]}`).is(200)
	var messages []struct {
		Parts []struct {
			URL string `json:"url"`
		} `json:"parts"`
	}
	g.with("X-Forwarded-Host", "chat.example.com", "X-Forwarded-Proto", "https").get("/v1/chat/s/messages").is(200).into(&messages)
	link, ok := strings.CutPrefix(messages[0].Parts[0].URL, "https://chat.example.com")
	if !ok {
		t.Fatalf("the link is %s", link)
	}
	open.get(link).is(200, "private")
	for _, change := range [][2]string{{"session=s", "session=other"}, {"expires=", "expires=9"}, {"?", "0?"}, {"signature=", "x="}} {
		open.get(strings.Replace(link, change[0], change[1], 1)).is(403, "not valid")
	}
	path, _, _ := strings.Cut(link, "?")
	signature := (&guard{linkSecret: []byte(rigSecret)}).signLink("s", strings.TrimPrefix(path, fileLinkPath), "1")
	open.get(path+"?session=s&expires=1&signature="+signature).is(403, "expired")
}

func TestAMessageThatIsTooLargeDoesNotEndTheChat(t *testing.T) {
	r := newRig(t)
	g := r.gateway(Config{})
	huge := `{"id":"m1","role":"user","parts":[{"type":"file","url":"data:,` + strings.Repeat("x", maxChatBody) + `"}]}`
	g.post("/v1/chat", `{"id":"s","messages":[`+huge+`]}`).is(413)
	next := g.open(http.MethodPost, "/v1/chat", strings.NewReader(`{"id":"s","messages":[`+huge+`,{"id":"m2","role":"user","parts":[{"type":"text","text":"Hi"}]}]}`))
	defer next.Body.Close()
	if types := r.loggedTypes("s"); next.StatusCode != http.StatusOK || types != "prompt.sent" {
		t.Errorf("the status is %d, and the log has %s", next.StatusCode, types)
	}
}
