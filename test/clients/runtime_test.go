// Package clients runs one suite of scenarios against the Go, Python and TypeScript clients, and the examples that use
// real agent frameworks against a mock model.
package clients

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/projection"
)

// natsVariable makes the test binary the Go runtime.
const natsVariable = "GO_RUNTIME_NATS_URL"

func TestMain(m *testing.M) {
	url := os.Getenv(natsVariable)
	if url == "" {
		os.Exit(m.Run())
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	c, err := client.Connect(ctx, client.Config{URL: url})
	if err == nil {
		defer c.Close()
		err = c.Serve(ctx, client.Pool{Prefix: os.Args[len(os.Args)-1], Drain: 3 * time.Second}, func(ctx context.Context, turn *client.Turn) error {
			return handle(ctx, c, turn)
		})
	}
	if ctx.Err() == nil {
		panic(err)
	}
}

// handle is the runtime of the scenarios, which testdata/ has in the other languages. It echoes a prompt that it does not know.
func handle(ctx context.Context, c *client.Client, turn *client.Turn) error {
	session := turn.SessionID()
	fmt.Println("ran", session, turn.Prompt)
	if turn.Resumed != nil {
		return conclude(ctx, turn.ResumedTool(), turn.Resumed.Decision)
	}
	switch turn.Prompt {
	case "all":
		return publishEverything(ctx, turn)
	case "history": // says each message's role, and its text or the length of its output
		history, err := turn.History(ctx)
		var said []string
		for _, m := range history {
			if m.Output != nil {
				m.Text = strconv.Itoa(len(m.Output) - len(`""`))
			}
			said = append(said, m.Role+":"+m.Text)
		}
		return errors.Join(err, turn.Text(ctx, strings.Join(said, " ")))
	case "files": // says what the prompt's file holds, and attaches another
		var prompt struct{ Attachments []envelope.Attachment }
		_ = json.Unmarshal(turn.Payload, &prompt)
		_, content, err := c.File(ctx, session, prompt.Attachments[0].FileID)
		return errors.Join(err, turn.Text(ctx, string(content)), turn.Attach(ctx, envelope.Attachment{URL: "data:text/plain,out"}))
	case "approve":
		tool, _ := turn.StartTool(ctx, "rm", struct{}{})
		answer, err := tool.Approve(ctx, "Sure?")
		if err != nil {
			return err
		}
		return conclude(ctx, tool, answer.Decision)
	case "durable":
		tool, _ := turn.StartTool(ctx, "rm", struct{}{})
		return turn.SuspendForApproval(ctx, tool, "Sure?")
	case "count": // counts at a model's pace, and then says the answer to a question
		for n := range 100 {
			_ = turn.Text(ctx, fmt.Sprint(n, " "))
			time.Sleep(5 * time.Millisecond)
		}
		answer, err := turn.Ask(ctx, "More?")
		return errors.Join(err, turn.Text(ctx, strings.Trim(string(answer.Value), `"`)))
	case "hang":
		if turn.Attempt > 1 {
			return turn.Text(ctx, "again")
		}
		return hang(ctx, &turn.Agent, session)
	case "background": // leaves a subagent hanging after the turn
		helper, _ := turn.StartSubagent(ctx, client.SubagentOptions{Description: "helper", Background: true})
		_ = turn.Complete(ctx)
		ctx = context.WithoutCancel(ctx)
		_ = hang(helper.Context(ctx), &helper.Agent, session)
		return helper.Cancel(ctx)
	case "fail":
		return errors.New("broken")
	}
	return turn.Text(ctx, turn.Prompt)
}

func publishEverything(ctx context.Context, turn *client.Turn) error {
	_, _ = turn.Reason(ctx, "hm"), turn.Text(ctx, "a😀")
	tool, _ := turn.StartTool(ctx, "big", map[string]int{"n": 1})
	_ = tool.Result(ctx, strings.Repeat("x", 2<<20))
	helper, _ := turn.StartSubagent(ctx, client.SubagentOptions{Description: "helper"})
	var metadata struct{ Tag string }
	return errors.Join(
		helper.Text(ctx, "inner"), helper.Complete(ctx, ""), turn.Show(ctx, "card", "c", 1), turn.Show(ctx, "card", "c", 2),
		json.Unmarshal(turn.Metadata, &metadata), turn.Text(ctx, metadata.Tag),
		turn.Complete(ctx, client.Ending{Usage: projection.Usage{InputTokens: 3}, CostUSD: 0.5}),
	)
}

func hang(ctx context.Context, agent *client.Agent, session string) error {
	_ = agent.Text(ctx, "working")
	<-ctx.Done()
	fmt.Println("stopped", session)
	return ctx.Err()
}

func conclude(ctx context.Context, tool *client.Tool, decision string) error {
	if decision == client.Allow {
		return tool.Result(ctx, "done")
	}
	return tool.Fail(ctx, errors.New("denied"))
}
