package gateway

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/internal/worker/ops"
)

const (
	sdkPrompt  = `{"id":"s","messages":[{"id":"m1","role":"user","parts":[{"type":"text","text":"Hi"}]}]}`
	aguiPrompt = `{"threadId":"s","runId":"r","messages":[{"id":"m1","role":"user","content":"Hi"}]}`
)

// chat returns once the gateway has recorded a request and begun its response.
func (d door) chat(path, body string) *viewer {
	d.t.Helper()
	response := d.open(http.MethodPost, path, strings.NewReader(body))
	d.t.Cleanup(func() { _ = response.Body.Close() })
	if response.StatusCode != http.StatusOK {
		d.t.Fatalf("POST %s: %d", path, response.StatusCode)
	}
	return newViewer(response)
}

func TestAResponseEndsIfItsQueuedTurnWillNeverRun(t *testing.T) {
	for name, c := range map[string]struct {
		end       func(*rig) error
		sdk, agui string
	}{
		"cancelled": {func(r *rig) error { return r.client.Cancel(t.Context(), "s", client.Cancel{}) }, `"abort"`, `"cancelled"`},
		"withdrawn": {func(r *rig) error { return r.client.Rewind(t.Context(), "s", client.Rewind{From: "m1"}) }, `"abort"`, `"cancelled"`},
		"deleted":   {func(r *rig) error { return ops.Delete(t.Context(), r.store, "s") }, "deleted", "deleted"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			g := r.gateway(Config{})
			sdk, agui := g.chat("/v1/chat", sdkPrompt), g.chat("/v1/sessions/s/agui", aguiPrompt)
			testbed.Check(t, c.end(r))
			sdk.until(t, c.sdk)
			sdk.ends(t)
			agui.until(t, c.agui)
			agui.ends(t)
		})
	}
}

// headerHook calls a function whenever a handler turns to the response's header.
type headerHook struct {
	http.ResponseWriter
	hook func()
}

func (w headerHook) Header() http.Header         { w.hook(); return w.ResponseWriter.Header() }
func (w headerHook) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func TestAResponseEndsIfItsPromptIsWithdrawnBeforeItShows(t *testing.T) {
	r := newRig(t)
	g := r.gateway(Config{})
	g.post("/v1/sessions/s/inbox", `{"kind":"prompt","text":"Hello","messageId":"m1"}`).is(200)
	// The gateway sets a header after it has recorded the edit, and before it reads on.
	withdraw := sync.OnceFunc(func() {
		if err := r.client.Rewind(t.Context(), "s", client.Rewind{From: "m1"}); err != nil {
			t.Error(err)
		}
	})
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		g.server.ServeHTTP(headerHook{w, func() {
			if strings.Contains(r.loggedTypes("s"), "rewind") {
				withdraw()
			}
		}}, request)
	}))
	t.Cleanup(front.Close)
	g.url = front.URL
	g.chat("/v1/chat", sdkPrompt).until(t, `"abort"`)
}

func TestAPromptWithNoMessageIDCanBeRegenerated(t *testing.T) {
	r := newRig(t)
	g := r.gateway(Config{})
	r.publish("s", `{"eventId":"1","type":"turn.submitted","payload":{"text":"Hi"}}`, `{"eventId":"2","type":"turn.completed"}`)
	var messages []struct {
		ID string `json:"id"`
	}
	g.get("/v1/chat/s/messages").is(200).into(&messages)
	response := g.chat("/v1/chat", strings.Replace(sdkPrompt, `"messages":[{"id":"m1"`, `"trigger":"regenerate-message","messages":[{"id":"`+messages[0].ID+`"`, 1))
	testbed.Check(t, r.client.Cancel(t.Context(), "s", client.Cancel{}))
	response.until(t, `"abort"`)
}

func TestAReconnectDoesNotWaitForAMessageThatWasRefused(t *testing.T) {
	r := newRig(t)
	g := r.gateway(Config{})
	request := strings.Replace(aguiPrompt, "[", `[{"id":"m0","role":"user","content":"`+strings.Repeat("x", 300_000)+`"},`, 1)
	first := g.chat("/v1/sessions/s/agui", request)
	testbed.Check(t, r.client.Cancel(t.Context(), "s", client.Cancel{}))
	first.until(t, "RUN_FINISHED")
	g.chat("/v1/sessions/s/agui", request).until(t, "RUN_FINISHED")
}
