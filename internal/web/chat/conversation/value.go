package conversation

import (
	"encoding/json"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/projection"
)

// Fetch returns the whole value behind a tool's InputRef or OutputRef, or nil if it is no longer stored.
type Fetch func(ref string) (json.RawMessage, error)

// A client holds its whole history in memory and sends it back with each request, so a larger value is given as
// {"preview", "ref"}.
const (
	maxInputBytes  = 4 << 20
	MaxOutputBytes = 1 << 20
)

// InputOf returns a call's arguments as JSON.
func (o *Output) InputOf(call *Item) json.RawMessage {
	switch t := call.Tool; {
	case t.InputRef != "":
		return o.whole(t.InputRef, t.InputPreview, maxInputBytes)
	case len(t.Input) > 0:
		return t.Input
	case jsonx.Valid([]byte(t.InputPreview)):
		return jsonx.Compact([]byte(t.InputPreview))
	case t.InputPreview != "":
		return jsonx.Must(excerpt{Preview: t.InputPreview})
	}
	return json.RawMessage("{}")
}

// ResultOf returns the result of a call that has ended, as JSON.
func (o *Output) ResultOf(call *Item) json.RawMessage {
	switch t := call.Tool; {
	case t.OutputRef != "":
		return o.whole(t.OutputRef, t.OutputPreview, MaxOutputBytes)
	case len(t.Output) > 0:
		return t.Output
	case t.Status != projection.Completed:
		return jsonx.Must("the call ended with no result: " + t.Status)
	}
	return json.RawMessage(`""`)
}

type excerpt struct {
	Preview string `json:"preview"`
	Ref     string `json:"ref,omitempty"`
}

func (o *Output) whole(ref, preview string, limit int) json.RawMessage {
	var value json.RawMessage
	if o.Err == nil {
		value, o.Err = o.Fetch(ref)
	}
	if len(value) == 0 || len(value) > limit {
		return jsonx.Must(excerpt{preview, ref})
	}
	return value
}

// AsText returns the text of a JSON string, and any other value as JSON.
func AsText(value json.RawMessage) string {
	if v := jsonx.Value(value); v.IsString() {
		return v.Text()
	}
	return string(value)
}
