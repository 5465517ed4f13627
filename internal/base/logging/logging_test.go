package logging

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAValueCannotSteerTheTerminalOrForgeALine(t *testing.T) {
	for _, format := range []string{"auto", "text"} {
		out, err := os.Create(filepath.Join(t.TempDir(), "log"))
		if err != nil {
			t.Fatal(err)
		}
		New(out, slog.LevelInfo, format).Info("hello", "session", "a\x1b[2Jb\nc", "error", errors.New("d\x1b[31m"))
		written, err := os.ReadFile(out.Name())
		if line := string(written); errors.Join(err, out.Close()) != nil || strings.Contains(line, "\x1b") || strings.Count(line, "\n") != 1 ||
			!strings.Contains(line, "[2Jb") || strings.HasPrefix(line, "{") != (format == "auto") {
			t.Errorf("%s: %q", format, line)
		}
	}
}
