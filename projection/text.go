package projection

import (
	"bytes"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/agentfold/agentfold/internal/base/jsonx"
)

const escapeBytes = len(`\ud83d`)

// joinDelta returns the text of a delta, which is a JSON string. Runtimes that count in UTF-16 split a character between
// two deltas: half holds the first half of such a pair until the next delta brings the second.
func joinDelta(delta jsonx.Value, half *rune) []byte {
	if !delta.IsString() || len(delta) == len(`""`) {
		return nil
	}
	inner := delta[1 : len(delta)-1]
	if *half == 0 && bytes.IndexByte(inner, '\\') < 0 {
		return inner
	}
	var text []byte
	if *half != 0 {
		low := escapedUnit(inner)
		joined := utf16.DecodeRune(*half, low)
		if joined != utf8.RuneError {
			inner = inner[escapeBytes:]
		}
		text, *half = utf8.AppendRune(text, joined), 0
	}
	if at := len(inner) - escapeBytes; at >= 0 {
		escaped := (at-len(bytes.TrimRight(inner[:at], `\`)))%2 == 1
		if unit := escapedUnit(inner[at:]); !escaped && unit >= 0xD800 && unit < 0xDC00 {
			inner, *half = inner[:at], unit
		}
	}
	if len(inner) < len(delta)-2 {
		delta = append(append(jsonx.Value(`"`), inner...), '"')
	}
	if text == nil {
		return delta.Bytes()
	}
	return append(text, delta.Bytes()...)
}

// escapedUnit returns the UTF-16 unit of the \u escape that text starts with, or 0.
func escapedUnit(text []byte) rune {
	if len(text) < escapeBytes || text[0] != '\\' || text[1] != 'u' {
		return 0
	}
	unit, _ := strconv.ParseUint(string(text[2:escapeBytes]), 16, 16)
	return rune(unit)
}

// textOf reads text that is given as a string, or as content blocks.
func textOf(v jsonx.Value) string {
	if !v.IsArray() {
		return v.Text()
	}
	var text []byte
	for _, block := range v.Items() {
		if block.IsObject() {
			block = block.Object().Get("text")
		}
		text = append(text, block.Bytes()...)
	}
	return string(text)
}

func rowID(kind string, order int64) string { return kind + "-" + strconv.FormatInt(order, 10) }

// truncate returns at most n bytes of text. One that is cut ends between characters, with an ellipsis.
func truncate[S ~string | ~[]byte](text S, n int) string {
	const ellipsis = "…"
	if len(text) <= n {
		return string(text)
	}
	for n -= len(ellipsis); !utf8.RuneStart(text[n]); {
		n--
	}
	return string(text[:n]) + ellipsis
}
