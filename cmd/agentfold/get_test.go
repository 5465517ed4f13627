package main

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/snapshot"
)

const readerEvents = `{"eventId":"1","sequence":1,"type":"turn.submitted","payload":{"text":"Say \u001b[2Jhello\u009b"}}
{"eventId":"2","sequence":2,"type":"model.delta","payload":{"delta":"Hel"}}
{"eventId":"2","sequence":2,"type":"model.delta","payload":{"delta":"Hel"}}
{"eventId":"3","sequence":3,"type":"model.delta","payload":{"delta":"lo` + "\u009b" + `"}}
{"eventId":"4","sequence":4,"type":"action.required","actionId":"go-on"}
`

// reads runs a command, and checks that it prints each of the texts and nothing that a terminal would obey.
func reads(t *testing.T, env []string, command string, texts ...string) string {
	t.Helper()
	out := testbed.Output(t, env, "", strings.Fields(command)...)
	for _, text := range append(texts, "") {
		if !strings.Contains(out, text) || strings.ContainsAny(out, "\x1b\u009b") {
			t.Errorf("%s: want %q and no escapes in %q", command, text, out)
		}
	}
	return out
}

func refuses(t *testing.T, env []string, command, text string) {
	t.Helper()
	if r := testbed.Run(t, env, "", strings.Fields(command)...); r.Code == 0 || r.Stdout != "" || !strings.Contains(r.Stderr, text) {
		t.Errorf("%s: want a failure with %q, got %+v", command, text, r)
	}
}

func TestReadingCommands(t *testing.T) {
	server := testbed.Server(t)
	server.Store()
	env := server.Env()
	watch := testbed.Start(t, env, "watch", "s1")
	watch.Await("idle")
	before := time.Now().UTC().Format(time.RFC3339Nano)
	testbed.Output(t, env, readerEvents, "publish", "s1")
	refuses(t, env, "publish main.go", "put the session's id before it")
	// "queued" shows only if the prompt was published in a message of its own.
	watch.Await(`Say hello\n\n(?:-- queued\n\n)?assistant\n  Hello\n\naction go-on: pending`)
	if code := watch.Stop(); code != 0 {
		t.Errorf("an interrupted watch exits with %d", code)
	}
	refuses(t, env, "get s1", "no worker is running")

	testbed.Start(t, env, "worker")
	testbed.Eventually(t, func() bool { return strings.Contains(reads(t, env, "sessions"), "waiting") })
	reads(t, env, "get s1", "user\n  Say hello\n\nassistant\n  Hello\n", "-- waiting, 1 action pending, 4 events, 1 duplicate")
	var head snapshot.Head
	testbed.Check(t, jsonx.Unmarshal([]byte(reads(t, env, "get --json s1")), &head))
	if !head.Complete || head.State.Messages[1].Text != "Hello\u009b" {
		t.Errorf("got %+v", head)
	}
	reads(t, env, "sessions --filter needs-me", "s1", "Say", "yes")
	reads(t, env, "sessions --json --prefix s", `"total": 1`, `"pendingActions": 1`)

	var page client.ReplayPage
	testbed.Check(t, jsonx.Unmarshal([]byte(reads(t, env, "replay --json --limit 2 s1")), &page))
	if len(page.Events) != 2 || !page.More || len(page.Pending) != 1 {
		t.Errorf("got %+v", page)
	}
	reads(t, env, "get s1 --at "+page.Cursor, "  Hel\n", "2 events")
	reads(t, env, "get s1 --at "+before, "-- idle")
	reads(t, env, "get s1 --at 0s", "4 events")
	for _, from := range []string{"--last-seq 2", "--cursor " + page.Cursor} {
		if out := reads(t, env, "replay s1 "+from, `"lo`, "action.required"); strings.Contains(out, "Hel") {
			t.Errorf("%s gave %s", from, out)
		}
	}
	testbed.Output(t, env, reads(t, env, "replay --raw s1"), "publish", "copy")
	reads(t, env, "get copy", reads(t, env, "get s1"))

	testbed.Output(t, env, `{"epoch":1,"sequence":1,"type":"turn.started"} {"epoch":2,"sequence":1,"type":"turn.started"}`, "publish", "twice")
	reads(t, env, "replay twice", "\n-- epoch 2\n")

	var long strings.Builder
	for i := range 4500 {
		fmt.Fprintf(&long, `{"sequence":%d,"type":"model.delta","payload":{"delta":"."}}`+"\n", i+1)
	}
	testbed.Output(t, env, long.String(), "publish", "long")
	testbed.Check(t, jsonx.Unmarshal([]byte(reads(t, env, "replay --json long")), &page))
	if len(page.Events) != 4500 || page.More {
		t.Errorf("the pages have %d events", len(page.Events))
	}

	for _, command := range []string{"get s2", "get --at 1s s2", "replay s2", "replay --raw s2"} {
		refuses(t, env, command, `no session "s2"`)
	}
	refuses(t, env, "get --at yesterday s1", "--at takes")
	refuses(t, env, "sessions --filter mine", "needs-me")
}

func TestGatewayAndTokenCommands(t *testing.T) {
	const secret = "AGENTFOLD_AUTH_SECRET=7d3f90b1c5e84a26b0f7d41c9e3a5862"
	server := testbed.Server(t)
	refuses(t, server.Env(), "gateway --http-addr 0.0.0.0:0", "AGENTFOLD_AUTH_SECRET")
	refuses(t, server.Env("AGENTFOLD_AUTH_SECRET=secret"), "gateway", "at least 32")
	refuses(t, nil, "token --all", "set AGENTFOLD_AUTH_SECRET")
	env := server.Env(secret)
	for command, text := range map[string]string{"token": "--session", "token --all --prefix a": "--session", "token --all --rights write": "not a right", "token --prefix a.>": "wildcard"} {
		refuses(t, env, command, text)
	}

	gateway := testbed.Start(t, env, "gateway")
	gateway.Await("waiting for the namespace")
	server.Store()
	url := gateway.Await(`(http://[\d.:]+)\D`)
	token := strings.TrimSpace(reads(t, env, "token --prefix acme. --rights read,publish"))
	testbed.Output(t, []string{"AGENTFOLD_TOKEN=" + token}, readerEvents, "publish", "--url", url, "acme.1")
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, url+"/v1/sessions/acme.1/stream?live=1&token="+token, nil)
	response, err := http.DefaultClient.Do(request)
	testbed.Check(t, err)
	defer response.Body.Close()
	code := gateway.Stop()
	if body, err := io.ReadAll(response.Body); code != 0 || err != nil || !strings.Contains(string(body), "go-on") || strings.Contains(gateway.Stderr(), token) {
		t.Errorf("exit code %d, %v: %.300s", code, err, body)
	}
}
