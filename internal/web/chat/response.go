package chat

import (
	"encoding/json"
	"iter"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/projection"
)

// Output is how a Writer does its I/O. It keeps the first error and does nothing after it, so a Writer checks for one
// only after each batch of changes.
type Output struct {
	// Fetch returns the whole value behind a tool's InputRef or OutputRef, or nil if it is no longer stored.
	Fetch func(ref string) (json.RawMessage, error)
	// FileURL returns an address from which the client can load a stored file.
	FileURL func(fileID string) string
	// Send takes one frame: a line of JSON.
	Send func(frame []byte) error
	err  error
}

// Writer translates a conversation into one response in a client's protocol.
type Writer interface {
	// Write sends what changed in the conversation, and reports whether the response is over.
	Write() (done bool, err error)
	// Fail ends the response with an error.
	Fail(code, message string)
}

// response is what the writers of both protocols keep.
type response struct {
	c       *Conversation
	request Request
	follow  *follower
	out     *Output
	sent    map[*chatItem]*sentItem
}

// sentItem is what the client holds of an item.
type sentItem struct {
	open             bool
	length, rewrites int
	delegated        bool  // a call is the client's to run
	rev              int64 // of a custom part
	// A call's name, state and approval id, and the versions of its arguments and result; empty until they are sent.
	name, state, approval, input, output string
}

func newResponse(c *Conversation, plan *Plan, out *Output) response {
	follow := &follower{c: c, plan: plan, wait: plan.request.Wait != nil && *plan.request.Wait, losses: c.losses}
	return response{c: c, request: plan.request, follow: follow, out: out}
}

// track returns what the client holds of an item, which is nothing if the item is new.
func (r *response) track(item *chatItem) (sent *sentItem, isNew bool) {
	if isNew = r.sent[item] == nil; isNew {
		r.sent[item] = &sentItem{rewrites: item.Rewrites}
	}
	return r.sent[item], isNew
}

// closeAll closes the items that are open at the client, oldest first, with the protocol's setOpen.
func (r *response) closeAll(setOpen func(item *chatItem, sent *sentItem, open bool)) {
	open := slices.DeleteFunc(slices.Collect(maps.Keys(r.sent)), func(item *chatItem) bool { return !r.sent[item].open })
	slices.SortFunc(open, byOrder)
	for _, item := range open {
		setOpen(item, r.sent[item], false)
	}
}

// emit sends v as one frame.
func (o *Output) emit(v any) {
	if o.err != nil {
		return
	}
	var frame []byte
	if frame, o.err = jsonx.Marshal(v); o.err == nil {
		o.err = o.Send(frame)
	}
}

// splitText cuts text, between characters, into pieces that fit a frame however they are escaped.
func splitText(text []byte) iter.Seq[string] {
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

// A client holds its whole history in memory and sends it back with each request, so a larger value is given as
// {"preview", "ref"}.
const (
	maxInputBytes  = 4 << 20
	maxOutputBytes = 1 << 20
)

// inputOf returns a call's arguments as JSON.
func (o *Output) inputOf(call *chatItem) json.RawMessage {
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

// resultOf returns the result of a call that has ended, as JSON.
func (o *Output) resultOf(call *chatItem) json.RawMessage {
	switch t := call.Tool; {
	case t.OutputRef != "":
		return o.whole(t.OutputRef, t.OutputPreview, maxOutputBytes)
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
	if o.err == nil {
		value, o.err = o.Fetch(ref)
	}
	if len(value) == 0 || len(value) > limit {
		return jsonx.Must(excerpt{preview, ref})
	}
	return value
}

// asText returns the text of a JSON string, and any other value as JSON.
func asText(value json.RawMessage) string {
	if v := jsonx.Value(value); v.IsString() {
		return v.Text()
	}
	return string(value)
}
