package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/cli/transcript"
	"github.com/agentfold/agentfold/internal/worker/fleet"
	"github.com/agentfold/agentfold/snapshot"
)

func newGetCommand() *cobra.Command {
	var asJSON bool
	var at string
	cmd := &cobra.Command{
		Use:   "get [flags] SESSION",
		Short: "Print a session's transcript, or its whole snapshot",
		Long:  "Print a session once its snapshot holds all that was published before the call, which takes a running worker.",
		Example: `  agentfold get s1
  agentfold get --json s1 | jq .state.tools
  agentfold get --at 10m s1
  agentfold get --at 2026-05-04T09:30:00Z s1`,
		Args: oneSession,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			var head *snapshot.Head
			var err error
			if cmd.Flags().Changed("at") {
				head, err = snapshotAt(cmd.Context(), c, args[0], at)
			} else if err = awaitWorker(cmd, c, args[0]); err == nil && asJSON {
				return explainNoSession(streamSnapshot(cmd, c, args[0]), args[0])
			} else if err == nil {
				head, err = c.Snapshot(cmd.Context(), args[0])
			}
			switch {
			case err != nil:
				return explainNoSession(err, args[0])
			case asJSON:
				return printJSON(cmd.OutOrStdout(), head)
			}
			return transcript.Write(cmd.OutOrStdout(), &head.State)
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the snapshot, with its pages joined")
	cmd.Flags().StringVar(&at, "at", "", "the state at a past cursor, at an RFC 3339 time, or a duration ago")
	return cmd
}

// streamSnapshot prints a session as printJSON would, without holding it in memory.
func streamSnapshot(cmd *cobra.Command, c *client.Client, session string) error {
	r, w := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := c.WriteSnapshot(cmd.Context(), session, w)
		w.CloseWithError(err)
		written <- err
	}()
	err := jsonx.CopyIndented(transcript.JSONWriter(cmd.OutOrStdout()), r)
	r.CloseWithError(err)
	return cmp.Or(<-written, err)
}

func explainNoSession(err error, session string) error {
	if errors.Is(err, client.ErrNoSession) {
		return fmt.Errorf(`there is no session %q; "agentfold sessions" lists them`, session)
	}
	return err
}

func snapshotAt(ctx context.Context, c *client.Client, session, when string) (*snapshot.Head, error) {
	at := client.At{Cursor: when}
	if moment, err := time.Parse(time.RFC3339Nano, when); err == nil {
		at = client.At{Time: moment}
	} else if ago, err := time.ParseDuration(when); err == nil {
		at = client.At{Time: time.Now().Add(-ago.Abs())}
	} else if _, err := snapshot.ParseCursor(when); err != nil {
		return nil, errors.New("--at takes a cursor, a time such as 2026-05-04T09:30:00Z, or a duration such as 10m")
	}
	return c.SnapshotAt(ctx, session, at)
}

// awaitWorker waits until the session's snapshot is up to date. It prints a notice if that is slow, and fails if no
// worker is running.
func awaitWorker(cmd *cobra.Command, c *client.Client, session string) error {
	const round, roundsWithoutWorker = 2 * time.Second, 2 // long enough for a worker that is just starting
	ctx, cancel := context.WithCancel(cmd.Context())
	defer cancel()
	folded := make(chan error, 1)
	go func() { folded <- c.Await(ctx, session) }()
	for emptyRounds, notified := 0, false; emptyRounds < roundsWithoutWorker; {
		select {
		case err := <-folded:
			return err
		case <-time.After(round):
		}
		workers, err := fleet.Ask(ctx, c.Conn(), c.Namespace(), round)
		switch {
		case err != nil: // Await reports an outage, and a user who may not ask can still wait
		case len(workers) == 0:
			emptyRounds++
		case !notified:
			fmt.Fprintln(cmd.ErrOrStderr(), `agentfold: waiting for the workers to catch up; "agentfold status" shows their lag`)
			emptyRounds, notified = 0, true
		default:
			emptyRounds = 0
		}
	}
	select {
	case err := <-folded:
		return err
	default:
		return fmt.Errorf(`session %q has events that are not in its snapshot, and no worker is running; start "agentfold worker" or "agentfold serve"`, session)
	}
}
