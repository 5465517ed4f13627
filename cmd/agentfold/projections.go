package main

import (
	"fmt"
	"io"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/worker/ops"
	"github.com/agentfold/agentfold/subjects"
)

func newProjectionsCommand() *cobra.Command {
	var asJSON, yes bool
	var drop string
	cmd := &cobra.Command{
		Use:   "projections [flags]",
		Short: "List your own projections and handlers, or drop one",
		Long: `List each version of your own projections and handlers: whether it has caught up, its workers and lag, and the
sessions that have stopped. With --drop, delete one version's bucket, after asking. Stop its workers first.`,
		Example: `  agentfold projections
  agentfold projections --json | jq '.[] | select(.name == "usage" and .version == 2) | .caughtUp'
  agentfold projections --drop usage_v1`,
		Args: cobra.NoArgs,
		RunE: withStore(func(cmd *cobra.Command, st *store.Store, _ []string) error {
			if cmd.Flags().Changed("drop") {
				return dropProjection(cmd, st, drop, yes)
			}
			all, err := ops.ReadProjections(cmd.Context(), st)
			return show(cmd, asJSON, all, err, printProjections)
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().StringVar(&drop, "drop", "", "delete this `NAME_vVERSION`")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	cmd.MarkFlagsMutuallyExclusive("json", "drop")
	return cmd
}

func dropProjection(cmd *cobra.Command, st *store.Store, name string, yes bool) error {
	p, err := subjects.ParseProjection(name)
	if err == nil && !yes {
		if err = ops.CheckDrop(cmd.Context(), st, p); err == nil {
			err = confirm(cmd, "Delete the bucket "+st.NS.ProjectionBucket(p)+"? If "+name+" runs again, it starts at the beginning of the log.")
		}
	}
	if err == nil {
		err = ops.DropProjection(cmd.Context(), st, p)
	}
	if err == nil {
		fmt.Fprintf(cmd.OutOrStdout(), "Dropped %s.\n", p)
	}
	return err
}

func printProjections(w io.Writer, all []ops.Projection) {
	if len(all) == 0 {
		fmt.Fprintln(w, "There are no projections. docs/projections.md shows how to write one.")
		return
	}
	fmt.Fprintln(w, "PROJECTION\tSTATE\tWORKERS\tSET ASIDE\tSIZE\tLAG")
	for _, p := range all {
		state := "behind"
		if p.CaughtUp {
			state = "caught up"
		}
		fmt.Fprintf(w, "%s\t%s\t%d\t%d\t%s\t%s\n", p.Projection, state, len(p.Workers), len(p.SetAside), humanize.IBytes(p.Bytes), describeLag(p.Lag))
	}
	for _, p := range all {
		for _, worker := range p.Workers {
			if worker.Problem != "" {
				fmt.Fprintf(w, "%s: %s is not ready: %s\n", p.Projection, cell(worker.ID), cell(worker.Problem))
			}
		}
		for _, session := range p.SetAside {
			if reason := p.Errors[session]; reason != "" {
				fmt.Fprintf(w, "%s has stopped for %s: %s\n", p.Projection, cell(session), cell(reason))
			}
		}
	}
}
