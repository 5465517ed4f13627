package chat

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/projection"
)

// answered returns a finished turn whose one call was decided so.
func answered(decision string) *Conversation {
	var events []envelope.Event
	for i, members := range []string{
		`"type":"turn.submitted","payload":{"text":"Hi"}`,
		`"type":"turn.started"`,
		`"type":"model.completed","payload":{"text":"Removing.","continues":true}`,
		`"type":"tool.started","toolCallId":"c","payload":{"name":"rm","input":{}}`,
		`"type":"action.required","actionId":"p","toolCallId":"c","payload":{"actionType":"tool_confirmation"}`,
		`"type":"action.resolved","actionId":"p","payload":{"decision":"` + decision + `"}`,
		`"type":"tool.result","toolCallId":"c","payload":{"output":"ok"}`,
		`"type":"model.completed","payload":{"text":"Done."}`,
		`"type":"turn.completed"`,
	} {
		events = append(events, *new(envelope.Decoder).Decode(fmt.Appendf(nil, `{"eventId":"%d","turnId":"t",%s}`, i, members)))
	}
	state := projection.Project(events, projection.Options{})
	return New(&state)
}

func TestVersionSixGetsOnlyItsOwnChunks(t *testing.T) {
	const done = " text-start Done. text-end finish"
	for _, c := range []struct{ name, decision, held, want string }{
		{"resume, allowed", "allow", "", "start text-start Removing. text-end tool-input-available tool-output-available" + done},
		{"resume, denied", "deny", "", "start text-start Removing. text-end tool-input-available tool-approval-request tool-output-denied" + done},
		{"answer, allowed", "allow", "Removing.", "start tool-input-available tool-output-available" + done},
		{"answer, denied", "deny", "Removing.", "start tool-input-available tool-output-denied" + done},
		{"the text has grown", "allow", "Remov", "start text-start ing. text-end tool-input-available tool-output-available" + done},
		{"the text was replaced", "allow", "Keeping.", "start error"},
	} {
		t.Run(c.name, func(t *testing.T) {
			chat := answered(c.decision)
			var in Request
			if c.held != "" {
				var err error
				body := fmt.Appendf(nil, `{"id":"s","messages":[{"id":%q,"role":"assistant","parts":[{"type":"text","text":%q}]}]}`, chat.messages()[1].ID, c.held)
				if _, in, err = ParseAISDK(body); err != nil {
					t.Fatal(err)
				}
			}
			var got []string
			in.V6 = true
			plan, err := chat.Plan(in)
			if err != nil {
				t.Fatal(err)
			}
			w := NewAISDKWriter(chat, plan, c.held == "", &Output{Send: func(frame []byte) error {
				var chunk struct{ Type, Delta string }
				switch err := json.Unmarshal(frame, &chunk); {
				case err != nil: // [DONE]
				case chunk.Delta != "":
					got = append(got, chunk.Delta)
				default:
					got = append(got, chunk.Type)
				}
				return nil
			}})
			if over, err := w.Write(); !over || err != nil || strings.Join(got, " ") != c.want {
				t.Errorf("over: %t, %v\n got %s\nwant %s", over, err, strings.Join(got, " "), c.want)
			}
		})
	}
}
