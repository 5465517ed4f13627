package runner

import (
	"github.com/agentfold/agentfold/adapter"
	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

const formatEvents = "events"

// events is the protocol of a command that reads the lines of "inbox --json". Its first line also has the history.
type events struct {
	*agent
	started bool
}

func newEvents(a *agent) protocol { return &events{agent: a} }

func (*events) args() []string { return nil }

func (e *events) send(item input) error {
	line := struct {
		*envelope.InboxItem
		Files   []file           `json:"files,omitempty"`
		History []client.Message `json:"history,omitzero"`
	}{InboxItem: item.InboxItem, Files: item.files}
	if !e.started {
		e.started, line.History = true, e.past.history
	}
	e.write(&line)
	return nil
}

func (*events) receive(jsonx.Object) (bool, error) { return true, nil }

// bareEvents is the adapter for events that may lack an identity, since output stamps one on each.
type bareEvents struct{ decoder envelope.Decoder }

func (*bareEvents) Opening(adapter.Record) bool { return false }

func (b *bareEvents) Translate(record adapter.Record) ([]envelope.Event, error) {
	e := *b.decoder.Decode(jsonx.Value(record.Data).Object().Set("eventId", jsonx.String(record.ID)).Append(nil))
	if err := e.Err(); err != nil {
		return nil, err
	}
	e.SessionID = ""
	return []envelope.Event{e}, nil
}

func (*bareEvents) End(string) []envelope.Event { return nil }
