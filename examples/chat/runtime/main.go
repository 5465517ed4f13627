// This is the example chat's runtime. Start any number: each prompt runs on one of them, and runs again on another if that
// one dies. It stands in for a model, so it needs no key.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/agentfold/agentfold/client"
)

var lease = flag.Duration("lease", 5*time.Second, "how long a dead replica holds its turns")

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	c, err := client.Connect(ctx, client.Config{URL: os.Getenv("AGENTFOLD_NATS_URL")})
	if err == nil {
		defer c.Close()
		err = c.Serve(ctx, client.Pool{MaxAttempts: 2, Lease: *lease}, reply)
	}
	if ctx.Err() == nil {
		log.Print(err)
	}
}

func reply(ctx context.Context, turn *client.Turn) error {
	log.Printf("running %q for %s", turn.Prompt, turn.By)
	if tool := turn.ResumedTool(); tool != nil {
		if turn.Resumed.Decision != client.Allow {
			return errors.Join(tool.Fail(ctx, errors.New("denied")), say(ctx, turn, "I have not sent it."))
		}
		return errors.Join(tool.Result(ctx, "sent"), say(ctx, turn, "I have sent it."))
	}
	if text, ok := strings.CutPrefix(turn.Prompt, "mail "); ok {
		tool, err := turn.StartTool(ctx, "send_mail", map[string]string{"text": text})
		if err != nil {
			return err
		}
		return turn.SuspendForApproval(ctx, tool, "Send this mail?") // no replica waits for the answer
	}
	if strings.Contains(turn.Prompt, "story") {
		return say(ctx, turn, "Once upon a time"+strings.Repeat(" the story went on and on,", 12)+" until it ended.")
	}

	// A real runtime gives the history to its model.
	history, err := turn.History(ctx)
	if err != nil {
		return err
	}
	text := fmt.Sprintf("You said %q, and I can see %d earlier messages.", turn.Prompt, len(history)-1)
	for _, file := range turn.Attachments {
		text += fmt.Sprintf(" I got %s, of %d bytes.", file.Name, file.Size)
	}
	return say(ctx, turn, text)
}

func say(ctx context.Context, turn *client.Turn, text string) error {
	for word := range strings.SplitAfterSeq(text, " ") {
		if err := turn.Text(ctx, word); err != nil {
			return err
		}
		select {
		case <-time.After(30 * time.Millisecond):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
