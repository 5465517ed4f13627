package run_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/testkit/mockmodel"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
)

// expectACPResumes stops a replica, and checks that the next ones go on with the conversation, also after a rewind.
func expectACPResumes(t *testing.T, r *rig, mock *mockmodel.Server, replica *testbed.Process, start func() *testbed.Process) projection.Node {
	r.prompt("HANG").says("Working").cancel().ends(projection.Canceled, "Working")
	r.promptWithImage("look").ends(projection.Completed, "You said: look")
	equal(t, "images that the model got", lastRequest(mock).Images, 1)
	replica.Stop()
	start()
	plums := r.prompt("plums")
	resumed := plums.ends(projection.Completed, "You said: plums")
	expectContext(t, mock, "THINK first", "!earlier_conversation")
	plums.edit("cherries").ends(projection.Completed, "You said: cherries")
	expectContext(t, mock, "THINK first", "!plums")
	if failed := r.prompt("FAIL").ends(projection.Failed, "*"); !strings.Contains(failed.Summary, "The mock refuses") {
		t.Errorf("the failure says %q", failed.Summary)
	}
	r.expectSettled("tool_failed", "turn_failed")
	return resumed
}

func TestClaudesACPAgent(t *testing.T) {
	mock := mockmodel.Start(t)
	env := append(mock.Env(t), claudeModel, "CLAUDE_CODE_EXECUTABLE="+filepath.Join(mockmodel.Agents(t), "node_modules", ".bin", "claude"))
	r := newRig(t)
	start := func() *testbed.Process { return r.run(env, "s", "--format", "acp", "--", "claude-agent-acp") }
	replica := start()
	expectSpend(t, r.prompt("THINK first").ends(projection.Completed, "You said: THINK first"), 1)
	equal(t, "the reasoning", r.state().Messages[1].Text, "Let me think.")

	allowed := r.prompt(touch("allowed")).answer(client.Allow, "")
	expectSpend(t, allowed.ends(projection.Completed, "The tool said: (Bash completed with no output)"), 2)
	allowed.tool("Bash", projection.Completed, "allowed")
	denied := r.prompt(touch("denied")).answer(client.Deny, "")
	expectSpend(t, denied.ends(projection.Completed, "The tool said: User refused permission to run tool"), 2)
	denied.tool("Bash", projection.Failed, "denied")
	equal(t, "what the tools wrote", r.file("allowed")+"|"+r.file("denied"), "x\n|")

	const makeDirectory = `CALL Bash {"command":"mkdir -p always"}`
	r.prompt(makeDirectory).answer(client.Allow, `{"always":true}`).ends(projection.Completed, "*")
	r.prompt(makeDirectory).ends(projection.Completed, "*")
	expectSpend(t, expectACPResumes(t, r, mock, replica, start), 1)
}

const codexConfig = `model = "gpt-5.4"
model_provider = "mock"
check_for_update_on_startup = false
approval_policy = "untrusted"
sandbox_mode = "danger-full-access"
analytics.enabled = false
feedback.enabled = false
features = { plugins = false, apps = false }
otel = { exporter = "none", trace_exporter = "none", metrics_exporter = "none" }
model_providers.mock = { name = "mock", wire_api = "responses", env_key = "OPENAI_API_KEY", base_url = "MOCK/v1" }
`

func TestCodexsACPAgent(t *testing.T) {
	mock, home := mockmodel.Start(t), t.TempDir()
	env, r := append(mock.Env(t), "CODEX_HOME="+home), newRig(t)
	testbed.Check(t, os.WriteFile(filepath.Join(home, "config.toml"), []byte(strings.Replace(codexConfig, "MOCK", mock.URL, 1)), 0o600))
	start := func() *testbed.Process { return r.run(env, "s", "--format", "acp", "--", "codex-acp") }
	replica := start()
	r.prompt("THINK first").ends(projection.Completed, "You said: THINK first")
	// It reports neither usage nor cost, but only how full the context is.
	equal(t, "the metrics", strings.HasPrefix(string(r.state().Session["metrics"]), `{"contextTokens":150,`), true)

	allowed := r.prompt(`CALL exec_command {"cmd":"echo x >> allowed"}`).answer(client.Allow, "")
	allowed.ends(projection.Completed, "*")
	equal(t, "the reply", allowed.reply(), lastRequest(mock).Reply)
	allowed.tool("echo x >> allowed", projection.Completed, "allowed")
	denied := r.prompt(`CALL exec_command {"cmd":"echo x >> denied"}`).answer(client.Deny, "")
	denied.ends(projection.Canceled, "") // its only way to deny is to end the turn
	equal(t, "what the tools wrote", r.file("allowed")+"|"+r.file("denied"), "x\n|")

	r.prompt(`CALL update_plan {"plan":[{"step":"Look","status":"completed"},{"step":"Leap","status":"pending"}]}`).ends(projection.Completed, "*")
	if plan := string(r.state().Session["plan"]); !strings.Contains(plan, `- [x] Look\n- [ ] Leap`) {
		t.Errorf("the plan is %s", plan)
	}
	expectACPResumes(t, r, mock, replica, start)
}

// loadingAgent can only load a session, which replays it. It says whether it has, and whether its prompt had a transcript.
const loadingAgent = `say() {
	echo '{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"own","update":{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"'$1'"}}}}'
}
while read -r line; do
	id=${line#*'"id":'} result=null
	case $line in
	*'"initialize"'*) result='{"protocolVersion":1,"agentCapabilities":{"loadSession":true}}' ;;
	*session/new*) how=new result='{"sessionId":"own"}' ;;
	*session/load*) [ -e forget ] && echo '{"jsonrpc":"2.0","id":2,"error":{"code":-32002}}' && continue; how=loaded; say replayed ;;
	*earlier_conversation*) say $how+transcript; result='{"stopReason":"end_turn"}' ;;
	*) say $how; result='{"stopReason":"end_turn"}' ;;
	esac
	echo '{"jsonrpc":"2.0","id":'${id%%,*}',"result":'$result'}'
done`

func TestAnACPSessionIsLoaded(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	serve := func(prompt func(string) turn, status projection.Status, reply string) projection.Node {
		defer r.run(nil, "s", "--format", "acp", "--", "sh", "-c", loadingAgent).Stop()
		return prompt("hello").ends(status, reply)
	}
	serve(r.prompt, projection.Completed, "new")
	serve(r.prompt, projection.Completed, "loaded")
	testbed.Check(t, os.WriteFile(filepath.Join(r.dir, "forget"), nil, 0o600))
	serve(r.prompt, projection.Completed, "new+transcript")
	if refused := serve(r.promptWithImage, projection.Failed, ""); !strings.Contains(refused.Summary, "image/png") {
		t.Errorf("an image for an agent that takes none fails with %q", refused.Summary)
	}
}
