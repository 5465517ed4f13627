package conversation

import (
	"iter"
	"unicode/utf8"

	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// Output is how a translation reaches the world. It keeps the first error and does nothing after it, so a translation
// checks Err once for each batch of changes.
type Output struct {
	// Fetch resolves the refs of large inputs and outputs.
	Fetch Fetch
	// Send takes one frame: a line of JSON.
	Send func(frame []byte) error
	Err  error
}

// Emit sends v as one frame.
func (o *Output) Emit(v any) {
	if o.Err != nil {
		return
	}
	var frame []byte
	if frame, o.Err = jsonx.Marshal(v); o.Err == nil {
		o.Err = o.Send(frame)
	}
}

// Pieces cuts text, between characters, into pieces that fit a frame however they are escaped.
func Pieces(text []byte) iter.Seq[string] {
	const most = 256 << 10
	return func(yield func(string) bool) {
		for len(text) > 0 {
			n := min(len(text), most)
			for back := 1; back < utf8.UTFMax && n < len(text) && !utf8.RuneStart(text[n]); back++ {
				n--
			}
			if !yield(string(text[:n])) {
				return
			}
			text = text[n:]
		}
	}
}
