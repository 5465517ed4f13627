package adapter_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/adapter"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/testkit/ingesttest"
)

const botRun = `{"op":"begin"}
{"op":"say","text":"Hello"}
{"op":"end"}
`

func TestACustomAdaptersGrownInputAddsOnlyWhatIsNew(t *testing.T) {
	var once, grown ingesttest.Log
	once.Add(t, adapter.Options{Format: "bot", Adapter: new(bot)}, botRun+botRun)
	all := lines(botRun + botRun)
	for n := range len(all) + 1 {
		result := grown.Add(t, adapter.Options{Format: "bot", Adapter: new(bot), Growing: true}, strings.Join(all[:n], ""))
		same(t, "held", result.Held == 1, n%3 == 1)
		same(t, "in mid-turn", result.MidTurn, n%3 == 2)
	}
	sameState(t, "publishing it as it grows", grown.State(), once.State())
}

func TestACustomAdaptersErrorIsABadLine(t *testing.T) {
	var log ingesttest.Log
	result := log.Add(t, adapter.Options{Format: "bot", Adapter: new(bot)}, botRun+`{"op":1}`+"\nnoise\n")
	same(t, "result", result, adapter.Result{Events: 3, BadLines: 2})
	ingesttest.Expect(t, log.State(), "turn completed\nassistant final \"Hello\"\ndiagnostic invalid_event\ndiagnostic invalid_event\nstatus completed")
}

// constant returns the same slice for every record and for the end.
type constant []envelope.Event

func (c constant) Opening(adapter.Record) bool                        { return false }
func (c constant) Translate(adapter.Record) ([]envelope.Event, error) { return c, nil }
func (c constant) End(string) []envelope.Event                        { return c }

func TestEveryEventOfACustomAdapterGetsItsOwnID(t *testing.T) {
	var log ingesttest.Log
	log.Add(t, adapter.Options{Format: "c", Adapter: constant{{Type: envelope.RuntimeNotice}, {Type: envelope.RuntimeNotice}}}, "{}\n{}\n")
	same(t, "events", len(log.Events), 6)
	same(t, "duplicates", log.State().Hydration.Duplicates, 0)
}

func TestACustomAdaptersInvalidEventsAreReported(t *testing.T) {
	var log ingesttest.Log
	options := adapter.Options{Format: "c", Adapter: constant{{Type: envelope.RuntimeNotice, Payload: json.RawMessage("{")}}}
	result, err := adapter.Convert(t.Context(), strings.NewReader("{}"), log.Sink(), options)
	if result != (adapter.Result{BadLines: 1}) || err == nil || !strings.Contains(err.Error(), "not valid JSON") {
		t.Errorf("%+v, %v", result, err)
	}
}

func TestACustomAdapterNeedsANameOfItsOwn(t *testing.T) {
	for _, name := range []string{"", "claude"} {
		if err := (adapter.Options{Format: name, Adapter: new(bot)}).Check(); err == nil {
			t.Errorf("the name %q was accepted", name)
		}
	}
}
