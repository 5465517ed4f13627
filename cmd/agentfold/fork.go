package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/web/auth"
)

func newForkCommand() *cobra.Command {
	options := client.ForkOptions{By: auth.LocalUser}
	cmd := &cobra.Command{
		Use:   "fork [flags] SOURCE TARGET",
		Short: "Start a new session with a copy of another's history",
		Long: `Copy a session's history into a new session. The fork appears whole or not at all, starts at zero cost, runs none of
the copied prompts, and survives the deletion of its source. It needs no running worker.`,
		Example: `  agentfold fork s1 s1-copy
  agentfold fork s1 other-way --at msg_17`,
		Args: cobra.ExactArgs(2),
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			if err := c.Fork(cmd.Context(), args[0], args[1], options); err != nil {
				return explainNoSession(err, args[0])
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "Forked %q into %q.\n", args[0], args[1])
			return err
		}),
	}
	cmd.Flags().StringVar(&options.At, "at", "", "end the fork at this cursor, or with this message's turn; by default it has everything")
	return cmd
}
