package main

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/agentfold/agentfold/internal/cli/transcript"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/worker/ops"
)

func newStatusCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status [flags] [SESSION]",
		Short: "Show the workers, lag and sizes, or explain one session",
		Long: `Show the workers and their partitions, the lag, the prompts that wait, the sizes and replicas of the streams, and how
many events were not applied.

With a SESSION, fold its log again and show its worker, lag, epochs and leases, and the newest events that were not
applied, each with its reason. Neither form needs a running worker.`,
		Example: `  agentfold status
  agentfold status s1
  agentfold status --json | jq .lag.seconds`,
		Args: optionalSession,
		RunE: withStore(func(cmd *cobra.Command, st *store.Store, args []string) error {
			if len(args) == 1 {
				s, err := ops.ReadSession(cmd.Context(), st, args[0])
				return show(cmd, asJSON, s, err, printSessionStatus)
			}
			s, err := ops.ReadStatus(cmd.Context(), st)
			return show(cmd, asJSON, s, err, printStatus)
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func printStatus(w io.Writer, s *ops.Status) {
	fmt.Fprintf(w, "Namespace\t%s, %s\n", s.Namespace, plural(s.Partitions, "partition"))
	fmt.Fprintf(w, "Sessions\t%d\n", s.Sessions)
	fmt.Fprintf(w, "Events\t%d applied, %d invalid, %d fenced, %s\n",
		s.Events, s.Invalid, s.Fenced, plural(s.Duplicates, "duplicate"))
	fmt.Fprintf(w, "Lag\t%s\n", describeLag(s.Lag))
	if s.Waiting.Prompts == 0 {
		fmt.Fprintln(w, "Waiting\tno prompt")
	} else {
		fmt.Fprintf(w, "Waiting\t%s, %d ready for a runtime, the oldest for %.1f s\n", plural(s.Waiting.Prompts, "prompt"), s.Waiting.Ready, s.Waiting.Seconds)
	}
	if len(s.SetAside) > 0 {
		fmt.Fprintf(w, "Set aside\t%s: %s\n", plural(len(s.SetAside), "session"), cell(strings.Join(s.SetAside, ", ")))
	}
	fmt.Fprintln(w)
	if len(s.Workers) == 0 {
		fmt.Fprintln(w, `No worker is running, so snapshots stand still. Start one with "agentfold worker".`)
	} else {
		fmt.Fprintln(w, "WORKER\tUP\tSESSIONS\tMESSAGES BEHIND\tPARTITIONS")
		for _, worker := range s.Workers {
			fmt.Fprintf(w, "%s\t%s\t%d\t%d\t%d: %s\n", cell(worker.ID), time.Since(worker.Started).Round(time.Second),
				worker.Sessions, worker.Lag, len(worker.Partitions), numberRanges(worker.Partitions))
		}
		for _, worker := range s.Workers {
			if worker.Problem != "" {
				fmt.Fprintf(w, "%s is not ready: %s\n", cell(worker.ID), cell(worker.Problem))
			}
		}
		if len(s.Unowned) > 0 {
			fmt.Fprintf(w, "No worker has the partitions %s.\n", numberRanges(s.Unowned))
		}
	}
	if len(s.Projections) > 0 {
		fmt.Fprintln(w)
		printProjections(w, s.Projections)
	}
	fmt.Fprintln(w, "\nSTREAM\tMESSAGES\tSIZE\tREPLICAS\tLEADER")
	for _, stream := range s.Streams {
		if stream.Missing {
			fmt.Fprintf(w, "%s\t-\t-\t-\tmissing; a worker creates it\n", stream.Name)
			continue
		}
		size := humanize.IBytes(stream.Bytes)
		if stream.MaxBytes > 0 {
			size += " of " + humanize.IBytes(uint64(stream.MaxBytes))
		}
		fmt.Fprintf(w, "%s\t%d\t%s\t%d of %d current\t%s\n",
			stream.Name, stream.Messages, size, stream.Current, stream.Replicas, cmp.Or(cell(stream.Leader), "-"))
	}
}

func describeLag(lag ops.Lag) string {
	if lag.Messages == 0 {
		return "none"
	}
	text := fmt.Sprintf("%s in %s, %.1f s", plural(lag.Events, "event"), plural(lag.Messages, "message"), lag.Seconds)
	if lag.Estimated {
		return "about " + text
	}
	return text
}

// numberRanges writes sorted numbers as "0-3,7".
func numberRanges(numbers []int) string {
	var ranges []string
	for start := 0; start < len(numbers); {
		end := start
		for end+1 < len(numbers) && numbers[end+1] == numbers[end]+1 {
			end++
		}
		text := strconv.Itoa(numbers[start])
		if end > start {
			text += "-" + strconv.Itoa(numbers[end])
		}
		ranges, start = append(ranges, text), end+1
	}
	return strings.Join(ranges, ",")
}

func printSessionStatus(w io.Writer, s *ops.SessionStatus) {
	fmt.Fprintf(w, "Session\t%s\n", cell(s.SessionID))
	if s.Snapshot != nil && s.Snapshot.Deleted && s.Lag.Messages == 0 {
		fmt.Fprintf(w, "Status\tdeleted at %s\n", stamp(s.Snapshot.Log.Origin))
	} else {
		fmt.Fprintf(w, "Status\t%s (hydration: %s)\n", s.Runtime.Status, s.Hydration.Status)
	}
	fmt.Fprintf(w, "Worker\t%s (partition %d)\n", cmp.Or(cell(s.Worker), "no worker is running for it"), s.Partition)
	fmt.Fprintf(w, "Lag\t%s\n", describeLag(s.Lag))
	if head := s.Snapshot; head != nil {
		fmt.Fprintf(w, "Snapshot\tgeneration %d, projector %d, cursor %s, written at %s\n", head.Generation, head.Projector, cell(head.Cursor), stamp(head.UpdatedAt))
	} else {
		fmt.Fprintf(w, "Snapshot\t%s\n", cell(s.SnapshotError))
	}
	h := s.Hydration
	fmt.Fprintf(w, "Events\t%d applied, %d invalid, %d fenced, %d late, %s\n", h.EventCount, h.Invalid, h.Fenced, h.Late, plural(h.Duplicates, "duplicate"))
	if s.Trimmed {
		fmt.Fprintln(w, "\nThe log has lost some of this session. What is shown here covers only the rest.")
	}
	if len(s.Epochs) > 0 {
		fmt.Fprintln(w, "\nEPOCH\tLABEL\tOPENED\tEVENTS")
	}
	for _, e := range s.Epochs {
		fmt.Fprintf(w, "%d\t%s\t%s\t%d\n", e.Number, cell(e.Label.String()), stamp(e.Opened), e.Events)
	}
	if len(s.Leases) > 0 {
		fmt.Fprintln(w, "\nRUNTIME\tLEASE")
	}
	for _, l := range s.Leases {
		state := "runs until " + stamp(l.Expires)
		if l.Expires.Before(time.Now()) {
			state = "ran out at " + stamp(l.Expires)
		} else if l.Lost {
			state = "was given up"
		}
		fmt.Fprintf(w, "%s\t%s\n", cmp.Or(cell(l.RuntimeID), "(unnamed)"), state)
	}
	if len(s.Rejections) > 0 {
		fmt.Fprintln(w, "\nNOT APPLIED\tIN THE LOG\tTYPE\tID\tREASON")
	}
	for _, r := range s.Rejections {
		fmt.Fprintf(w, "%s\t%d.%d\t%s\t%s\t%s\n", r.Verdict, r.Seq, r.Index,
			cmp.Or(transcript.Line(r.Type, 30), "-"), cmp.Or(transcript.Line(r.EventID, 40), "-"), cell(r.Reason))
	}
	if s.OmittedRejections > 0 {
		fmt.Fprintf(w, "The list has only the newest of each kind, and leaves out %s.\n", plural(s.OmittedRejections, "older event"))
	}
}
