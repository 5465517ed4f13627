package main

import (
	"strings"
	"testing"

	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

func TestAWrongCommandLineExitsWithTwoBeforeItConnects(t *testing.T) {
	t.Parallel()
	for command, says := range map[string]string{
		"replay s --raw --limit 3":       "[limit raw]",
		"replay s --limit 2001":          "from 1 to 2000",
		"inbox s --json --format claude": "[format json]",
		"answer s --text hello":          "--text is only a reason",
		"delete":                         "accepts 1 arg",
	} {
		r := testbed.Run(t, nil, "", strings.Fields(command)...)
		if r.Code != 2 || !strings.Contains(r.Stderr, says) || !strings.Contains(r.Stderr, "Usage:") {
			t.Errorf("%s: %+v", command, r)
		}
	}
}
