package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/agentfold/agentfold/internal/worker/ops"
)

func newVerifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify [flags] [SESSION]",
		Short: "Compare snapshots with a fresh fold of the log",
		Long: `Fold one session, or all, again from the log, and name every place in which a snapshot differs. It writes nothing, and
can run beside publishers and workers. The exit code is 1 if a snapshot differs or cannot be checked. A snapshot of an
older projector is checked only for damage.`,
		Example: `  agentfold verify
  agentfold verify s1 || agentfold rebuild s1`,
	}
	return sweepCommand(cmd, "verifying", ops.Verify, func(w io.Writer, r *ops.Report) {
		differ := 0
		for _, problem := range r.Problems {
			if problem.Rebuild {
				differ++
			}
		}
		fmt.Fprintf(w, "Verified %s: %d with differences, %d that cannot be checked.\n", plural(r.Sessions, "session"), differ, len(r.Problems)-differ)
		if r.Outdated > 0 {
			fmt.Fprintf(w, "Whole, but written by an older projector: %s. Workers upgrade them; \"agentfold rebuild\" does it now.\n", plural(r.Outdated, "session"))
		}
		if differ > 0 {
			fmt.Fprintln(w, `Repair them with "agentfold rebuild SESSION", or "agentfold rebuild" for all.`)
		}
	})
}
