package acp_test

import (
	_ "embed"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/internal/testkit/ingesttest"
)

//go:embed testdata/read.txt
var scenarios string

// In the scenarios, a line "> UPDATE" stands for a session/update, and every other message lacks its "jsonrpc".
func TestScenarios(t *testing.T) {
	var text strings.Builder
	for line := range strings.Lines(scenarios) {
		if update, ok := strings.CutPrefix(line, "> "); ok {
			line = `{"method":"session/update","params":{"sessionId":"s","update":` + strings.TrimSpace(update) + "}}\n"
		}
		if rest, ok := strings.CutPrefix(line, "{"); ok {
			line = `{"jsonrpc":"2.0",` + rest
		}
		text.WriteString(line)
	}
	ingesttest.Scenarios(t, "acp", text.String())
}
