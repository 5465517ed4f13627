package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/cli/transcript"
	"github.com/agentfold/agentfold/internal/web/auth"
	"github.com/agentfold/agentfold/projection"
)

// answerCall holds the flags and the session of one run of the command.
type answerCall struct {
	decision, value, valueJSON, text, by string
	prompt, messageID, ifBusy, turn      string
	metadata, edit, regenerate, rewind   string
	cancel, retry, wait, json            bool

	mode    string // the flag that says what to send, such as "--cancel", or answerMode; set by check
	cmd     *cobra.Command
	client  *client.Client
	session string
}

const answerMode = "an answer"

func newAnswerCommand() *cobra.Command {
	var call answerCall
	cmd := &cobra.Command{
		Use:   "answer SESSION [ACTION] [allow|deny]",
		Short: "Answer a pending action, cancel or retry a turn, or send or edit a prompt",
		Long: `Answer a pending action, cancel or retry a turn, or send or edit a prompt. What is accepted waits in the session's inbox for its runtime.

ACTION may be left out while only one is pending. With no answer, the command lists the pending actions. The first answer
wins; a later one, or one to an action that has ended, exits with 1 and says why.`,
		Example: `  agentfold answer demo.approval
  agentfold answer demo.approval allow
  agentfold answer s1 perm_1 deny --text "Not in production"
  agentfold answer s1 q1 --value blue
  agentfold answer s1 --prompt "Now run the tests" --wait
  agentfold answer s1 --prompt "No, stop" --if-busy interrupt
  agentfold answer s1 --edit prompt-m1 --prompt "And Spain?"
  agentfold answer s1 --regenerate prompt-m1
  agentfold answer s1 --cancel
  agentfold answer s1 --retry`,
		Args: cobra.MatchAll(cobra.RangeArgs(1, 3), call.check),
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			call.cmd, call.client, call.session = cmd, c, args[0]
			return call.run(cmd.Context(), args[1:])
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&call.value, "value", "", "the answer to a question, as text")
	flags.StringVar(&call.valueJSON, "value-json", "", "the answer to a question, as JSON")
	flags.StringVar(&call.decision, "decision", "", "a decision other than allow and deny, for a runtime that has its own")
	flags.StringVar(&call.text, "text", "", "a reason to go with an answer or a cancel")
	flags.StringVar(&call.by, "by", auth.LocalUser, "who is answering")
	flags.BoolVar(&call.cancel, "cancel", false, "cancel a turn, or with none open the background work")
	flags.BoolVar(&call.retry, "retry", false, "run the last turn again, if it failed, was cancelled or was interrupted")
	flags.StringVar(&call.turn, "turn", "", "the turn to cancel or retry (default: the running one, or else the first queued)")
	flags.StringVar(&call.prompt, "prompt", "", `send this prompt; "-" reads it from standard input`)
	flags.StringVar(&call.metadata, "metadata", "", "a JSON object that goes to the runtime with the prompt")
	flags.StringVar(&call.edit, "edit", "", "with --prompt: replace the prompt with this id or message id, and withdraw what follows it")
	flags.StringVar(&call.regenerate, "regenerate", "", "send the prompt with this id or message id again, and withdraw what follows it")
	flags.StringVar(&call.rewind, "rewind", "", "withdraw the prompt with this id or message id, and what follows it")
	flags.StringVar(&call.messageID, "message-id", "", "makes the prompt count once, however often it is sent")
	flags.StringVar(&call.ifBusy, "if-busy", "", "what the prompt does if a turn is open or queued: queue (the default), interrupt or reject")
	flags.BoolVar(&call.wait, "wait", false, "wait for the prompt's turn and print its last message; exit with 1 unless it completes")
	flags.BoolVar(&call.json, "json", false, "print JSON")
	return cmd
}

// check chooses the mode. It rejects flags and arguments that do not apply to that, rather than ignore them.
func (a *answerCall) check(cmd *cobra.Command, args []string) error {
	mode, allowed := answerMode, "value value-json decision text"
	if a.cancel {
		mode, allowed = "--cancel", "cancel turn text"
	} else if a.retry {
		mode, allowed = "--retry", "retry turn"
	} else if cmd.Flags().Changed("rewind") {
		mode, allowed = "--rewind", "rewind"
	} else if cmd.Flags().Changed("regenerate") {
		mode, allowed = "--regenerate", "regenerate wait"
	} else if cmd.Flags().Changed("prompt") {
		mode, allowed = "--prompt", "prompt edit metadata message-id if-busy wait"
	}
	a.mode = mode
	for _, name := range strings.Fields("value value-json decision text turn retry rewind regenerate prompt edit metadata message-id if-busy wait") {
		if cmd.Flags().Changed(name) && !slices.Contains(strings.Fields(allowed), name) {
			return fmt.Errorf("--%s does not go with %s", name, mode)
		}
	}
	last := args[len(args)-1]
	switch {
	case mode != answerMode && len(args) > 1:
		return fmt.Errorf("%s takes only the session", mode)
	case len(args) == 3 && !isDecision(last):
		return fmt.Errorf("the decision %q is neither allow nor deny; for a question use --value, and for any other --decision", last)
	case len(args) > 1 && isDecision(last) && a.decision != "":
		return errors.New("give the decision once")
	case cmd.Flags().Changed("value") && cmd.Flags().Changed("value-json"):
		return errors.New("give --value or --value-json, not both")
	case cmd.Flags().Changed("value-json") && !json.Valid([]byte(a.valueJSON)):
		return errors.New("--value-json is not valid JSON; for plain text use --value")
	case mode == answerMode && len(args) == 1 && a.text != "" && a.decision == "" && a.valueJSON == "" && !cmd.Flags().Changed("value"):
		return errors.New("--text is only a reason; add allow, deny or --value, or send it with --prompt")
	}
	return nil
}

func isDecision(word string) bool { return word == client.Allow || word == client.Deny }

func (a *answerCall) run(ctx context.Context, args []string) (err error) {
	var done string
	switch a.mode {
	case answerMode:
		return a.answer(ctx, args)
	case "--prompt", "--regenerate":
		return a.sendPrompt(ctx)
	case "--cancel":
		err = a.client.Cancel(ctx, a.session, client.Cancel{TurnID: a.turn, Text: a.text, By: a.by})
		done = "The cancel was accepted. A queued turn ends at once, and a running one when its runtime stops it."
	case "--retry":
		err = a.client.Retry(ctx, a.session, client.Retry{TurnID: a.turn, By: a.by})
		done = "The turn is queued again."
	case "--rewind":
		err = a.client.Rewind(ctx, a.session, client.Rewind{From: a.rewind, By: a.by})
		done = "The prompt and all that followed it are withdrawn."
	}
	if err != nil {
		return err
	}
	return a.report(map[string]any{"accepted": true}, done)
}

func (a *answerCall) answer(ctx context.Context, args []string) error {
	answer := client.Answer{Decision: a.decision, Value: json.RawMessage(a.valueJSON), Text: a.text, By: a.by}
	if a.cmd.Flags().Changed("value") {
		answer.Value = json.RawMessage(jsonx.String(a.value))
	}
	if n := len(args); n > 0 && isDecision(args[n-1]) {
		answer.Decision, args = args[n-1], args[:n-1]
	}
	given := answer.Decision != "" || len(answer.Value) > 0
	if len(args) > 0 && !given {
		return fmt.Errorf("there is no answer for the action %q; add allow, deny or --value", args[0])
	}
	if len(args) == 0 {
		pending, err := a.client.PendingActions(ctx, a.session)
		if err != nil {
			return err
		}
		if !given {
			return a.list(pending)
		}
		// Prefer unanswered actions. If there is none, try an answered one, so that the error names the winning answer.
		if open := slices.DeleteFunc(slices.Clone(pending), func(p projection.Action) bool { return p.Answer != nil }); len(open) > 0 {
			pending = open
		}
		if len(pending) == 0 { // try the last action, so that the error says how it ended
			if head, err := a.client.Head(ctx, a.session); err == nil && len(head.State.Actions) > 0 {
				if last := head.State.Actions[len(head.State.Actions)-1:]; last[0].Status != projection.Pending {
					pending = last
				}
			}
		}
		if len(pending) != 1 {
			return fmt.Errorf(`session %q has %d pending actions; "agentfold answer SESSION" lists them`, a.session, len(pending))
		}
		args, answer.Request = []string{pending[0].ActionID}, pending[0].Order
	}
	action, err := a.client.Answer(ctx, a.session, args[0], answer)
	if refused, ok := errors.AsType[*client.RefusedError](err); ok {
		if a.json {
			_ = a.report(map[string]any{"accepted": false, "reason": refused.Reason, "action": refused.Action}, "")
		}
		return fmt.Errorf("the answer to %q was refused: %w", args[0], err)
	}
	if err != nil {
		return err
	}
	return a.report(map[string]any{"accepted": true, "action": action}, action.Answer.Decision+": "+transcript.Line(action.Title, 200))
}

func (a *answerCall) list(pending []projection.Action) error {
	if len(pending) == 0 {
		return a.report(pending, "No action is pending.")
	}
	return show(a.cmd, a.json, pending, nil, func(w io.Writer, pending []projection.Action) {
		fmt.Fprintln(w, "ACTION\tANSWER\tREQUEST")
		for _, p := range pending {
			answer := "-"
			if p.Answer != nil {
				answer = transcript.Line(p.Answer.Decision, 20)
			}
			fmt.Fprintf(w, "%s\t%s\t%s\n", transcript.Line(p.ActionID, envelope.MaxIDBytes), answer, transcript.Line(p.Title, 100))
		}
	})
}

func (a *answerCall) sendPrompt(ctx context.Context) (err error) {
	prompt := client.Prompt{Text: a.prompt, Metadata: json.RawMessage(a.metadata), MessageID: a.messageID, IfBusy: a.ifBusy, By: a.by}
	if a.prompt == "-" {
		text, err := io.ReadAll(io.LimitReader(a.cmd.InOrStdin(), envelope.MaxInputBytes+1))
		if err != nil {
			return err
		}
		prompt.Text = strings.TrimRight(string(text), "\r\n")
		if len(text) > envelope.MaxInputBytes {
			return fmt.Errorf("the prompt is larger than the limit of %d KiB", envelope.MaxInputBytes>>10)
		}
	}
	var id string
	switch {
	case a.mode == "--regenerate":
		id, err = a.client.Regenerate(ctx, a.session, client.Rewind{From: a.regenerate, By: a.by})
	case a.cmd.Flags().Changed("edit"):
		id, err = a.client.Edit(ctx, a.session, a.edit, prompt)
	default:
		id, err = a.client.Prompt(ctx, a.session, prompt)
	}
	if err != nil {
		return err
	}
	if !a.wait {
		return a.report(map[string]any{"accepted": true, "promptId": id}, "Queued as "+id)
	}
	turn, err := a.client.FollowTurn(ctx, a.session, id)
	if err != nil {
		return err
	}
	turn.Discard()
	result, err := turn.Result(ctx)
	if err == nil {
		err = a.report(result, result.Text)
	}
	if err == nil && result.Status != projection.Completed {
		return fmt.Errorf("the turn ended as %s: %s", result.Status, cmp.Or(result.Message, "no reason was given"))
	}
	return err
}

// report prints value with --json, and text otherwise.
func (a *answerCall) report(value any, text string) error {
	if a.json {
		return printJSON(a.cmd.OutOrStdout(), value)
	}
	_, err := fmt.Fprintln(a.cmd.OutOrStdout(), transcript.Clean(text))
	return err
}
