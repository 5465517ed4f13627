package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/cli/transcript"
	"github.com/agentfold/agentfold/internal/read/list"
	"github.com/agentfold/agentfold/internal/web/auth"
)

func newSessionsCommand() *cobra.Command {
	var query client.SessionQuery
	var asJSON, watch bool
	cmd := &cobra.Command{
		Use:   "sessions",
		Short: "List the sessions, the pinned first and then by latest activity",
		Example: `  agentfold sessions
  agentfold sessions --filter needs-me --watch
  agentfold sessions --prefix acme. --limit 1000 --json`,
		Args: cobra.NoArgs,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			out := cmd.OutOrStdout()
			for page, err := range c.WatchSessions(cmd.Context(), query) {
				switch {
				case err != nil:
				case asJSON && watch:
					err = printLine(out, page)
				case asJSON:
					err = printJSON(out, page)
				default:
					err = printSessions(out, page, watch)
				}
				if err != nil || !watch {
					return err
				}
			}
			if watch { // an interrupt is how it ends
				return nil
			}
			return cmd.Context().Err()
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&query.Filter, "filter", "", "needs-me (an action is pending), unread, active or archived")
	flags.StringVar(&query.Search, "search", "", "only the sessions with all these words in their id or title")
	flags.StringVar(&query.Label, "label", "", "only the sessions with this label")
	flags.StringVar(&query.Prefix, "prefix", "", "only the ids that start with this")
	flags.IntVar(&query.Limit, "limit", list.DefaultLimit, "how many to list, at most 1000")
	flags.StringVar(&query.After, "after", "", "go on where an earlier page ended")
	flags.StringVar(&query.User, "user", auth.LocalUser, "whose read marks count")
	flags.BoolVarP(&watch, "watch", "w", false, "print the list again whenever it changes")
	flags.BoolVar(&asJSON, "json", false, "print JSON; with --watch, a line for each change")
	return cmd
}

func printSessions(w io.Writer, page *client.SessionPage, watch bool) error {
	var screen bytes.Buffer
	if file, ok := w.(*os.File); watch && ok && term.IsTerminal(int(file.Fd())) {
		screen.WriteString("\x1b[H\x1b[2J")
	} else if watch {
		screen.WriteString("\n")
	}
	table := tabwriter.NewWriter(&screen, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "SESSION\tSTATUS\tLAST ACTIVITY\tEVENTS\tPENDING\tBACKGROUND\tUNREAD\tCOST\tTITLE")
	for _, s := range page.Sessions {
		id, unread, cost := s.SessionID, "-", "-"
		if s.CostUSD > 0 {
			cost = fmt.Sprintf("$%.2f", s.CostUSD)
		}
		if strings.ContainsFunc(id, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }) {
			id = strconv.Quote(id)
		}
		if s.Unread {
			unread = "yes"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%d\t%d\t%s\t%s\t%s\n", id, transcript.Line(string(s.Status), 20), stamp(s.LastActivity),
			s.EventCount, s.PendingActions, s.BackgroundWork, unread, cost, transcript.Line(cmp.Or(s.Title, s.Preview), 50))
	}
	_ = table.Flush() // into memory
	if page.Next != "" {
		fmt.Fprintf(&screen, "%d of %d; for the next page add --after %s\n", len(page.Sessions), page.Total, page.Next)
	}
	_, err := screen.WriteTo(w)
	return err
}
