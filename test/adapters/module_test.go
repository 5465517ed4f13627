package adapters_test

import (
	"errors"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/testkit/ingesttest"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

func TestAnotherModuleUsesTheBuiltInAdaptersAndItsOwn(t *testing.T) {
	t.Parallel()
	program, s := filepath.Join(testbed.BuildModule(t, "testdata/module"), "convert"), serve(t)
	convert := func(input string, args ...string) []byte {
		t.Helper()
		var stderr strings.Builder
		cmd := exec.Command(program, args...)
		cmd.Env, cmd.Stdin, cmd.Stderr = testbed.Environ(t, s.Env()...), strings.NewReader(input), &stderr
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("%v: %v\n%s", args, err, &stderr)
		}
		return out
	}

	for range 2 {
		convert(`{"note":"Hello"}`, "--format", "notes", "notes")
	}
	ingesttest.Expect(t, s.state(t, "notes"), "turn completed\nassistant final \"Hello\"\nstatus completed")

	for format, input := range map[string]string{
		"claude": `{"type":"system","subtype":"init"}
{"type":"result","subtype":"success","result":"Hello"}`,
		"agui": `{"type":"RUN_STARTED","runId":"r"}
{"type":"TEXT_MESSAGE_CHUNK","messageId":"m","delta":"Hello"}
{"type":"RUN_FINISHED"}`,
		"pi": `{"type":"agent_start"}
{"type":"message_end","message":{"role":"assistant","content":[{"type":"text","text":"Hello"}],"timestamp":1}}
{"type":"agent_end"}`,
	} {
		flags := []string{"--format", format, "--prompt", "Hi"}
		projected := s.run(t, input, append([]string{"project"}, flags...)...)
		if got := convert(input, flags...); !slices.Equal(timeless(t, got), timeless(t, []byte(projected))) {
			t.Errorf("%s: the program folds to\n%s\nand the command to\n%s", format, got, projected)
		}

		// The ids are the same if each event that the command then publishes is a duplicate.
		convert(input, append(flags, format)...)
		s.run(t, input, append([]string{"publish", format, "--lease", "0"}, flags...)...)
		state := s.state(t, format)
		ingesttest.Expect(t, state, "turn completed\nuser final \"Hi\"\nassistant final \"Hello\"\nstatus completed")
		if state.Hydration.Duplicates == 0 {
			t.Errorf("%s: no event was published twice", format)
		}
	}
}

// Convert makes a bad line of an event that its sink refuses, and knows the refusal by this error.
func TestAPublishersRefusalIsOneThatConvertKnows(t *testing.T) {
	if !errors.Is(client.ErrInvalidEvent, envelope.ErrInvalidEvent) {
		t.Error("client.ErrInvalidEvent is not envelope.ErrInvalidEvent")
	}
}
