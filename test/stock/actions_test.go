package stock_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

// TestUsersActions runs actions.test.js. SEED and SEEDS in the environment choose its random sequences.
func TestUsersActions(t *testing.T) {
	testbed.Slow(t, "it drives React through many chats")
	node := testbed.Need(t, "node")
	testbed.NodeModules(t, "@ai-sdk/react")
	served := testbed.Serve(t, []string{"AGENTFOLD_SYNC=1m"})
	c, err := client.Connect(t.Context(), client.Config{URL: served.NATS})
	testbed.Check(t, err)
	var pool sync.WaitGroup
	pool.Go(func() { _ = c.Serve(t.Context(), client.Pool{Drain: time.Millisecond}, (&actor{client: c}).handle) }) // it ends with the test
	t.Cleanup(func() { pool.Wait(); _ = c.Close() })

	ctx, cancel := context.WithTimeout(t.Context(), 2*testbed.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, node, "--test-reporter=spec", "actions.test.js")
	cmd.Env = append(os.Environ(), "GATEWAY="+served.HTTP)
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	if err := cmd.Run(); err != nil {
		t.Error(err)
	}
}

// actor is a runtime that does what the first word of a prompt says.
type actor struct {
	client *client.Client
	flaky  sync.Map // the prompts that have failed once
}

func (a *actor) handle(ctx context.Context, turn *client.Turn) error {
	history, err := turn.History(ctx)
	if err != nil {
		return err
	}
	switch word, _, _ := strings.Cut(turn.Prompt, " "); word {
	case "fail":
		return errors.Join(turn.Text(ctx, "Well"), errors.New("overloaded"))
	case "flaky":
		if _, again := a.flaky.LoadOrStore(turn.Prompt, true); !again {
			return errors.New("overloaded")
		}
	case "hang":
		err = turn.Text(ctx, "Thinking about "+turn.Prompt)
		<-ctx.Done()
		return errors.Join(err, context.Cause(ctx))
	case "echo":
		return a.echo(ctx, turn)
	case "tool":
		err = lookUp(ctx, turn)
	case "approve":
		if err := lookUp(ctx, turn); err != nil {
			return err
		}
		return remover(ctx, turn)
	case "locate":
		return locate(ctx, turn)
	case "cite":
		err = cite(ctx, turn)
	}
	prompts := 0
	for _, message := range history {
		if message.Role == "user" {
			prompts++
		}
	}
	return errors.Join(err, turn.Text(ctx, fmt.Sprintf("%s, prompt %d", turn.Prompt, prompts)))
}

func (a *actor) echo(ctx context.Context, turn *client.Turn) error {
	file := turn.Attachments[0]
	_, data, err := a.client.File(ctx, turn.SessionID(), file.FileID)
	return errors.Join(err, turn.Text(ctx, fmt.Sprintf("%s=%s %s", file.Name, data, turn.Metadata)))
}

// lookUp gives a result that the AI SDK's parser rejects.
func lookUp(ctx context.Context, turn *client.Turn) error {
	err := turn.Text(ctx, "Looking.")
	tool, startErr := turn.StartTool(ctx, "inspect", map[string]string{"of": "Object"})
	return errors.Join(err, startErr, tool.Result(ctx, map[string]any{"constructor": map[string]int{"prototype": 1}}))
}

func locate(ctx context.Context, turn *client.Turn) error {
	tool, err := turn.StartTool(ctx, "locate", struct{}{})
	if err != nil {
		return err
	}
	answer, err := tool.RunInClient(ctx)
	if err != nil {
		return err
	}
	return errors.Join(tool.Result(ctx, answer.Value), turn.Text(ctx, "You are in "+string(answer.Value)))
}

func cite(ctx context.Context, turn *client.Turn) error {
	source := &envelope.Event{Type: envelope.EvidenceChanged, EvidenceID: turn.ID, Payload: []byte(`{"title":"A","contentRef":"https://example.com/a"}`)}
	tool, err := turn.StartTool(ctx, "capture", struct{}{})
	return errors.Join(err,
		tool.ResultWithFiles(ctx, "captured", envelope.Attachment{Name: "shot.txt", URL: "data:text/plain,a%20screenshot"}),
		turn.Attach(ctx, envelope.Attachment{Name: "chart.txt", URL: "data:text/plain,a%20chart"}),
		turn.Publish(ctx, source))
}
