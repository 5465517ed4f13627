package client_test

import (
	"context"
	"fmt"
	"log"

	"github.com/agentfold/agentfold/client"
)

func ExampleSession_Serve() {
	ctx := context.Background()
	c, err := client.Connect(ctx, client.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	session, err := c.Open(ctx, "hello")
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close(ctx)
	log.Print(session.Serve(ctx, func(ctx context.Context, turn *client.Turn) error {
		return turn.Text(ctx, "You said: "+turn.Prompt)
	}))
}

func ExampleClient_Run() {
	ctx := context.Background()
	c, err := client.Connect(ctx, client.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	turn, err := c.Run(ctx, "hello", client.Prompt{Text: "good morning"})
	if err != nil {
		log.Fatal(err)
	}
	for event, err := range turn.Events(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Print(event.Delta())
	}
	result, err := turn.Result(ctx)
	fmt.Println(result.Status, result.Usage, err)
}
