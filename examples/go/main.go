// This runtime answers each prompt of one session, and asks for approval before it shouts.
//
//	go run ./examples/go hello
//	agentfold answer hello --prompt "good morning" --wait
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/subjects"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: go run ./examples/go SESSION")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, os.Args[1]); ctx.Err() == nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, id string) error {
	c, err := client.Connect(ctx, client.Config{
		URL:       os.Getenv("AGENTFOLD_NATS_URL"),
		Namespace: subjects.Namespace(os.Getenv("AGENTFOLD_NAMESPACE")),
		Domain:    os.Getenv("AGENTFOLD_NATS_DOMAIN"),
	})
	if err != nil {
		return err
	}
	defer c.Close()
	session, err := c.Open(ctx, id)
	if err != nil {
		return err
	}
	err = session.Serve(ctx, reply)

	// ctx has ended, and the last events still need a moment.
	closing, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	return errors.Join(err, session.Close(closing))
}

// reply is one turn. Returning nil completes it; ctx ends if a person cancels it.
func reply(ctx context.Context, turn *client.Turn) error {
	text, loud := strings.CutPrefix(turn.Prompt, "shout ")
	if loud {
		tool, err := turn.StartTool(ctx, "Shout", map[string]string{"text": text})
		if err != nil {
			return err
		}
		answer, err := tool.Approve(ctx, "May I shout?")
		if err != nil {
			return err
		}
		if !answer.Allowed() {
			return tool.Fail(ctx, errors.New("not allowed"))
		}
		text = strings.ToUpper(text)
		if err := tool.Result(ctx, text); err != nil {
			return err
		}
	}
	_, err := fmt.Fprint(turn.Writer(ctx), "You said: ", text)
	return err
}
