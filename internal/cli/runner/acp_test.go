package runner

import (
	"testing"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

func TestAnACPOptionGrantsNoMoreThanItsAnswer(t *testing.T) {
	options := jsonx.Value(`[{"optionId":"always","kind":"allow_always"},{"optionId":"once","kind":"allow_once"},
		{"optionId":"never","kind":"reject_always"},{"optionId":"no","kind":"reject_once"}]`).Items()
	for answer, want := range map[string]string{
		`{"decision":"allow"}`:                                             "once",
		`{"decision":"allow","value":{"always":true}}`:                     "always",
		`{"decision":"answer","value":{"optionId":"always"}}`:              "always",
		`{"decision":"allow","value":{"editedArgs":{"path":"a"}}}`:         "no",
		`{"decision":"allow","value":{"optionId":"once","editedArgs":{}}}`: "no",
		`{"decision":"answer","value":"perhaps"}`:                          "no",
		`{"decision":"deny"}`:                                              "no",
		`{"decision":"deny","value":{"always":true}}`:                      "never",
		`{"decision":"deny","value":{"optionId":"once"}}`:                  "no",
	} {
		var item envelope.InboxItem
		testbed.Check(t, jsonx.Unmarshal([]byte(answer), &item))
		if got := acpOption(options, &item); got != want {
			t.Errorf("%s chooses %q, want %q", answer, got, want)
		}
	}
}
