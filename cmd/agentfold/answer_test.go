package main

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

func TestAnswerCommand(t *testing.T) {
	t.Parallel()
	env := testbed.Serve(t, nil).Env()
	testbed.Output(t, env, `{"eventId":"1","type":"turn.started","turnId":"t"}
{"eventId":"2","type":"action.required","actionId":"p1","payload":{"prompt":"Run \u001b[2Jit?"}}
{"eventId":"3","type":"action.required","actionId":"q1","payload":{"prompt":"Which?"}}
{"eventId":"4","type":"action.required","actionId":"old"}
{"eventId":"5","type":"action.expired","actionId":"old"}`, "publish", "s")

	for _, step := range []struct {
		args, stdin string
		code        int
		says        string
	}{
		{"s", "", 0, "q1      -       Which?"},
		{"nowhere", "", 1, "no such session"},
		{"s allow", "", 1, "2 pending actions"},
		{"s p1 alow", "", 2, "neither allow nor deny"},
		{"s alow", "", 1, "add allow, deny or --value"},
		{"s p1 allow --cancel", "", 2, "only the session"},
		{"s p1 allow --wait", "", 2, "--wait does not go with an answer"},
		{"s q1 --value-json {", "", 2, "not valid JSON"},
		{"s nope allow", "", 1, "no such action"},
		{"s old allow", "", 1, "expired"},
		{"s p1 deny --by u1 --text risky", "", 0, "deny: Run"},
		{"s p1 allow", "", 1, `"deny", by "u1"`},
		{"s p1 allow --json", "", 1, `"text": "risky"`},
		{"s --value blue --json", "", 0, `"value": "blue"`},
		{"s --cancel --turn other", "", 1, "no such turn"},
		{"s --cancel", "", 0, "cancel was accepted"},
		{"s --prompt - --message-id m1", "from a pipe\n", 0, "prompt-m1"},
		{"s --prompt again --message-id m1", "", 0, "prompt-m1"},
		{"s --prompt two --message-id m2", "", 0, "prompt-m2"},
		{`s --edit m2 --prompt three --message-id m3 --metadata {"a":1}`, "", 0, "prompt-m3"},
		{"s --regenerate m2", "", 1, "withdrawn"},
		{"s --regenerate m3", "", 0, "Queued"},
		{"s --rewind m3", "", 0, "withdrawn"},
		{"s --prompt -", "", 1, "empty"},
		{"s --prompt -", strings.Repeat("a", 300<<10), 1, "256 KiB"},
	} {
		r := testbed.Run(t, env, step.stdin, append([]string{"answer"}, strings.Fields(step.args)...)...)
		if out := r.Stdout + r.Stderr; r.Code != step.code || !strings.Contains(out, step.says) || strings.Contains(out, "\x1b") {
			t.Errorf("answer %s: exit code %d: %q", step.args, r.Code, out)
		}
	}
	if transcript := testbed.Output(t, env, "", "get", "s"); strings.Count(transcript, "from a pipe") < 1 || strings.Contains(transcript, "again") {
		t.Errorf("the session is:\n%s", transcript)
	}
}

func TestPromptsThatWaitShowInStatusAndMetrics(t *testing.T) {
	served := testbed.Serve(t, nil)
	env := served.Env()
	testbed.Output(t, env, "", "answer", "s", "--prompt", "one")
	testbed.Output(t, env, "", "answer", "s", "--prompt", "two")
	if got := testbed.Run(t, env, "", "answer", "s", "--prompt", "three", "--if-busy", "reject"); got.Code != 1 || !strings.Contains(got.Stderr, "busy") {
		t.Errorf("a prompt to reject: %+v", got)
	}
	if got := testbed.Run(t, env, "", "answer", "s", "--retry"); got.Code != 1 || !strings.Contains(got.Stderr, "no such turn to retry") {
		t.Errorf("a retry before any turn has run: %+v", got)
	}
	testbed.Eventually(t, func() bool { return strings.Contains(testbed.Output(t, env, "", "status"), "2 prompts, 1 ready") }, "the status")
	response, err := http.Get(served.HTTP + "/metrics")
	testbed.Check(t, err)
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	testbed.Check(t, err)
	for _, series := range []string{"agentfold_prompts_waiting 2\n", "agentfold_prompts_ready 1\n", "\nagentfold_prompts_oldest_seconds "} {
		if !strings.Contains(string(metrics), series) {
			t.Errorf("the metrics lack %q", series)
		}
	}
}
