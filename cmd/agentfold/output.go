package main

import (
	"fmt"
	"io"
	"os"
	"text/tabwriter"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/cli/transcript"
)

// printJSON writes one indented value. As in the gateway and the buckets, a nil slice is written as [], never as null.
func printJSON(w io.Writer, v any) error { return jsonx.WriteIndented(transcript.JSONWriter(w), v) }

// printLine writes one value of a stream of JSON Lines.
func printLine(w io.Writer, v any) error {
	_, err := w.Write(append(transcript.CleanJSON(jsonx.Must(v)), '\n'))
	return err
}

// show prints a result as JSON, or as text whose tabs make columns.
func show[T any](cmd *cobra.Command, asJSON bool, result T, err error, text func(io.Writer, T)) error {
	if err != nil {
		return err
	}
	if asJSON {
		return printJSON(cmd.OutOrStdout(), result)
	}
	w := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	text(w, result)
	return w.Flush()
}

// newProgressBar returns a bar on standard error. It shows only if wanted, and only on a terminal.
func newProgressBar(total int64, wanted bool, label progressbar.Option) *progressbar.ProgressBar {
	return progressbar.NewOptions64(total, label, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionClearOnFinish(),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetVisibility(wanted && term.IsTerminal(int(os.Stderr.Fd()))))
}

// stamp writes a time in the local zone.
func stamp(t time.Time) string { return t.Local().Format(time.DateTime) }

// cell cleans and shortens untrusted text for a table cell.
func cell(text string) string { return transcript.Line(text, 300) }

func plural[N int | int64 | uint64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
