package clients

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
)

// chat is a person in one session.
type chat struct {
	*testing.T
	client *client.Client
	id     string
}

func connect(t *testing.T, served *testbed.Served) *client.Client {
	c, err := client.New(testbed.Connect(t, served.NATS), client.Config{})
	testbed.Check(t, err)
	return c
}

func (c chat) prompt(text string, attachments ...envelope.Attachment) {
	_, err := c.client.Prompt(c.Context(), c.id, client.Prompt{Text: text, Attachments: attachments, Metadata: []byte(`{"tag":"tagged"}`)})
	testbed.Check(c, err)
}

func (c chat) cancel() { testbed.Check(c, c.client.Cancel(c.Context(), c.id, client.Cancel{})) }

// answer waits for a request, and answers it.
func (c chat) answer(answer client.Answer) {
	c.Helper()
	testbed.Eventually(c, func() bool {
		pending, _ := c.client.PendingActions(c.Context(), c.id)
		if len(pending) == 0 || pending[0].Answer != nil {
			return false
		}
		_, err := c.client.Answer(c.Context(), c.id, pending[0].ActionID, answer)
		testbed.Check(c, err)
		return true
	}, "a request")
}

// shows waits until the session's parts, and then its turns and subagents, are as described. It returns that state.
func (c chat) shows(want string) *projection.State {
	c.Helper()
	var got string
	for deadline := time.Now().Add(testbed.Patience / 3); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if head, err := c.client.Snapshot(c.Context(), c.id); err == nil {
			if got = describe(&head.State); got == want {
				return &head.State
			}
		}
	}
	c.Fatalf("the session shows\n%s\nand not\n%s", got, want)
	return nil
}

func describe(state *projection.State) string {
	var rows []string
	for _, part := range state.Messages {
		switch {
		case part.State == projection.Retracted, part.Type == "diagnostic-ref":
		case part.Role == "user":
			rows = append(rows, "> "+part.Text)
		case part.Type == projection.PartText:
			rows = append(rows, part.Text)
		case part.Type != projection.PartTool:
			rows = append(rows, fmt.Sprintf("%s:%s%s", part.Type, part.Text, part.Data))
		}
		for _, tool := range state.Tools {
			if tool.Order == part.Order {
				rows = append(rows, fmt.Sprintf("%s%s %s %s", tool.Name, tool.Input, tool.Status, tool.Output))
			}
		}
	}
	for _, node := range state.Graph {
		if node.NodeType == projection.NodeTurn || node.NodeType == projection.NodeSubagent {
			rows = append(rows, fmt.Sprintf("%s %s", node.NodeType, node.Status))
		}
	}
	return strings.Join(rows, "|")
}
