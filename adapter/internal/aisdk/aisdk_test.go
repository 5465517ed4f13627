package aisdk_test

import (
	_ "embed"
	"testing"

	"github.com/agentfold/agentfold/internal/testkit/ingesttest"
)

//go:embed testdata/read.txt
var readScenarios string

func TestRead(t *testing.T) { ingesttest.Scenarios(t, "aisdk", readScenarios) }
