package main

import (
	"github.com/spf13/cobra"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/web/auth"
)

func newSetCommand() *cobra.Command {
	var (
		title            string
		pinned, archived bool
		labels           []string
	)
	cmd := &cobra.Command{
		Use:   "set [flags] SESSION",
		Short: "Rename, pin, archive or label a session",
		Example: `  agentfold set s1 --title "Release notes" --pinned
  agentfold set s1 --archived=false --labels docs,urgent`,
		Args: oneSession,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			_, err := c.EditSession(cmd.Context(), args[0], client.SessionEdit{
				Title: ifGiven(cmd, "title", &title), Pinned: ifGiven(cmd, "pinned", &pinned), Archived: ifGiven(cmd, "archived", &archived),
				Labels: ifGiven(cmd, "labels", &labels), By: auth.LocalUser,
			})
			return explainNoSession(err, args[0])
		}),
	}
	cmd.Flags().StringVar(&title, "title", "", `the title; "" brings the runtime's back`)
	cmd.Flags().BoolVar(&pinned, "pinned", false, "list it first")
	cmd.Flags().BoolVar(&archived, "archived", false, "leave it out of the plain list")
	cmd.Flags().StringSliceVar(&labels, "labels", nil, "all its labels, separated by commas")
	return cmd
}

func ifGiven[T any](cmd *cobra.Command, flag string, value *T) *T {
	if !cmd.Flags().Changed(flag) {
		return nil
	}
	return value
}
