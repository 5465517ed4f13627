package main

import (
	"context"
	"fmt"
	"io"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/agentfold/agentfold/internal/cli/settings"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/worker/ops"
)

func newRebuildCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rebuild [flags] [SESSION]",
		Short: "Fold the log again into new snapshots",
		Long: `Fold one session, or all, again from the log. Use it after "agentfold verify" has found a difference, or to bring
all sessions to a new projector at once.

Publishers and workers go on meanwhile, and none is needed. Readers keep each old snapshot until the new one has caught
up; its generation then rises. It is safe to interrupt. A snapshot that holds events which the log has lost is kept,
and makes the exit code 1.`,
		Example: `  agentfold rebuild s1
  agentfold rebuild --memory 1GiB`,
	}
	return sweepCommand(cmd, "rebuilding", ops.Rebuild, func(w io.Writer, r *ops.Report) {
		fmt.Fprintf(w, "Rebuilt %s.\n", plural(r.Sessions-len(r.Problems), "session"))
		if len(r.Problems) > 0 {
			fmt.Fprintf(w, "%s could not be rebuilt.\n", plural(len(r.Problems), "session"))
		}
	})
}

// sweepCommand adds the flags and the RunE that rebuild and verify share. The command exits with 1 if any session has a problem.
func sweepCommand(cmd *cobra.Command, doing string, sweep func(context.Context, *store.Store, ops.Options) (*ops.Report, error), sum func(io.Writer, *ops.Report)) *cobra.Command {
	var asJSON bool
	memory := settings.Bytes(ops.DefaultMemoryBytes)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().TextVar(&memory, "memory", memory, "the `size` of the sessions folded at once; the rest take another pass over the log")
	cmd.Args = optionalSession
	cmd.RunE = withStore(func(cmd *cobra.Command, st *store.Store, args []string) error {
		tuneGC(3 * int64(memory))
		bar := newProgressBar(1, true, progressbar.OptionSetDescription(doing))
		shown := 0
		options := ops.Options{MemoryBytes: int64(memory), Progress: func(pass int, read, total uint64) {
			if pass != shown {
				bar.Reset()
				bar.ChangeMax64(int64(total) + 1) // the extra step keeps the bar unfinished until the last snapshots are done
				if shown = pass; pass > 1 {
					bar.Describe(fmt.Sprint(doing, ", pass ", pass))
				}
			}
			_ = bar.Set64(int64(read))
		}}
		if len(args) == 1 {
			options.Session = args[0]
		}
		report, err := sweep(cmd.Context(), st, options)
		_ = bar.Clear()
		err = show(cmd, asJSON, report, err, func(w io.Writer, r *ops.Report) {
			for _, problem := range r.Problems {
				for _, detail := range problem.Details {
					fmt.Fprintf(w, "%s: %s\n", cell(problem.SessionID), cell(detail))
				}
			}
			sum(w, r)
		})
		if err == nil && len(report.Problems) > 0 {
			return exitCode(1)
		}
		return err
	})
	return cmd
}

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
