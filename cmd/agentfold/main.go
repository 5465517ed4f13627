// Command agentfold folds the events of AI agent runtimes into live UI state on NATS.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/agentfold/agentfold/internal/cli/transcript"
	"github.com/agentfold/agentfold/subjects"
)

// exitCode ends the program with that code and no message, for a command that has already said what is wrong.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprint("exit code ", int(c)) }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(run(ctx, newRootCommand()))
}

func run(ctx context.Context, root *cobra.Command) int {
	cmd, err := root.ExecuteContextC(ctx)
	if code, ok := errors.AsType[exitCode](err); ok || err == nil {
		return int(code)
	}
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		fmt.Fprintln(root.ErrOrStderr(), "agentfold: interrupted")
		return 130
	}
	fmt.Fprintln(root.ErrOrStderr(), "agentfold:", transcript.Clean(err.Error()))
	if cmd.Annotations["started"] == "" { // it never started, so the command line is wrong
		fmt.Fprintf(root.ErrOrStderr(), "Usage: %s\nRun \"%s --help\" for examples.\n", cmd.UseLine(), cmd.CommandPath())
		return 2
	}
	return 1
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "agentfold",
		Short: "Fold the events of AI agents into live UI state, on NATS",
		Long: `agentfold keeps the events that AI agent runtimes publish, and folds each session into the state that a UI shows.

Settings come from AGENTFOLD_ variables; a flag wins over its variable. docs/settings.md lists them all.`,
		Example: `  agentfold serve --demo
  agentfold publish --format claude s1 run.jsonl
  agentfold get s1`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if err := cmd.ValidateFlagGroups(); err != nil { // cobra would check them only after this
				return err
			}
			cmd.Annotations = map[string]string{"started": "yes"}
			return nil
		},
	}
	settingFlag(root.PersistentFlags(), "NATS_URL", `the NATS servers, separated by commas (default: that of "agentfold serve")`)
	settingFlag(root.PersistentFlags(), "NATS_CONTEXT", `a context of the nats CLI, which gives the servers and the credentials`)
	settingFlag(root.PersistentFlags(), "NATS_DOMAIN", `the JetStream domain that holds the streams, when connecting through a leaf node`)
	settingFlag(root.PersistentFlags(), "NAMESPACE", `the prefix of every subject, stream and bucket (default "agent")`)
	settingFlag(root.PersistentFlags(), "LOG_LEVEL", `debug, info, warn or error (default "info")`)
	root.AddCommand(
		newAnswerCommand(), newBackupCommand(), newDeleteCommand(), newForkCommand(), newGatewayCommand(), newGetCommand(),
		newInboxCommand(), newProjectCommand(), newProjectionsCommand(), newPublishCommand(), newRebuildCommand(), newReplayCommand(),
		newRestoreCommand(), newRunCommand(), newServeCommand(), newSessionsCommand(), newSetCommand(), newStatusCommand(),
		newTokenCommand(), newVerifyCommand(), newWatchCommand(), newWatchdogCommand(), newWorkerCommand(),
	)
	return root
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

var optionalSession = cobra.MatchAll(cobra.MaximumNArgs(1), func(_ *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	return subjects.CheckSession(args[0]) // an empty one, from an unset shell variable, must not select all sessions
})

var oneSession = cobra.MatchAll(cobra.ExactArgs(1), optionalSession)
