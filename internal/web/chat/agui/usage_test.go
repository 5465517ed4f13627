package agui_test

import (
	"strings"
	"testing"

	"github.com/agentfold/agentfold/internal/testkit/ingesttest"
	"github.com/agentfold/agentfold/internal/web/chat/agui"
	"github.com/agentfold/agentfold/internal/web/chat/conversation"
)

func TestARunsInputIncludesCachedTokens(t *testing.T) {
	state := ingesttest.Fold(t, "claude",
		`{"type":"result","subtype":"success","usage":{"input_tokens":3,"output_tokens":5,"cache_read_input_tokens":70,"cache_creation_input_tokens":20}}`)
	var last string
	out := &conversation.Output{Send: func(frame []byte) error { last = string(frame); return nil }}
	done, err := agui.NewWriter(conversation.New(&state), conversation.Goal{}, agui.Run{}, out).Write()
	const want = `"usage":[{"inputTokens":93,"outputTokens":5,"cachedInputTokens":70,"cacheWriteInputTokens":20}]`
	if !done || err != nil || !strings.Contains(last, want) {
		t.Errorf("done: %t, %v; the last frame is %s", done, err, last)
	}
}
