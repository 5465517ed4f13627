package chat

import (
	"bytes"
	"encoding/json"

	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// stepStarts returns the indexes of the items of a reply that begin another model call, which convertToModelMessages
// needs to put results between calls and the text that follows them. A step begins only once all earlier calls have ended:
// a client looks for what it has to answer in the last step alone.
func stepStarts(reply *chatMessage) (starts []int) {
	called := false
	for i, item := range reply.Items {
		switch {
		case !hasPart(item):
		case isToolPart(item):
			if state, _ := callState(item); !isOutputState(state) {
				return starts
			}
			called = called || item.Subagent == nil
		case called && item.Subagent == nil && (item.Kind == kindText || item.Kind == kindReasoning):
			starts, called = append(starts, i), false
		}
	}
	return starts
}

func isOutputState(state string) bool {
	return state == outputAvailable || state == outputError || state == outputDenied
}

func countSteps(parts jsonx.Value) (steps int) {
	for _, part := range parts.Items() {
		if part.Object().Text("type") == "step-start" {
			steps++
		}
	}
	return steps
}

// parseable returns a value as a string of JSON if the SDK's parser would reject it, and with it the whole stream, for a
// member "__proto__" or "constructor.prototype".
func parseable(value json.RawMessage) json.RawMessage {
	var decoded any
	if (bytes.Contains(value, []byte("proto")) || bytes.Contains(value, []byte(`\u00`))) && jsonx.Unmarshal(value, &decoded) == nil && hasPrototype(decoded) {
		return json.RawMessage(jsonx.String(string(value)))
	}
	return value
}

func hasPrototype(value any) bool {
	switch value := value.(type) {
	case []any:
		for _, element := range value {
			if hasPrototype(element) {
				return true
			}
		}
	case map[string]any:
		for name, member := range value {
			object, _ := member.(map[string]any)
			if _, has := object["prototype"]; has && name == "constructor" || name == "__proto__" || hasPrototype(member) {
				return true
			}
		}
	}
	return false
}
