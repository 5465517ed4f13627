package claude_test

import (
	_ "embed"
	"testing"

	"github.com/agentfold/agentfold/internal/testkit/ingesttest"
)

var (
	//go:embed testdata/stream.txt
	streamScenarios string
	//go:embed testdata/transcript.txt
	transcriptScenarios string
)

func TestStream(t *testing.T)     { ingesttest.Scenarios(t, "claude", streamScenarios) }
func TestTranscript(t *testing.T) { ingesttest.Scenarios(t, "claude", transcriptScenarios) }
