package agui_test

import (
	"testing"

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
