package main

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/agentfold/agentfold/adapter"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/storage/files"
	"github.com/agentfold/agentfold/projection"
)

func newProjectCommand() *cobra.Command {
	var options adapter.Options
	var session string
	cmd := &cobra.Command{
		Use:   "project [flags] [FILE]",
		Short: "Print the state that a file folds to, with no server",
		Long: `Project folds a file, or standard input, and prints its state as JSON: what "agentfold get --json" would show under
"state" after "agentfold publish", apart from times and log positions. The input's end gives up any missing sequence.

A bad line is reported and makes the exit code 1; the state of the other lines is still printed.`,
		Example: `  agentfold project events.jsonl
  agentfold project --format claude --prompt "Fix the test" run.jsonl | jq '.tools[].name'
  agentfold replay --raw s1 | agentfold project --session s1`,
		Args: cobra.MatchAll(cobra.MaximumNArgs(1), func(*cobra.Command, []string) error { return options.Check() }),
		RunE: func(cmd *cobra.Command, args []string) error {
			name := inputName(args)
			in, err := openInput(cmd.Context(), cmd, name)
			if err != nil {
				return err
			}
			projector := projection.New(projection.Options{SessionID: session})
			options.OnBadLine = reportBadLines(cmd, name)
			apply := func(e *envelope.Event) error { // a file gets the id that publishing would give it
				e, err := files.Extract(func(string, []byte) error { return nil }, e)
				return cmp.Or(err, projector.Apply(e))
			}
			result, err := adapter.Convert(cmd.Context(), in, adapter.SinkFunc(apply), options)
			if in.close(); err != nil {
				return err
			}
			projector.Finish()
			if err := printJSON(cmd.OutOrStdout(), projector.State()); err != nil {
				return err
			}
			return badLinesError(result)
		},
	}
	inputFlags(cmd, &options)
	cmd.Flags().StringVar(&session, "session", "", "the session id that the state's threads name")
	return cmd
}
