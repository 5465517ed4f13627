package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/cli/runner"
	"github.com/agentfold/agentfold/internal/cli/transcript"
)

// inboxFormat returns the function that gives an item's line in a format, or nil if there is no such format. That
// function returns nil for an item that the format cannot express.
func inboxFormat(name string) func(*client.InboxItem) []byte {
	switch name {
	case "text":
		return inboxText
	case "json":
		return func(item *client.InboxItem) []byte { return transcript.CleanJSON(jsonx.Must(item)) }
	case "claude":
		return runner.ClaudeLines()
	}
	return nil
}

func newInboxCommand() *cobra.Command {
	var options client.InboxOptions
	var format string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "inbox [flags] SESSION",
		Short: "Print the prompts, answers and cancels that wait for a session's runtime",
		Long: `Inbox prints what people have sent to a session's runtime, a line each, and then what they send next. It starts with
what the runtime has not acted on yet, so a restart repeats nothing that it has. It ends when its reader does.

That only looks, and claims nothing. But with --format claude into a pipe, and without --all, it is the session's runtime:
it replaces any other, writes a prompt only once it has claimed it, and ends with the exit code 1 when it is replaced.
"agentfold run" does all of that in one command.`,
		Example: `  agentfold inbox --no-wait s1
  agentfold inbox --json s1 | jq .text
  agentfold inbox --format claude s1 |
    claude -p --input-format stream-json --output-format stream-json --verbose --permission-prompt-tool stdio |
    agentfold publish --format claude s1`,
		Args: cobra.MatchAll(oneSession, func(*cobra.Command, []string) error {
			if inboxFormat(format) == nil {
				return fmt.Errorf("there is no format %q; use text, json or claude", format)
			}
			return nil
		}),
		RunE: func(cmd *cobra.Command, args []string) error {
			if asJSON {
				format = "json"
			}
			return printInbox(cmd, args[0], options, format)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&format, "format", "text", "text, json, or claude for Claude Code's stream-json input")
	flags.BoolVar(&asJSON, "json", false, "the same as --format json")
	flags.BoolVar(&options.All, "all", false, "also print what the runtime has acted on")
	flags.StringVar(&options.After, "after", "", "print only what follows the item with this position")
	flags.BoolVar(&options.NoWait, "no-wait", false, "end after the items that are there now")
	cmd.MarkFlagsMutuallyExclusive("format", "json")
	gatewayFlags(cmd)
	return cmd
}

func printInbox(cmd *cobra.Command, session string, options client.InboxOptions, format string) error {
	a, backend, err := dialRuntime(cmd)
	if err != nil {
		return err
	}
	defer a.close()
	// Stop when the reader of the pipe exits. Waiting for a write to fail could keep a pipeline open for ever.
	ctx, cancel := context.WithCancel(cmd.Context())
	defer cancel()
	go func() {
		if awaitHangup(os.Stdout) {
			cancel()
		}
	}()
	if format == "claude" && !options.All && !term.IsTerminal(int(os.Stdout.Fd())) {
		if err := runner.FeedPipe(ctx, backend, session, options, cmd.OutOrStdout()); ctx.Err() == nil || options.NoWait {
			return err
		}
		return nil
	}
	render := inboxFormat(format)
	for item, err := range backend.Inbox(ctx, session, options) {
		if errors.Is(err, context.Canceled) && !options.NoWait {
			return nil
		} else if err != nil {
			return err
		}
		if line := render(&item); len(line) > 0 {
			if _, err := cmd.OutOrStdout().Write(append(line, '\n')); err != nil {
				return err
			}
		}
	}
	return nil
}

func inboxText(item *client.InboxItem) []byte {
	words := []string{stamp(item.At), item.Kind}
	for _, word := range []string{item.ActionID, item.Decision, string(item.Value)} {
		if word != "" {
			words = append(words, word)
		}
	}
	if item.By != "" {
		words = append(words, "by "+item.By)
	}
	line := strings.Join(words, " ")
	if item.Text != "" {
		line += ": " + item.Text
	}
	return []byte(transcript.Line(line, len(line)))
}
