package adapter_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"strings"

	"github.com/agentfold/agentfold/adapter"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/projection"
)

func ExampleConvert() {
	input := strings.NewReader(`{"type":"assistant","message":{"id":"m1","content":[{"type":"text","text":"4"}]}}
{"type":"result","subtype":"success"}`)

	var events []envelope.Event
	keep := adapter.SinkFunc(func(e *envelope.Event) error {
		events = append(events, e.Clone())
		return nil
	})
	if _, err := adapter.Convert(context.Background(), input, keep, adapter.Options{Format: "claude", Prompt: "2 + 2?"}); err != nil {
		log.Fatal(err)
	}
	for _, part := range projection.Project(events, projection.Options{}).Messages {
		fmt.Println(part.Role, part.Text)
	}
	// Output:
	// user 2 + 2?
	// assistant 4
}

// bot reads an agent that prints {"op":"begin"}, then lines like {"op":"say","text":"Hi"}, then {"op":"end"}.
type bot struct{ turn string }

type botLine struct{ Op, Text string }

func (b *bot) Opening(record adapter.Record) bool {
	var line botLine
	return json.Unmarshal(record.Data, &line) == nil && line.Op == "begin"
}

func (b *bot) Translate(record adapter.Record) ([]envelope.Event, error) {
	var line botLine
	if err := json.Unmarshal(record.Data, &line); err != nil {
		return nil, err
	}
	switch line.Op {
	case "begin":
		b.turn = record.ID
		return []envelope.Event{{Type: envelope.TurnStarted, TurnID: b.turn}}, nil
	case "say":
		payload, err := json.Marshal(map[string]any{"messageId": record.ID, "text": line.Text, "continues": true})
		return []envelope.Event{{Type: envelope.ModelCompleted, TurnID: b.turn, Payload: payload}}, err
	case "end":
		return []envelope.Event{{Type: envelope.TurnCompleted, TurnID: b.turn}}, nil
	}
	return nil, nil
}

func (b *bot) End(string) []envelope.Event { return nil }

func ExampleAdapter() {
	projector := projection.New(projection.Options{})
	for _, text := range []string{"Hello", "Hello", "Goodbye"} { // the second input repeats the first, and adds nothing
		input := strings.NewReader(`{"op":"begin"}` + "\n" + `{"op":"say","text":"` + text + `"}` + "\n" + `{"op":"end"}`)
		options := adapter.Options{Format: "bot", Adapter: new(bot)}
		if _, err := adapter.Convert(context.Background(), input, adapter.SinkFunc(projector.Apply), options); err != nil {
			log.Fatal(err)
		}
	}
	state := projector.State()
	for _, part := range state.Messages {
		fmt.Println(part.Role, part.Text)
	}
	fmt.Println(state.Runtime.Status)
	// Output:
	// assistant Hello
	// assistant Goodbye
	// completed
}
