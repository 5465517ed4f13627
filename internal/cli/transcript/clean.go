package transcript

import (
	"bytes"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode"
)

// escapes matches whole CSI and OSC sequences, so that coloured tool output leaves no stray characters. Safety does not depend on
// it: a sequence that it misses, or that is split over two deltas, still loses its control bytes.
var escapes = regexp.MustCompile("\x1b\\[[0-?]*[ -/]*[@-~]|\x1b\\][^\a\x1b\n]*(\a|\x1b\\\\)")

// unprintable reports whether r is a control character or a bidirectional override.
func unprintable(r rune) bool {
	return unicode.IsControl(r) && r != '\n' && r != '\t' || r >= 0x202a && r <= 0x202e || r >= 0x2066 && r <= 0x2069
}

// Clean returns text without terminal control sequences. Line feeds and tabs stay.
func Clean(text string) string {
	if strings.Contains(text, "\x1b") {
		text = escapes.ReplaceAllString(text, "")
	}
	return strings.Map(func(r rune) rune {
		if unprintable(r) {
			return -1
		}
		return r
	}, text)
}

// Line returns clean text on one line, cut to at most width characters.
func Line(text string, width int) string {
	const mostBytesPerRune = 16 // leaves room for white space and escapes, and bounds the work on a long text
	cut := len(text) > width*mostBytesPerRune
	if cut {
		text = strings.ToValidUTF8(text[:width*mostBytesPerRune], "")
	}
	runes := []rune(strings.Join(strings.Fields(Clean(text)), " "))
	if cut || len(runes) > width {
		return string(runes[:min(len(runes), width-1)]) + "…"
	}
	return string(runes)
}

// CleanJSON returns the same JSON with DEL and the C1 controls escaped: JSON allows them raw, and terminals obey them.
func CleanJSON(data []byte) []byte {
	if bytes.IndexByte(data, 0xc2) < 0 && bytes.IndexByte(data, 0x7f) < 0 {
		return data
	}
	out := make([]byte, 0, len(data))
	for i := 0; i < len(data); i++ {
		if data[i] == 0xc2 && i+1 < len(data) && data[i+1] >= 0x80 && data[i+1] <= 0x9f {
			i++
		} else if data[i] != 0x7f {
			out = append(out, data[i])
			continue
		}
		out = fmt.Appendf(out, `\u%04x`, data[i])
	}
	return out
}

// JSONWriter applies CleanJSON to lines of JSON, in whatever pieces they are written.
func JSONWriter(w io.Writer) io.Writer { return &jsonWriter{out: w} }

type jsonWriter struct {
	out  io.Writer
	held []byte // a last byte that may start a C1 control; a line never ends with one
}

func (w *jsonWriter) Write(p []byte) (int, error) {
	data := p
	if w.held != nil {
		data, w.held = append(w.held, p...), nil
	}
	if last := len(data) - 1; last >= 0 && data[last] == 0xc2 {
		data, w.held = data[:last], []byte{0xc2}
	}
	if _, err := w.out.Write(CleanJSON(data)); err != nil {
		return 0, err
	}
	return len(p), nil
}
