package main

import (
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/cli/transcript"
)

// printJSON writes what --json promises: one indented value.
func printJSON(w io.Writer, v any) error {
	return jsonx.WriteIndented(transcript.JSONWriter(w), v) // as the gateway and the buckets have it: an empty list is never null
}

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

// cell cleans and shortens untrusted text for a table cell.
func cell(text string) string { return transcript.Line(text, 300) }

func plural[N int | int64 | uint64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
