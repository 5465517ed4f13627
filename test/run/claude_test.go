package run_test

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/testkit/mockmodel"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
)

const (
	// claudeModel has a price that does not change with Claude Code's default: $3 for a million tokens in, $0.30 for those
	// from the cache, and $15 for those out.
	claudeModel = "ANTHROPIC_MODEL=claude-sonnet-4-5"
	replyCost   = (mockmodel.InputTokens*3 + mockmodel.CacheReadTokens*0.3 + mockmodel.OutputTokens*15) / 1e6

	onePixel = "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)

func usageOf(replies int64) projection.Usage {
	return projection.Usage{InputTokens: replies * mockmodel.InputTokens, CacheReadTokens: replies * mockmodel.CacheReadTokens, OutputTokens: replies * mockmodel.OutputTokens}
}

// expectSpend checks that a turn used and cost what some replies of the mock do at Claude's prices.
func expectSpend(t *testing.T, node projection.Node, replies int64) {
	t.Helper()
	if node.Usage != usageOf(replies) || math.Abs(node.CostUSD-float64(replies)*replyCost) > 1e-9 {
		t.Errorf("the turn %q used %+v and cost %v, want %d replies at %v", node.Prompt, node.Usage, node.CostUSD, replies, replyCost)
	}
}

func touch(file string) string { return fmt.Sprintf(`CALL Bash {"command":"echo x >> %s"}`, file) }

func lastRequest(mock *mockmodel.Server) mockmodel.Request {
	requests := mock.Requests()
	return requests[len(requests)-1]
}

func (r *rig) promptWithImage(text string) turn { // the publisher stores it, and the prompt has its fileId
	return r.control(envelope.PromptSent, map[string]any{"text": text, "attachments": []any{map[string]any{"mediaType": "image/png", "url": onePixel}}})
}

// expectContext checks what the model saw at its last request: texts that its input has, and with a "!" texts that it lacks.
func expectContext(t *testing.T, mock *mockmodel.Server, texts ...string) {
	t.Helper()
	input := lastRequest(mock).Body
	for _, text := range texts {
		if text, lacks := strings.CutPrefix(text, "!"); strings.Contains(input, text) == lacks {
			t.Errorf("the model's input has %q: %t; its prompts are %q", text, lacks, lastRequest(mock).Prompts)
		}
	}
}

// driveClaude goes through what a person does with Claude Code, however that is connected.
func driveClaude(t *testing.T, r *rig, mock *mockmodel.Server) {
	expectSpend(t, r.prompt("THINK first").ends(projection.Completed, "You said: THINK first"), 1)

	allowed := r.prompt(touch("allowed")).answer(client.Allow, "")
	expectSpend(t, allowed.ends(projection.Completed, "The tool said: (Bash completed with no output)"), 2)
	allowed.tool("Bash", projection.Completed, "allowed")

	denied := r.prompt(touch("denied")).answer(client.Deny, "")
	expectSpend(t, denied.ends(projection.Completed, "The tool said: The user denied this request."), 2)
	denied.tool("Bash", projection.Failed, "denied")

	edited := r.prompt(touch("asked")).answer(client.Allow, `{"updatedInput":{"command":"echo x >> edited"}}`)
	edited.ends(projection.Completed, "*")
	edited.tool("Bash", projection.Completed, "edited")
	equal(t, "what the tools wrote", r.file("allowed")+"|"+r.file("denied")+"|"+r.file("asked")+"|"+r.file("edited"), "x\n|||x\n")

	const makeDirectory = `CALL Bash {"command":"mkdir -p always"}`
	r.prompt(makeDirectory).answer(client.Allow, `{"always":true}`).ends(projection.Completed, "*")
	unasked := r.prompt(makeDirectory)
	unasked.ends(projection.Completed, "*")
	unasked.tool("Bash", projection.Completed, "always")

	const options = `[{"label":"Tea","description":"Hot"},{"label":"Juice","description":"Cold"}]`
	r.prompt(`CALL AskUserQuestion {"questions":[{"question":"Which?","header":"Drink","multiSelect":false,"options":`+options+`}]}`).
		answer(client.Answered, `"Juice"`).says(`"Which?"="Juice"`).ends(projection.Completed, "*")

	r.prompt("HANG and be cancelled").says("Working").cancel().ends(projection.Canceled, "Working")

	running, queued := r.prompt("HANG and go on").says("Working"), r.prompt("never")
	queued.cancel().ends(projection.Canceled, "")
	after := r.promptWithImage("look")
	mock.Release()
	running.ends(projection.Completed, "Working and done.")
	expectSpend(t, after.ends(projection.Completed, "You said: look"), 1)
	equal(t, "images that the model got", lastRequest(mock).Images, 1)
	equal(t, "the cancelled prompt reached the model", slices.Contains(lastRequest(mock).Prompts, "never"), false)
	r.expectSettled("tool_failed")
}

func TestClaudeCode(t *testing.T) {
	mockmodel.Agents(t)
	onBothWays(t, "publish,read", func(t *testing.T, r *rig) {
		mock := mockmodel.Start(t)
		r.run(append(mock.Env(t), claudeModel), "--all", "--format", "claude", "--", "claude")
		driveClaude(t, r, mock)
	})
}

func TestClaudeCodeGoesOnFromWhereTheSessionIs(t *testing.T) {
	mock := mockmodel.Start(t)
	env, r := append(mock.Env(t), claudeModel), newRig(t)
	start := func(env []string) *testbed.Process {
		return r.run(env, "--all", "--lease", "2s", "--format", "claude", "--", "claude")
	}
	replica := start(env)
	r.promptWithImage("apples").ends(projection.Completed, "You said: apples")
	own := r.state().Session.Text("claudeSessionId")
	replica.Stop()

	replica = start(env)
	expectSpend(t, r.prompt("pears").ends(projection.Completed, "You said: pears"), 1)
	killed := r.prompt("HANG").says("Working")
	replica.Kill()
	killed.ends(projection.Interrupted, "Working")
	replica = start(env)
	plums := r.prompt("plums")
	expectSpend(t, plums.ends(projection.Completed, "You said: plums"), 1)
	expectContext(t, mock, "apples", "pears", "!earlier_conversation")
	equal(t, "Claude Code's session after a kill", r.state().Session.Text("claudeSessionId"), own)

	retried := r.prompt("HANG twice").says("Working").cancel()
	retried.ends(projection.Canceled, "Working")
	testbed.Check(t, r.user.Retry(t.Context(), "s", client.Retry{}))
	testbed.Eventually(t, func() bool {
		return retried.node().Attempt == 2 && retried.node().Status == projection.Running && retried.reply() == "Working"
	}, "the retry")
	equal(t, "the times that the model sees a retried prompt", strings.Count(lastRequest(mock).Body, "HANG twice"), 1)
	mock.Release()
	retried.ends(projection.Completed, "Working and done.")

	plums.edit("cherries").ends(projection.Completed, "You said: cherries")
	expectContext(t, mock, "apples", "pears", "!plums")

	testbed.Output(t, r.env, "", "fork", "s", "fork")
	r.in("fork").prompt("lemons").ends(projection.Completed, "You said: lemons")
	expectContext(t, mock, "apples", "cherries")
	equal(t, "images that a fork's model got", lastRequest(mock).Images, 1)
	replica.Stop()
	replica = start(env)
	r.prompt("figs").ends(projection.Completed, "You said: figs")
	expectContext(t, mock, "cherries", "!lemons")

	replica.Stop()
	start(append(mock.Env(t), claudeModel)) // on another machine, which lacks Claude Code's files
	expectSpend(t, r.prompt("dates").ends(projection.Completed, "You said: dates"), 1)
	expectContext(t, mock, "apples", "figs", "!plums")
}

func TestClaudeCodesTranscript(t *testing.T) {
	mock := mockmodel.Start(t)
	env, r := append(mock.Env(t), claudeModel), newRig(t)
	home := t.TempDir()
	replica := r.run(append(env, "HOME="+home), "s", "--format", "claude", "--", "claude")
	r.prompt("hello").ends(projection.Completed, "*")
	r.prompt(touch("allowed")).answer(client.Allow, "").ends(projection.Completed, "*")
	r.prompt(touch("denied")).answer(client.Deny, "").ends(projection.Completed, "*")
	r.prompt("HANG").says("Working").cancel().ends(projection.Canceled, "*")
	r.prompt("again").ends(projection.Completed, "*")
	replica.Stop()

	files, _ := filepath.Glob(filepath.Join(home, ".claude", "projects", "*", "*.jsonl"))
	if len(files) != 1 {
		t.Fatalf("the transcripts are %q", files)
	}
	testbed.Output(t, r.env, "", "publish", "--format", "claude", "copy", files[0])
	testbed.Check(t, r.user.Await(t.Context(), "copy"))
	outline := func(state projection.State) (lines string) {
		for _, node := range state.Graph {
			if node.NodeType == projection.NodeTurn && node.Status == projection.Completed {
				lines += fmt.Sprintln(node.Status, node.Usage)
			} else if node.NodeType == projection.NodeTurn {
				lines += fmt.Sprintln(node.Status)
			}
		}
		for _, part := range state.Messages {
			if part.Type == projection.PartText {
				lines += fmt.Sprintln(part.Role, part.Text)
			}
		}
		for _, tool := range state.Tools {
			lines += fmt.Sprintln(tool.Name, tool.Status, string(tool.Input), string(tool.Output))
		}
		return lines
	}
	equal(t, "the transcript's session", outline(r.in("copy").state()), outline(r.state()))
}

// pipe is "inbox | claude | publish".
type pipe struct{ inbox, agent, publish *testbed.Process }

func (r *rig) startPipe(agentEnv []string, agent string, publishFlags ...string) pipe {
	fromInbox, toAgent, err := os.Pipe()
	testbed.Check(r.t, err)
	fromAgent, toPublish, err := os.Pipe()
	testbed.Check(r.t, err)
	inbox := testbed.Command(r.t, r.env, "inbox", "--format", "claude", r.session)
	publish := testbed.Command(r.t, r.env, append([]string{"publish", "--format", "claude", r.session}, publishFlags...)...)
	shell := exec.Command("sh", "-c", agent)
	shell.Dir, shell.Env = r.dir, agentEnv
	inbox.Stdout, shell.Stdin, shell.Stdout, publish.Stdin = toAgent, fromInbox, toPublish, fromAgent
	p := pipe{testbed.StartCmd(r.t, inbox), testbed.StartCmd(r.t, shell), testbed.StartCmd(r.t, publish)}
	for _, end := range []*os.File{fromInbox, toAgent, fromAgent, toPublish} {
		end.Close()
	}
	return p
}

func (p pipe) expectReplaced(t *testing.T) {
	t.Helper()
	p.agent.Wait()
	for _, end := range []*testbed.Process{p.inbox, p.publish} {
		if end.Wait() != 1 || !strings.Contains(end.Stderr(), "fenced") {
			t.Errorf("%s ended with %d: %s", end.Cmd.Args[1], end.Wait(), end.Stderr())
		}
	}
}

const claudeInPipe = "exec claude -p --input-format stream-json --output-format stream-json --verbose --include-partial-messages --permission-prompt-tool stdio"

func TestClaudeCodeInAPipe(t *testing.T) {
	mockmodel.Agents(t)
	onBothWays(t, "publish", func(t *testing.T, r *rig) {
		mock := mockmodel.Start(t)
		env := append(mock.Env(t), claudeModel)
		start := func() pipe {
			before := r.state().Runtime.Epoch
			p := r.startPipe(env, claudeInPipe, "--new-epoch")
			testbed.Eventually(t, func() bool { return r.state().Runtime.Epoch > before }, "the pipe's epoch, before any output")
			return p
		}
		unused := start()
		first := start()
		unused.expectReplaced(t)
		driveClaude(t, r, mock)

		cut := r.prompt("HANG").says("Working")
		second := start()
		first.expectReplaced(t)
		cut.ends(projection.Interrupted, "Working")
		once := r.prompt(touch("once")).answer(client.Allow, "")
		once.ends(projection.Completed, "*")
		equal(t, "the runs of a tool", r.file("once"), "x\n")

		edited := once.edit("after a rewind")
		if second.inbox.Wait() != 1 || !strings.Contains(second.inbox.Stderr(), "rewound") || edited.node().Status != projection.Queued {
			t.Errorf("after a rewind the turn is %s, and inbox says: %s", edited.node().Status, second.inbox.Stderr())
		}
		second.publish.Wait()
	})
}

// A resumed Claude Code first tells its model of the background task that ended with the last process.
func TestANotificationTurnTakesNoPrompt(t *testing.T) {
	mock := mockmodel.Start(t)
	env, r := append(mock.Env(t), claudeModel), newRig(t)
	r.run(env, "s", "--format", "claude", "--", "claude")
	r.prompt(`CALL Bash {"command":"echo $$ > task; sleep 600","run_in_background":true}`).answer(client.Allow, "").ends(projection.Completed, "*")
	r.pid("task")
	testbed.Check(t, r.user.Cancel(t.Context(), "s", client.Cancel{}))
	r.awaitGone("task")
	if reply := testbed.Output(t, r.env, "", "answer", "s", "--prompt", "back", "--wait"); !strings.Contains(reply, "You said: back") {
		t.Errorf("the reply is %q", reply)
	}
}
