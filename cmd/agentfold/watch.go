package main

import (
	"context"
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/cli/transcript"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

func newWatchCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "watch [flags] SESSION",
		Short: "Follow a session's transcript",
		Long:  "Print a session and then all that happens in it, until interrupted. The session need not exist yet.",
		Example: `  agentfold watch s1
  agentfold watch --json s1 | jq .patch.runtime.status`,
		Args: oneSession,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			err := watchSession(cmd.Context(), c, args[0], cmd.OutOrStdout(), asJSON)
			if cmd.Context().Err() != nil {
				return nil // an interrupt is how it ends
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, `print JSON Lines: each has a "cursor", and a "snapshot" to start over from or a "patch"`)
	return cmd
}

func watchSession(ctx context.Context, c *client.Client, session string, out io.Writer, asJSON bool) (err error) {
	printer := transcript.New(out)
	defer func() { err = errors.Join(err, printer.Close()) }()
	var shown snapshot.Cursor
	var rewinds int64
	for update, err := range c.Watch(ctx, session, client.WatchOptions{Whole: true}) {
		switch {
		case err != nil:
		case asJSON:
			err = printLine(out, struct {
				Cursor   string            `json:"cursor"`
				Snapshot *snapshot.Head    `json:"snapshot,omitempty"`
				Patch    *projection.Patch `json:"patch,omitempty"`
			}{update.Cursor, update.Snapshot, update.Patch})
		default:
			now, _ := snapshot.ParseCursor(update.Cursor)
			patch := update.Patch
			if head := update.Snapshot; head != nil {
				if patch = head.State.Patch(); head.Deleted {
					printer.Restart("the session was deleted")
				} else if shown.Count > 0 && now.History != shown.History {
					printer.Restart("the session was rebuilt, and is shown anew")
				} else if shown.Count > 0 && head.State.Runtime.Rewind.Count != rewinds {
					printer.Restart("the session was rewound, and is shown anew")
				}
			}
			if patch.Runtime != nil {
				rewinds = patch.Runtime.Rewind.Count
			}
			shown, err = now, printer.Apply(patch)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
