package main

import (
	"bufio"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/worker/ops"
)

func newDeleteCommand() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "delete [flags] SESSION",
		Short: "Delete a session for good",
		Long: `Remove a session's events, snapshot, stored payloads, inbox and read marks, after asking. It returns once they are gone,
and needs no running worker.

A marker with the session's id remains, so that a worker that still held the session cannot bring it back, and the
runtime that had it open is fenced. New events under the same id start an empty session.`,
		Example: `  agentfold replay --raw s1 > s1.jsonl && agentfold delete s1
  agentfold delete --yes s1`,
		Args: oneSession,
		RunE: withStore(func(cmd *cobra.Command, st *store.Store, args []string) error {
			head, err := ops.Find(cmd.Context(), st, args[0])
			if err != nil {
				return err
			}
			if !yes {
				what := fmt.Sprintf("%q", args[0])
				if head.Generation > 0 && !head.Deleted {
					what += fmt.Sprintf(" (%s, %s)", cell(string(head.State.Runtime.Status)), plural(head.State.Hydration.EventCount, "event"))
				}
				if err := confirm(cmd, "Delete the session "+what+"? This cannot be undone."); err != nil {
					return err
				}
			}
			if err := ops.Delete(cmd.Context(), st, args[0]); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Deleted %q.\n", args[0])
			return nil
		}),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}

// confirm returns nil only if the user says yes.
func confirm(cmd *cobra.Command, question string) error {
	fmt.Fprint(cmd.ErrOrStderr(), question, " [y/N] ")
	answer := make(chan string, 1)
	go func() { // a read of standard input does not end with the context
		line, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n')
		answer <- line
	}()
	select {
	case <-cmd.Context().Done():
		return cmd.Context().Err()
	case line := <-answer:
		if word := strings.ToLower(strings.TrimSpace(line)); word == "y" || word == "yes" {
			return nil
		}
		if !strings.HasSuffix(line, "\n") {
			fmt.Fprintln(cmd.ErrOrStderr())
		}
		return errors.New("nothing was deleted; answer y, or pass --yes")
	}
}
