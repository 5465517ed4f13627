package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/agentfold/agentfold/adapter"
	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/cli/runner"
	"github.com/agentfold/agentfold/internal/cli/transcript"
	"github.com/agentfold/agentfold/internal/write/ingest"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/subjects"
)

func newPublishCommand() *cobra.Command {
	var options ingest.Options
	var follow bool
	cmd := &cobra.Command{
		Use:   "publish [flags] SESSION [FILE]",
		Short: "Publish a file or standard input to a session",
		Long: `Publish reads a file, or standard input, and publishes each line as soon as it is whole. It exits with 0 once all is
acknowledged. The same input again, or grown, adds only what is new.

A bad line is reported and makes the exit code 1; the lines around it are published. With any format but
"events", the command holds a lease while a turn is open, so a run that dies leaves its session stale. If another
runtime replaces its epoch, the command stops with the exit code 1.`,
		Example: `  claude -p "Fix the test" --output-format stream-json --verbose --include-partial-messages |
    agentfold publish --format claude --prompt "Fix the test" s1
  agentfold publish --format claude --follow s2 ~/.claude/projects/my-app/0a6afc57.jsonl
  agentfold publish --format agui s3 run.json
  agentfold publish --url https://agents.example.com --token "$TOKEN" s4 events.jsonl`,
		Args: cobra.MatchAll(cobra.RangeArgs(1, 2), func(_ *cobra.Command, args []string) error {
			switch {
			case follow && inputName(args[1:]) == "":
				return errors.New("--follow needs a FILE; standard input streams without it")
			case options.Lease < 0 || options.Lease > 0 && options.Lease < 100*time.Millisecond:
				return errors.New("--lease must be at least 100ms, or 0 for none")
			}
			return cmp.Or(options.Check(), subjects.CheckSession(args[0]))
		}),
		RunE: func(cmd *cobra.Command, args []string) error {
			return publishInput(cmd, args[0], inputName(args[1:]), follow, options)
		},
	}
	inputFlags(cmd, &options.Options)
	cmd.Flags().BoolVar(&options.NewEpoch, "new-epoch", false, "open a new epoch, which interrupts what earlier runtimes left open")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on publishing what is added to FILE, until interrupted")
	cmd.Flags().DurationVar(&options.Lease, "lease", projection.DefaultLease, "how long after this command dies in mid-turn the session turns stale; 0 for never")
	gatewayFlags(cmd)
	return cmd
}

func publishInput(cmd *cobra.Command, session, name string, follow bool, options ingest.Options) error {
	ctx, stop := context.WithCancelCause(cmd.Context())
	defer stop(nil)
	in := &input{close: func() {}}
	if !follow {
		var err error
		if in, err = openInput(ctx, cmd, name); err != nil {
			return err
		}
		defer in.close()
		options.Growing, options.Recorded = in.regular, in.regular
	}
	a, backend, err := dialRuntime(cmd)
	if err != nil {
		return err
	}
	defer a.close()
	publisher, err := backend.Publisher(session)
	if err != nil {
		return err
	}
	options.OnBadLine = reportBadLines(cmd, name)
	var result adapter.Result
	switch stream := runner.NewStream(ctx, stop, backend, session, publisher); {
	case follow:
		result, err = ingest.Follow(ctx, name, stream, options)
	case in.regular:
		result, err = ingest.Run(ctx, in, publisher, options)
	default:
		result, err = stream.Run(in, options)
	}
	in.close() // takes the progress bar away before the summary is printed
	if fenced := context.Cause(ctx); errors.Is(fenced, client.ErrFenced) {
		return fenced
	}

	// After a signal or an error, wait a little for the acknowledgement of what was already read.
	last, cancel := ingest.Linger(cmd.Context())
	defer cancel()
	if unsent := publisher.Close(last); unsent != nil && (err == nil || ctx.Err() != nil) {
		if errors.Is(unsent, context.Canceled) {
			return errors.New("interrupted before all events were acknowledged; publish the input again to add the rest")
		}
		return unsent
	}
	if err != nil {
		return err
	}
	if file, err := os.Stat(session); err == nil && file.Mode().IsRegular() && name == "" && result.Events == 0 {
		return fmt.Errorf("standard input was empty, and %q is a file; put the session's id before it", session)
	}
	stderr := cmd.ErrOrStderr()
	fmt.Fprintf(stderr, "published %s to %s\n", plural(result.Events, "event"), transcript.Clean(session))
	if result.MidTurn && !follow {
		fmt.Fprintln(stderr, "the input ends in mid-turn")
	} else if result.Held > 0 && result.Events == 0 {
		fmt.Fprintln(stderr, "the file ends before the run's first output; publish it again when it has grown, or use --follow")
	}
	return badLinesError(result)
}
