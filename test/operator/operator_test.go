// Package operator tests what an operator does, with real processes.
package operator

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/snapshot"
)

// say is a line with an event that is a whole message.
func say(id any, text string) string {
	return fmt.Sprintf(`{"eventId":"e%v","type":"model.completed","messageId":"m%[1]v","payload":{"text":%q}}`+"\n", id, text)
}

func get(t *testing.T, env []string, session string) (head snapshot.Head) {
	t.Helper()
	testbed.Check(t, json.Unmarshal([]byte(testbed.Output(t, env, "", "get", "--json", session)), &head))
	return head
}

func texts(head snapshot.Head) string {
	var all []string
	for _, part := range head.State.Messages {
		all = append(all, part.Text)
	}
	return strings.Join(all, " ")
}

func contains(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, w := range words {
		if !strings.Contains(text, w) {
			t.Fatalf("%q is not in:\n%s", w, text)
		}
	}
}

// fails runs a command that has to exit with 1 and say why, and returns all that it printed.
func fails(t *testing.T, env []string, args string, words ...string) string {
	t.Helper()
	r := testbed.Run(t, env, "", strings.Fields(args)...)
	if r.Code != 1 {
		t.Fatalf("agentfold %s: %+v", args, r)
	}
	contains(t, r.Stdout+r.Stderr, words...)
	return r.Stdout + r.Stderr
}

func fetch(t *testing.T, url string) (status int, body string) {
	t.Helper()
	response, err := http.Get(url)
	testbed.Check(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	testbed.Check(t, err)
	return response.StatusCode, string(data)
}

func awaitStatus(t *testing.T, url string, want int) {
	t.Helper()
	testbed.Eventually(t, func() bool { status, _ := fetch(t, url); return status == want }, url, "to answer", want)
}
