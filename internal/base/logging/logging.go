// Package logging makes the process's logger.
package logging

import (
	"log/slog"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/lmittmann/tint"
	"golang.org/x/term"
)

// New returns a logger that writes to out. format is "text", "json", or "auto": text on a terminal and JSON elsewhere.
func New(out *os.File, level slog.Level, format string) *slog.Logger {
	terminal := term.IsTerminal(int(out.Fd()))
	if format == "json" || format == "auto" && !terminal {
		return slog.New(slog.NewJSONHandler(out, &slog.HandlerOptions{Level: level}))
	}
	return slog.New(tint.NewTextHandler(out, &tint.Options{
		Level: level, TimeFormat: time.TimeOnly, NoColor: !terminal || os.Getenv("NO_COLOR") != "",
		ReplaceAttr: escapeControls,
	}))
}

// escapeControls escapes the control characters in a value: the text handler would pass a session id's escapes to the terminal.
func escapeControls(_ []string, a slog.Attr) slog.Attr {
	if kind := a.Value.Kind(); kind != slog.KindString && kind != slog.KindAny {
		return a
	}
	if text := a.Value.String(); strings.ContainsFunc(text, unicode.IsControl) {
		quoted := strconv.Quote(text)
		a.Value = slog.StringValue(quoted[1 : len(quoted)-1])
	}
	return a
}
