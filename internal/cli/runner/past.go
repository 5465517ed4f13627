package runner

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/projection"
)

const factAgentSession = "agentSession"

// agentSession is stored in a session's state. It names the agent's own session that holds the same conversation.
type agentSession struct {
	Format    string `json:"format"`
	SessionID string `json:"sessionId"` // tells a fork from its source
	ID        string `json:"id"`
	TurnID    string `json:"turnId"` // the last that the agent was given
	// The last run of an AG-UI server: its id, and the interrupts with which it ended.
	RunID      string   `json:"runId,omitempty"`
	Interrupts []string `json:"interrupts,omitempty"`
}

// past is what a session held when a turn was claimed.
type past struct {
	state *projection.State
	// history leaves out the claimed prompt.
	history []client.Message
	// files reads a message's files. It skips one that is gone, so that a missing file does not block the session.
	files func(client.Message) []file
	// agent is the agent's own session to resume. It is zero unless that holds exactly this history.
	agent agentSession
}

func readPast(ctx context.Context, backend Backend, format string, item *envelope.InboxItem) (*past, error) {
	head, err := backend.Snapshot(ctx, item.SessionID)
	if err != nil {
		return nil, fmt.Errorf("reading the session: %w", err)
	}
	p := &past{state: &head.State, files: func(m client.Message) []file {
		files, _ := readFiles(ctx, backend, item.SessionID, jsonx.Value(m.Attachments))
		return files
	}}
	if p.history, err = backend.History(ctx, item.SessionID, item.ThreadID); err != nil {
		return nil, fmt.Errorf("reading the conversation: %w", err)
	}
	if item.Kind == envelope.InboxPrompt {
		p.history = slices.DeleteFunc(p.history, func(m client.Message) bool { return m.TurnID == item.TurnID })
	}
	var lastTurn string
	for _, m := range p.history {
		if m.Role == "user" {
			lastTurn = m.TurnID
		}
	}
	// After a rewind or a retry the agent's last turn is gone, and after another runtime's turn it is not the last.
	var own agentSession
	if jsonx.Unmarshal(head.State.Session[factAgentSession], &own) == nil && own.Format == format && own.SessionID == item.SessionID &&
		own.TurnID == lastTurn {
		p.agent = own
	}
	return p, nil
}

// transcript returns the history as a text, followed by its files.
func (p *past) transcript() []file {
	var text strings.Builder
	var files []file
	text.WriteString("<earlier_conversation>\nThese messages, one JSON object a line, are our conversation so far. Go on from them.\n")
	for _, m := range p.history {
		files = append(files, p.files(m)...)
		m.TurnID, m.ID, m.Attachments = "", "", nil
		text.Write(append(jsonx.Must(&m), '\n'))
	}
	text.WriteString("</earlier_conversation>")
	return append([]file{{MediaType: "text/plain", Data: []byte(text.String())}}, files...)
}
