package agui_test

import (
	"strings"
	"testing"

	"github.com/agentfold/agentfold/adapter/agui"
	"github.com/agentfold/agentfold/adapter/conversation"
	"github.com/agentfold/agentfold/internal/testkit/ingesttest"
	"github.com/agentfold/agentfold/projection"
)

func TestCachedTokensAreReadOnce(t *testing.T) {
	for entries, want := range map[string]projection.Usage{
		`{"inputTokens":100,"cachedInputTokens":70},{"inputTokens":30,"cacheWriteInputTokens":20}`: {InputTokens: 40, CacheReadTokens: 70, CacheWriteTokens: 20},
		// This server counts them apart, against the protocol.
		`{"inputTokens":3,"cachedInputTokens":70}`: {InputTokens: 3, CacheReadTokens: 70},
	} {
		state := ingesttest.Fold(t, "agui", `{"type":"RUN_FINISHED","usage":[`+entries+`]}`)
		if got := state.Session.Usage(); got != want {
			t.Errorf("%s gives %+v, want %+v", entries, got, want)
		}
	}
}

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
