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

const piModels = `{"providers":{"mock":{"baseUrl":"MOCK","api":"anthropic-messages","apiKey":"mock","models":[
	{"id":"mock","input":["text","image"],"cost":{"input":3,"output":15,"cacheRead":0.3,"cacheWrite":0}}]}}}`

func TestPi(t *testing.T) {
	mock, home := mockmodel.Start(t), t.TempDir()
	env, r := append(mock.Env(t), "PI_CODING_AGENT_DIR="+home, "PI_OFFLINE=1", "PI_TELEMETRY=0"), newRig(t)
	testbed.Check(t, os.WriteFile(filepath.Join(home, "models.json"), []byte(strings.Replace(piModels, "MOCK", mock.URL, 1)), 0o600))
	r.run(env, "s", "--format", "pi", "--", "pi", "--model", "mock/mock", "--extension", filepath.Join(mockmodel.Agents(t), "pi-approvals.js"))
	expectSpend(t, r.prompt("apples").ends(projection.Completed, "You said: apples"), 1)

	allowed := r.prompt(`CALL bash {"command":"echo x | tee -a allowed"}`).answer(client.Allow, "")
	expectSpend(t, allowed.ends(projection.Completed, "The tool said: x"), 2)
	allowed.tool("bash", projection.Completed, "allowed")
	denied := r.prompt(`CALL bash {"command":"echo x >> denied"}`).answer(client.Deny, "")
	denied.ends(projection.Completed, "The tool said: Not allowed")
	denied.tool("bash", projection.Failed, "denied")
	equal(t, "what the tools wrote", r.file("allowed")+"|"+r.file("denied"), "x\n|")

	r.prompt("/drink").answer(client.Answered, `"Juice"`).ends(projection.Completed, "")
	equal(t, "the command got its answer", strings.Contains(testbed.Output(t, r.env, "", "replay", "--json", "s"), "Pouring Juice"), true)
	r.prompt("HANG").says("Working").cancel().ends(projection.Canceled, "Working")
	look := r.promptWithImage("look")
	look.ends(projection.Completed, "You said: look")
	equal(t, "images that the model got", lastRequest(mock).Images, 1)
	look.edit("cherries").ends(projection.Completed, "*")
	expectContext(t, mock, "You said: apples", "cherries", "!You said: look")
	r.expectSettled("tool_failed")
}
