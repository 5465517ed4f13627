package runner

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/adapter"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/testkit/ingesttest"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
)

const (
	bash      = `{"subtype":"can_use_tool","tool_name":"Bash","tool_use_id":"t","input":{"command":"ls"},"permission_suggestions":[` + rule + `,` + mode + `]}`
	rule      = `{"type":"addRules","rules":[{"toolName":"Bash"}],"behavior":"allow","destination":"session"}`
	mode      = `{"type":"setMode","mode":"acceptEdits","destination":"session"}`
	options   = `"options":[{"label":"A","description":""},{"label":"B","description":""}],"multiSelect":true`
	first     = `{"question":"Which?","header":"One",` + options + `}`
	second    = `{"question":"Why?","header":"Two",` + options + `}`
	question  = `{"subtype":"can_use_tool","tool_name":"AskUserQuestion","tool_use_id":"t","input":{"questions":[` + first + `]}}`
	questions = `{"subtype":"can_use_tool","tool_name":"AskUserQuestion","tool_use_id":"t","input":{"questions":[` + first + `,` + second + `]}}`
	form      = `{"subtype":"elicitation","mcp_server_name":"db","message":"Name?"}`
)

func answered(asked, answers string) string {
	return `{"behavior":"allow","updatedInput":{"questions":[` + asked + `],"answers":` + answers + `},"toolUseID":"t"}`
}

var verdicts = []struct{ request, answer, want string }{
	{bash, `{"decision":"allow"}`, `{"behavior":"allow","updatedInput":{"command":"ls"},"toolUseID":"t"}`},
	{bash, `{"decision":"allow","value":{"updatedInput":{"command":"pwd"}}}`, `{"behavior":"allow","updatedInput":{"command":"pwd"},"toolUseID":"t"}`},
	{bash, `{"decision":"deny","text":"Use \"rg\"\ninstead"}`, `{"behavior":"deny","message":"Use \"rg\"\ninstead","toolUseID":"t"}`},
	{bash, `{"decision":"allow","value":{"always":true}}`, `{"behavior":"allow","updatedInput":{"command":"ls"},"updatedPermissions":[` + rule + `],"toolUseID":"t"}`},
	{bash, `{"decision":"allow","value":{"updatedPermissions":[` + mode + `]}}`, `{"behavior":"allow","updatedInput":{"command":"ls"},"updatedPermissions":[` + mode + `],"toolUseID":"t"}`},
	{bash, `{"decision":"deny"}`, `{"behavior":"deny","message":"The user denied this request.","toolUseID":"t"}`},
	{bash, `{"decision":"answer","value":"perhaps"}`, `{"behavior":"deny","message":"perhaps","toolUseID":"t"}`},
	{question, `{"decision":"answer","value":"A"}`, answered(first, `{"Which?":"A"}`)},
	{question, `{"value":["A","B"]}`, answered(first, `{"Which?":"A, B"}`)},
	{question, `{"decision":"answer","text":"Neither"}`, answered(first, `{"Which?":"Neither"}`)},
	{question, `{"decision":"answer","value":{"answer":"A"}}`, answered(first, `{"Which?":"{\"answer\":\"A\"}"}`)},
	{question, `{"decision":"deny"}`, `{"behavior":"deny","message":"The user denied this request.","toolUseID":"t"}`},
	{questions, `{"decision":"answer","value":["A",["A","B"]]}`, answered(first+","+second, `{"Which?":"A","Why?":"A, B"}`)},
	{questions, `{"decision":"answer","value":{"answers":{"Two":"B","Which?":"A"}}}`, answered(first+","+second, `{"Which?":"A","Why?":"B"}`)},
	{form, `{"decision":"answer","value":{"name":"x"}}`, `{"action":"accept","content":{"name":"x"}}`},
	{form, `{"decision":"deny"}`, `{"action":"decline"}`},
}

// claudeSession folds Claude Code's output and people's input, and keeps the frames of what reaches the inbox.
type claudeSession struct {
	*projection.Projector
	frames []string
	lines  func(*envelope.InboxItem) []byte
	inputs int
}

func newClaudeSession() *claudeSession {
	s := &claudeSession{lines: ClaudeLines()}
	s.Projector = projection.New(projection.Options{SessionID: "s", Observe: func(o *projection.Outcome) {
		if o.Inbox != nil {
			s.frames = append(s.frames, string(s.lines(o.Inbox)))
		}
	}})
	return s
}

func (s *claudeSession) output(t *testing.T, lines ...string) {
	_, err := adapter.Convert(t.Context(), strings.NewReader(strings.Join(lines, "\n")), adapter.SinkFunc(s.Apply), adapter.Options{Format: "claude"})
	testbed.Check(t, err)
}

func (s *claudeSession) input(t *testing.T, eventType, payload string) (frame string) {
	s.inputs++
	testbed.Check(t, s.Apply(&envelope.Event{EventID: fmt.Sprint("in", s.inputs), Type: eventType, ActionID: "r", Payload: json.RawMessage(payload)}))
	if len(s.frames) != s.inputs {
		t.Fatalf("%s %s reached no inbox", eventType, payload)
	}
	return s.frames[s.inputs-1]
}

func answerFrame(t *testing.T, request, answer string) string {
	s := newClaudeSession()
	s.output(t, `{"type":"control_request","request_id":"r","request":`+request+`}`)
	return s.input(t, envelope.ActionAnswered, answer)
}

func TestAnswers(t *testing.T) {
	for _, v := range verdicts {
		want := `{"type":"control_response","response":{"subtype":"success","request_id":"r","response":` + v.want + `}}`
		if got := answerFrame(t, v.request, v.answer); got != want {
			t.Errorf("%s:\n got %s\nwant %s", v.answer, got, want)
		}
	}
}

func TestEachPromptIsRecordedOnce(t *testing.T) {
	s := newClaudeSession()
	var echoes, uuids []string
	for _, text := range []string{"One", "Two"} {
		frame := s.input(t, envelope.PromptSent, `{"text":"`+text+`"}`)
		uuid := regexp.MustCompile(`"[0-9a-f]{8}-[0-9a-f]{4}-8[0-9a-f]{3}-8[0-9a-f]{3}-[0-9a-f]{12}"`).FindString(frame)
		echoes, uuids = append(echoes, `{"isReplay":true,`+frame[1:]), append(uuids, uuid)
	}
	s.output(t, `{"type":"system","subtype":"init"}`, echoes[0], echoes[1],
		`{"type":"result","subtype":"success","result":"Both","user_message_uuids":[`+strings.Join(uuids, ",")+`]}`)
	ingesttest.Expect(t, s.State(), `
		turn completed
		user final "One"
		turn completed
		user final "Two"
		assistant final "Both"
		status completed`)
}

func TestFramesFitTheSDKsTypes(t *testing.T) {
	modules := testbed.NodeModules(t, "@anthropic-ai/claude-agent-sdk")
	s := newClaudeSession()
	source := `import type { ElicitationResult, PermissionResult, SDKControlRequest, SDKControlResponse, SDKUserMessage } from "@anthropic-ai/claude-agent-sdk";
import type { AskUserQuestionInput } from "@anthropic-ai/claude-agent-sdk/sdk-tools";
(` + s.input(t, envelope.PromptSent, `{"text":"Hi"}`) + `) satisfies SDKUserMessage;
(` + s.input(t, envelope.CancelRequested, `{}`) + `) satisfies SDKControlRequest;
// @ts-expect-error Proves that the types were found: a denial needs a message.
({"behavior":"deny"}) satisfies PermissionResult;
// @ts-expect-error And those of the Messages API.
({"type":"user","message":{"role":"user","content":1},"parent_tool_use_id":null}) satisfies SDKUserMessage;
`
	for _, v := range verdicts {
		frame := answerFrame(t, v.request, v.answer)
		var sent struct {
			Response struct{ Response json.RawMessage }
		}
		var verdict struct{ UpdatedInput json.RawMessage }
		testbed.Check(t, json.Unmarshal([]byte(frame), &sent))
		testbed.Check(t, json.Unmarshal(sent.Response.Response, &verdict))
		source += fmt.Sprintf("(%s) satisfies SDKControlResponse;\n(%s) satisfies %s;\n", frame, sent.Response.Response,
			map[bool]string{true: "ElicitationResult", false: "PermissionResult"}[v.request == form])
		if v.request != bash && verdict.UpdatedInput != nil {
			source += fmt.Sprintf("(%s) satisfies AskUserQuestionInput;\n", verdict.UpdatedInput)
		}
	}
	dir := t.TempDir()
	testbed.Check(t, os.Symlink(modules, filepath.Join(dir, "node_modules")))
	testbed.Check(t, os.WriteFile(filepath.Join(dir, "frames.mts"), []byte(source), 0o600))
	tsc := exec.CommandContext(t.Context(), testbed.Need(t, "node"), filepath.Join(modules, "typescript", "bin", "tsc"),
		"--noEmit", "--strict", "--skipLibCheck", "--module", "nodenext", "--target", "es2022", "--types", "node", "frames.mts")
	tsc.Dir = dir
	if out, err := tsc.CombinedOutput(); err != nil {
		t.Errorf("%v:\n%s", err, out)
	}
}
