package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/cli/transcript"
	"github.com/agentfold/agentfold/internal/read/replay"
	"github.com/agentfold/agentfold/snapshot"
)

func newReplayCommand() *cobra.Command {
	var request client.ReplayRequest
	var epoch string
	var asJSON, raw bool
	cmd := &cobra.Command{
		Use:   "replay [flags] SESSION",
		Short: "Print a session's events",
		Long: `Print a session's events in the order in which they applied, without duplicates, fenced events, lease events or
requests that have ended. With --raw, print its whole log as JSON Lines, which give the same views when published elsewhere.`,
		Example: `  agentfold replay s1
  agentfold replay --json --last-seq 40 s1
  agentfold replay --raw s1 | agentfold publish s1-copy`,
		Args: cobra.MatchAll(oneSession, func(*cobra.Command, []string) error {
			if request.LastSeq < 0 || request.Limit < 0 || request.Limit > replay.MaxEvents {
				return fmt.Errorf("--last-seq cannot be negative, and --limit must be from 1 to %d", replay.MaxEvents)
			}
			return nil
		}),
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			if raw {
				return explainNoSession(c.Export(cmd.Context(), args[0], transcript.JSONWriter(cmd.OutOrStdout())), args[0])
			}
			request.Epoch = envelope.ParseEpoch(epoch)
			return explainNoSession(printReplay(cmd, c, args[0], request, asJSON), args[0])
		}),
	}
	flags := cmd.Flags()
	flags.Int64Var(&request.LastSeq, "last-seq", 0, "start after this sequence of the current epoch")
	flags.StringVar(&request.InstanceID, "instance-id", "", "the runtime whose sequence that is; other runtimes are left out")
	flags.StringVar(&epoch, "epoch", "", "the epoch of that sequence")
	flags.StringVar(&request.Cursor, "cursor", "", "start after this cursor")
	flags.IntVar(&request.Limit, "limit", 0, "print one page of at most this many events")
	flags.BoolVar(&asJSON, "json", false, "print the reply that NATS and HTTP give, with all its pages joined")
	flags.BoolVar(&raw, "raw", false, "print the whole log, unfiltered")
	cmd.MarkFlagsMutuallyExclusive("last-seq", "cursor")
	for _, filter := range []string{"last-seq", "instance-id", "epoch", "cursor", "limit"} {
		cmd.MarkFlagsMutuallyExclusive("raw", filter)
	}
	return cmd
}

// printReplay holds one page at a time, however long the session is.
func printReplay(cmd *cobra.Command, c *client.Client, session string, request client.ReplayRequest, asJSON bool) error {
	page, err := c.Replay(cmd.Context(), session, request)
	if err != nil {
		return err
	}
	if cursor, _ := snapshot.ParseCursor(page.Cursor); cursor.Count == 0 {
		if _, err := c.SnapshotAt(cmd.Context(), session, client.At{Time: time.Now()}); errors.Is(err, client.ErrNoSession) {
			return err
		}
	}
	out := bufio.NewWriter(cmd.OutOrStdout())
	defer out.Flush()
	separator, write := "\n", replayTable(out)
	if asJSON {
		fmt.Fprint(out, `{"events":[`)
		write = func(event json.RawMessage) {
			fmt.Fprintf(out, "%s%s", separator, transcript.CleanJSON(event))
			separator = ",\n"
		}
	}
	gap, reset := page.Gap, page.Reset
	if reset {
		request.InstanceID = "" // that runtime belonged to the replaced epoch
	}
	for {
		for _, event := range page.Events {
			write(event)
		}
		if !page.More || request.Limit > 0 {
			break
		}
		if page, err = c.Replay(cmd.Context(), session, client.ReplayRequest{Cursor: page.Cursor, InstanceID: request.InstanceID}); err != nil {
			return err
		}
		if gap = gap || page.Gap; page.Reset {
			return errors.New("the session was rebuilt or deleted during the replay; run it again")
		}
	}
	if page.Events, page.Gap, page.Reset = nil, gap, reset; asJSON {
		rest := jsonx.Value(jsonx.Must(page)).Object().Set("events", nil).Append(nil)
		fmt.Fprintf(out, "\n],%s\n", transcript.CleanJSON(rest[1:]))
		return out.Flush()
	}
	if reset {
		fmt.Fprintln(out, "-- the epoch or the history has changed, so the replay started over")
	}
	if gap {
		fmt.Fprintln(out, `-- the log no longer has all of these events; "agentfold get" has their effect`)
	}
	fmt.Fprintf(out, "-- epoch %d, %d pending; go on with --cursor %s\n", page.Epoch, len(page.Pending), page.Cursor)
	return out.Flush()
}

// replayTable has columns of fixed widths, so that each row can be printed as it comes.
func replayTable(out io.Writer) func(json.RawMessage) {
	const row = "%-19s  %6s  %-22s  %s\n"
	var decoder envelope.Decoder
	var epoch envelope.Epoch
	hasHeader := false
	return func(event json.RawMessage) {
		if !hasHeader {
			fmt.Fprintf(out, row, "TIME", "SEQ", "TYPE", "PAYLOAD")
			hasHeader = true
		}
		e, sequence := decoder.Decode(event), "-"
		if !e.Epoch.IsZero() && e.Epoch != epoch { // sequences restart in a new epoch, and would otherwise look like duplicates
			if !epoch.IsZero() {
				fmt.Fprintf(out, "-- epoch %s\n", transcript.Line(e.Epoch.String(), 40))
			}
			epoch = e.Epoch
		}
		if e.Sequenced() {
			sequence = fmt.Sprint(e.Sequence)
		}
		fmt.Fprintf(out, row, stamp(e.Timestamp), sequence, transcript.Line(e.Type, 40), transcript.Line(cmp.Or(string(e.Payload), e.Title), 100))
	}
}
