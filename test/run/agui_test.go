package run_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/testkit/mockmodel"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
)

func (u turn) suspends() turn {
	u.t.Helper()
	testbed.Eventually(u.t, func() bool { return u.node().Status == projection.Waiting || !u.node().Status.Open() }, "the suspension")
	return u
}

func TestTanStacksAGUIServer(t *testing.T) {
	mock := mockmodel.Start(t)
	server := exec.Command(filepath.Join(mockmodel.Agents(t), "node_modules", ".bin", "node"), filepath.Join(mockmodel.Agents(t), "agui-server.js"))
	r := newRig(t)
	server.Env, server.Dir = mock.Env(t), r.dir
	url := testbed.StartCmd(t, server).Await(`(http://\S+)\n`)
	replica := r.run(nil, "--all", "--format", "agui", "--agent-url", url)
	equal(t, "the usage", r.prompt("first").ends(projection.Completed, "You said: first").Usage, usageOf(1))

	allowed := r.prompt(`CALL touch {"file":"allowed"}`).suspends()
	replica.Kill() // a turn that waits for a person needs no replica
	r.run(nil, "--all", "--format", "agui", "--agent-url", url)
	equal(t, "the usage", allowed.answer(client.Allow, "").ends(projection.Completed, "The tool said: touched").Usage, usageOf(2))
	allowed.tool("touch", projection.Completed, "allowed")
	r.prompt(`CALL touch {"file":"denied"}`).answer(client.Deny, "").says("User declined").ends(projection.Completed, "*")
	equal(t, "what the tools wrote", r.file("allowed")+"|"+r.file("denied"), "x|")

	r.prompt("HANG").says("Working").cancel().ends(projection.Canceled, "Working")
	look := r.promptWithImage("look")
	look.ends(projection.Completed, "You said: look")
	equal(t, "images that the model got", lastRequest(mock).Images, 1)
	expectContext(t, mock, "You said: first", "touched")
	look.edit("cherries").ends(projection.Completed, "You said: cherries")
	expectContext(t, mock, "You said: first", "!You said: look")
	r.prompt("FAIL").ends(projection.Failed, "")
	equal(t, "the prompts shown", strings.Count(string(jsonx.Must(r.state().Messages)), `"role":"user"`), 6)
	r.expectSettled("turn_failed")
}

// scriptedServer answers each run with the next of some responses, and passes on the runs' inputs.
func scriptedServer(t *testing.T, responses ...string) (url string, inputs <-chan jsonx.Object) {
	received, left := make(chan jsonx.Object, len(responses)), make(chan string, len(responses))
	for _, response := range responses {
		left <- response
	}
	close(left)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		response, ok := <-left
		if !ok || request.Header.Get("X-Key") != "k" {
			w.WriteHeader(http.StatusTeapot)
			return
		}
		body, _ := io.ReadAll(request.Body)
		received <- jsonx.Value(body).Object()
		for line := range strings.Lines(response) {
			fmt.Fprintf(w, "data: %s\n\n", strings.TrimSpace(line))
		}
	}))
	t.Cleanup(server.Close)
	return server.URL, received
}

func TestAGUIInterruptsAreResumedTogether(t *testing.T) {
	t.Parallel()
	const started, finished = `{"type":"RUN_STARTED"}` + "\n", `{"type":"RUN_FINISHED"}`
	url, inputs := scriptedServer(t,
		started+`{"type":"STATE_SNAPSHOT","snapshot":{"n":1}}
			{"type":"RUN_FINISHED","outcome":{"type":"interrupt","interrupts":[{"id":"a","reason":"confirmation"},{"id":"b","reason":"input","message":"Name?"}]}}`,
		started+`{"type":"CUSTOM","name":"on_interrupt","value":{"action_requests":[{"name":"book","args":{}}]}}`+"\n"+finished,
		started+`{"type":"TEXT_MESSAGE_CHUNK","messageId":"m","delta":"Booked"}`+"\n"+finished,
		started+`{"type":"TEXT_MESSAGE_CHUNK","messageId":"n","delta":"Half"}`,
	)
	r := newRig(t)
	r.run(nil, "s", "--format", "agui", "--agent-url", url, "--agent-header", "X-Key: k")
	booking := r.control(envelope.PromptSent, map[string]any{"text": "Book it", "metadata": map[string]any{"forwardedProps": map[string]any{"user": "private"}}})
	booking.suspends().answer(client.Allow, "")
	testbed.Eventually(t, func() bool { return r.state().Actions[0].Status == projection.Resolved }, "the claim of the first answer")
	booking.answer(client.Answered, `"Ada"`)
	first, second := <-inputs, <-inputs
	equal(t, "the resume", string(second.Get("resume")),
		`[{"interruptId":"a","payload":{"approved":true},"status":"resolved"},{"interruptId":"b","payload":"Ada","status":"resolved"}]`)
	equal(t, "its thread, parent and state", second.Text("threadId")+second.Text("parentRunId")+string(second.Get("state")),
		first.Text("threadId")+first.Text("runId")+`{"n":1}`)
	equal(t, "its messages", string(second.Get("messages")), string(first.Get("messages")))

	booking.answer(client.Allow, "").ends(projection.Completed, "Booked")
	equal(t, "LangGraph's resume", string((<-inputs).Get("forwardedProps")),
		`{"user":"private","command":{"resume":{"decisions":[{"type":"approve"}]}}}`)
	equal(t, "the state shows the metadata", strings.Contains(string(jsonx.Must(r.state())), "private"), false)
	if cut := r.prompt("Again").ends(projection.Failed, "Half"); !strings.Contains(cut.Summary, "ended before") {
		t.Errorf("a response that breaks off fails with %q", cut.Summary)
	}
	if refused := r.prompt("And again").ends(projection.Failed, ""); !strings.Contains(refused.Summary, "418") {
		t.Errorf("a refusal fails with %q", refused.Summary)
	}
	r.expectSettled("turn_failed")
}

func TestAnAGUIServerGetsTheResultOfAClientsTool(t *testing.T) {
	t.Parallel()
	const started, finished = `{"type":"RUN_STARTED"}` + "\n", "\n" + `{"type":"RUN_FINISHED"}`
	url, inputs := scriptedServer(t,
		started+`{"type":"TOOL_CALL_CHUNK","toolCallId":"c","toolCallName":"locate","parentMessageId":"m","delta":"{}"}`+finished,
		started+`{"type":"TEXT_MESSAGE_CHUNK","messageId":"n","delta":"Sunny"}`+finished,
	)
	r := newRig(t)
	r.run(nil, "s", "--format", "agui", "--agent-url", url, "--agent-header", "X-Key: k")
	weather := r.control(envelope.PromptSent, map[string]any{"text": "Weather?", "metadata": json.RawMessage(`{"tools":[{"name":"locate"}]}`)})
	weather.answer(client.Answered, `"Oslo"`).ends(projection.Completed, "Sunny")
	weather.tool("locate", projection.Completed, "{}")
	<-inputs
	second := <-inputs
	messages := second.Get("messages").Items()
	call, result := messages[1].Object(), messages[len(messages)-1].Object()
	equal(t, "the call's message, and its result", call.Text("id")+" "+result.Text("toolCallId")+" "+result.Text("content"), "m c Oslo")
	equal(t, "the tools and the resume", string(second.Get("tools"))+string(second.Get("resume")), `[{"name":"locate"}]`)
	r.expectSettled()
}
