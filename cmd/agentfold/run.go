package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/agentfold/agentfold/internal/cli/runner"
	"github.com/agentfold/agentfold/internal/write/pool"
	"github.com/agentfold/agentfold/projection"
)

func newRunCommand() *cobra.Command {
	options := runner.Options{AgentHeader: http.Header{}}
	var headers []string
	cmd := &cobra.Command{
		Use:   "run (SESSION | --prefix P | --all) --format F [flags] -- COMMAND...",
		Short: "Run an agent for each session that has work",
		Long: `Run is a pool of runtimes with no code. It starts COMMAND for a session when a prompt waits, feeds it prompts, answers
and cancels, and publishes what it prints. Start any number of replicas: each prompt runs on one of them.

COMMAND is stopped when it is idle, when its session goes to another runtime, and when run dies. The next one resumes
the conversation. On SIGTERM, run takes no more work and lets the running turns finish.`,
		Example: `  agentfold run --all --format claude -- claude
  agentfold run --prefix acme. --format acp -- codex-acp
  agentfold run --all --format agui --agent-url http://127.0.0.1:8000/agent
  agentfold run s1 --format events -- python3 agent.py`,
		Args: func(cmd *cobra.Command, args []string) error {
			scope := &options.Scope
			if scope.Sessions = args; cmd.ArgsLenAtDash() >= 0 {
				scope.Sessions, options.Command = args[:cmd.ArgsLenAtDash()], args[cmd.ArgsLenAtDash():]
			}
			if named := len(scope.Sessions); named > 1 || (named == 1) == (scope.All || scope.Prefix != "") || scope.All && scope.Prefix != "" {
				return errors.New(`name one SESSION, a --prefix or --all, and put "--" before the agent's command`)
			} else if named == 0 {
				scope.Sessions = nil
			}
			for _, header := range headers {
				name, value, found := strings.Cut(header, ":")
				if !found {
					return errors.New(`--agent-header must look like "Name: value"`)
				}
				options.AgentHeader.Add(strings.TrimSpace(name), strings.TrimSpace(value))
			}
			return cmp.Or(optionalSession(cmd, scope.Sessions), options.Check())
		},
		RunE: untilStopped(func(cmd *cobra.Command, _ []string) error {
			a, backend, err := dialRuntime(cmd)
			if err != nil {
				return err
			}
			defer a.close()
			options.Name, options.Log = options.Format, a.log
			fmt.Fprintln(cmd.ErrOrStderr(), "waiting for prompts; send one in the inspector, or with: agentfold answer SESSION --prompt TEXT --wait")
			return runner.Run(cmd.Context(), backend, options)
		}),
	}
	flags := cmd.Flags()
	flags.BoolVar(&options.Scope.All, "all", false, "serve every session, new ones included")
	flags.StringVar(&options.Scope.Prefix, "prefix", "", "serve the sessions under this prefix, as a token's prefix covers them")
	flags.StringVar(&options.Format, "format", "", "what the agent speaks: "+strings.Join(runner.Formats(), ", "))
	flags.StringVar(&options.AgentURL, "agent-url", "", "with --format agui, the server to call in place of a COMMAND")
	flags.StringArrayVar(&headers, "agent-header", nil, `a header for that server, as "Name: value"; may be repeated`)
	flags.IntVar(&options.Concurrency, "concurrency", pool.DefaultConcurrency, "how many sessions this replica serves at once")
	flags.IntVar(&options.MaxAttempts, "max-attempts", 1, "above 1, a turn runs again if its replica dies, so its tools may run twice")
	flags.DurationVar(&options.Idle, "idle", time.Minute, "how long COMMAND is kept after its last work")
	flags.DurationVar(&options.Drain, "drain", 20*time.Second, "how long running turns get to finish after SIGTERM")
	flags.DurationVar(&options.Lease, "lease", projection.DefaultLease, "how long after this replica dies its turns are interrupted")
	_ = cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(runner.Formats(), cobra.ShellCompDirectiveNoFileComp))
	gatewayFlags(cmd)
	return cmd
}

func newWatchdogCommand() *cobra.Command {
	return &cobra.Command{Use: runner.WatchdogCommand, Hidden: true, Args: cobra.NoArgs, Run: func(*cobra.Command, []string) { runner.Watchdog(os.Stdin) }}
}
