package clients

import (
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/testkit/mockmodel"
	"github.com/agentfold/agentfold/internal/testkit/packages"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
)

func withAISDK(t *testing.T, script string) packages.Program {
	modules := filepath.Join(mockmodel.Agents(t), "node_modules")
	program := packages.Node(t, script)
	program.Interpreter = filepath.Join(modules, ".bin", "node")
	for _, name := range []string{"ai", "@ai-sdk", "zod"} {
		testbed.Check(t, os.Symlink(filepath.Join(modules, name), filepath.Join(program.Dir, "node_modules", name)))
	}
	return program
}

func TestAISDK(t *testing.T) { converse(t, withAISDK(t, "examples/ai-sdk/runtime.js")) }

func TestAStreamTextResultGoesStraightToTheTurn(t *testing.T) {
	t.Parallel()
	program := withAISDK(t, "test/clients/testdata/pipe.ts")
	modules := testbed.NodeModules(t, "typescript")
	compile := exec.Command(filepath.Join(modules, ".bin", "tsc"), "--strict", "--skipLibCheck", "--target", "es2022", "--module", "nodenext", program.Script)
	compile.Dir, program.Script = program.Dir, "pipe.js"
	if out, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	mock, served := mockmodel.Start(t), testbed.Serve(t, nil)
	testbed.StartCmd(t, program.Command(append(mock.Env(t), "AGENTFOLD_GATEWAY_URL="+served.HTTP)))
	c := chat{t, connect(t, served), "s"}
	c.prompt("Hello")
	c.shows("> Hello|You said: Hello|turn completed")
	c.prompt("reset")
	c.shows("> Hello|You said: Hello|> reset|kept|second try|turn completed|turn completed")
}

func TestOpenAIAgentsSDK(t *testing.T) {
	mockmodel.Agents(t)
	converse(t, packages.Python(t, "examples/python/openai_agent.py"))
}

// converse holds one conversation with an example, and compares the session with what the mock model served.
func converse(t *testing.T, program packages.Program) {
	t.Parallel()
	mock, served := mockmodel.Start(t), testbed.Serve(t, nil)
	testbed.StartCmd(t, program.Command(append(mock.Env(t), "AGENTFOLD_GATEWAY_URL="+served.HTTP)))
	c := chat{t, connect(t, served), "trip"}
	var prompts, parts, turns []string
	var state *projection.State
	say := func(prompt string, attachments ...envelope.Attachment) {
		c.prompt(prompt, attachments...)
		prompts, parts = append(prompts, prompt), append(parts, "> "+prompt)
	}
	expect := func(status string, reply ...string) {
		t.Helper()
		parts, turns = append(parts, reply...), append(turns, "turn "+status)
		state = c.shows(strings.Join(slices.Concat(parts, turns), "|"))
	}

	say("Hello")
	expect("completed", "You said: Hello")
	say(`CALL weather {"city":"Oslo"}`)
	expect("completed", `weather{"city":"Oslo"} completed "Sunny in Oslo"`, "The tool said: Sunny in Oslo")
	say(`CALL book {"city":"Rome"}`)
	c.answer(allow)
	expect("completed", `book{"city":"Rome"} completed "Booked Rome"`, "The tool said: Booked Rome")
	say(`CALL book {"city":"Lima"}`)
	c.answer(deny)
	testbed.Eventually(t, func() bool { return len(mock.Requests()) == 7 }, "the model is told of the denial")
	denial := mock.Requests()[6].Reply
	if strings.Contains(denial, "Booked") {
		t.Errorf("the denied tool ran: %s", denial)
	}
	expect("completed", `book{"city":"Lima"} failed "The call was denied."`, denial)
	say("HANG")
	c.shows(strings.Join(slices.Concat(parts, []string{"Working"}, turns, []string{"turn running"}), "|"))
	c.cancel()
	expect("canceled", "Working")
	say("FAIL")
	expect("failed")
	say("Thanks", envelope.Attachment{URL: "data:image/png;base64,iVBORw0KGgo="})
	expect("completed", "You said: Thanks")

	requests := mock.Requests()
	if last := requests[len(requests)-1]; !slices.Equal(last.Prompts, prompts) || last.Images != 1 {
		t.Errorf("the model was last given %q and %d images", last.Prompts, last.Images)
	}
	replies := int64(len(requests) - 2) // the mock reports no usage for HANG and FAIL
	want := projection.Usage{InputTokens: replies * mockmodel.InputTokens, CacheReadTokens: replies * mockmodel.CacheReadTokens, OutputTokens: replies * mockmodel.OutputTokens}
	cost := (float64(want.InputTokens)*2 + float64(want.CacheReadTokens)*0.5 + float64(want.OutputTokens)*8) / 1e6
	for _, node := range state.Graph {
		cost -= node.CostUSD
	}
	if got := state.Session.Usage(); got != want || math.Abs(cost) > 1e-9 || replies != 8 {
		t.Errorf("after %d replies the usage is %+v and not %+v, and the cost is off by %g", replies, got, want, cost)
	}
}
