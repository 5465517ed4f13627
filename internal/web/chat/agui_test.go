package chat

import (
	"strings"
	"testing"

	"github.com/agentfold/agentfold/internal/testkit/ingesttest"
)

func TestARunsInputIncludesCachedTokens(t *testing.T) {
	state := ingesttest.Fold(t, "claude",
		`{"type":"result","subtype":"success","usage":{"input_tokens":3,"output_tokens":5,"cache_read_input_tokens":70,"cache_creation_input_tokens":20}}`)
	var last string
	out := &Output{Send: func(frame []byte) error { last = string(frame); return nil }}
	done, err := NewAGUIWriter(New(&state), new(Plan), out).Write()
	const want = `"usage":[{"inputTokens":93,"outputTokens":5,"cachedInputTokens":70,"cacheWriteInputTokens":20}]`
	if !done || err != nil || !strings.Contains(last, want) {
		t.Errorf("done: %t, %v; the last frame is %s", done, err, last)
	}
}
