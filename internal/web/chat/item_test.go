package chat

import (
	"testing"

	"github.com/agentfold/agentfold/projection"
)

func TestAnActionWithNoTypeIsAQuestionIfItAsksForAValue(t *testing.T) {
	for request, approval := range map[string]bool{
		``:                                       true,
		`{"prompt":"Go on?"}`:                    true,
		`{"options":{"force":true}}`:             true,
		`{"options":["red","blue"]}`:             false,
		`{"responseSchema":{"type":"string"}}`:   false,
		`{"requested_schema":{"type":"object"}}`: false,
		`{"questions":[{"question":"Why?"}]}`:    false,
		`{"input":{"questions":[{}]}}`:           false,
	} {
		item := chatItem{Action: &projection.Action{Request: []byte(request)}}
		if item.isApproval() != approval {
			t.Errorf("%s: an approval is %t, want %t", request, !approval, approval)
		}
		if item.Action.ActionType = "tool_confirmation"; !item.isApproval() {
			t.Errorf("%s: a tool_confirmation is no approval", request)
		}
	}
}
