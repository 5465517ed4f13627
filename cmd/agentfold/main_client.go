package main

import (
	"github.com/spf13/cobra"

	"github.com/agentfold/agentfold/client"
)

// client wraps the app's connection. The caller closes it before the app.
func (a *app) client() (*client.Client, error) {
	return client.New(a.conn, client.Config{Namespace: a.settings.Namespace})
}

// withClient makes a RunE of a function that needs a client.
func withClient(run func(cmd *cobra.Command, a *app, c *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return connected(func(cmd *cobra.Command, a *app, args []string) error {
		c, err := a.client()
		if err != nil {
			return err
		}
		defer c.Close()
		return run(cmd, a, c, args)
	})
}
