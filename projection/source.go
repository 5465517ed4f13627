package projection

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

const (
	sourceInput  = "input"
	sourceOutput = "output"
)

// Source says where the whole of a tool's input or output is. Refs name it and not the place in the log, so that the
// same events give the same views in any log.
type Source struct {
	Tool int64 `json:"tool"` // the tool's Order
	// Position is the event that holds the value, unless it was Streamed.
	Position envelope.Position `json:"position,omitzero"`
	EventID  string            `json:"eventId,omitempty"`
	// Item counts from 1 in the event's list of past messages, if the value is in one.
	Item int `json:"item,omitzero"`
	// Whole is the data of a custom part, which patches may have built from many events.
	Whole json.RawMessage `json:"whole,omitzero"`
	// A streamed input is Start, and then the Outcome.Arguments of the events from Number on.
	Streamed bool   `json:"streamed,omitzero"`
	Start    string `json:"start,omitempty"`
	Number   int64  `json:"number,omitzero"`
	// LastLate is the number of the last of them that may have been late, and so belongs elsewhere than at the end.
	LastLate int64 `json:"lastLate,omitzero"`
	// Withdrawn is set once a rewind has taken the value's row.
	Withdrawn bool `json:"withdrawn,omitzero"`
}

type sourceRow struct {
	rowstore.Meta `json:"-"`
	Ref           string `json:"ref"`
	Source
}

func (r *sourceRow) AppendKey(dst []byte) []byte { return rowstore.AppendKey(dst, sourceKey, r.Ref) }
func (r *sourceRow) Size() int                   { return 70 + len(r.Start) + len(r.Whole) }
func (r *sourceRow) Revision() int64             { return 0 }

func (r *sourceRow) export(d *document, _ int64) { d.Fold.Sources = append(d.Fold.Sources, *r) }

// setSource says where a ref's value is, in place of whatever was said before.
func (p *Projector) setSource(ref string, s Source) {
	r := cmp.Or(rowstore.FindInMemory[*sourceRow](p.rows, sourceKey, ref), new(sourceRow))
	r.Ref, r.Source = ref, s
	p.rows.Put(r)
}

// withdrawSources marks the values behind the refs of rows that a rewind takes.
func (p *Projector) withdrawSources(rows *Rows) {
	var refs []string
	for i := range rows.Tools {
		refs = append(refs, rows.Tools[i].InputRef, rows.Tools[i].OutputRef)
	}
	for i := range rows.Messages {
		refs = append(refs, rows.Messages[i].DataRef)
	}
	for _, ref := range slices.DeleteFunc(refs, func(ref string) bool { return ref == "" }) {
		if r := rowstore.Find[*sourceRow](p.rows, sourceKey, ref); r != nil {
			r.Withdrawn = true
			p.rows.Put(r)
		}
	}
}

// Source returns where the value behind a tool's InputRef or OutputRef, or a part's DataRef, is, or nil.
func (p *Projector) Source(ref string) (*Source, error) {
	if r := rowstore.Find[*sourceRow](p.rows, sourceKey, ref); r != nil {
		found := r.Source
		return &found, p.Err()
	}
	return nil, p.Err()
}

// Value returns the value that a ref stands for, given the event at the source's position.
func (s *Source) Value(ref string, e *envelope.Event) json.RawMessage {
	payload := jsonx.Value(e.Payload).Object()
	if items := payload.Get("messages").Items(); s.Item > 0 && s.Item <= len(items) {
		payload = items[s.Item-1].Object()
	}
	if e.Type == envelope.ActionAnswered {
		return jsonx.Compact(editedInput(payload))
	}
	if strings.HasPrefix(ref, sourceInput) {
		return jsonx.Compact(toolInput(payload))
	}
	return jsonx.Compact(toolOutput(payload))
}

func toolInput(payload jsonx.Object) jsonx.Value {
	return payload.Get("input", "args", "arguments", "inputSummary")
}

// editedInput is the input that an answer gives a call in place of its own.
func editedInput(answer jsonx.Object) jsonx.Value {
	return answer.Get("value").Object().Get("updatedInput", "editedArgs")
}

// toolOutput is the member that holds a call's output, or if none has a known name, all that is not about the call.
func toolOutput(payload jsonx.Object) jsonx.Value {
	if output := payload.Get("output", "result", "content", "error", "message", "outputSummary"); output != nil {
		return output
	}
	rest := slices.DeleteFunc(slices.Clone(payload), func(m jsonx.Member) bool {
		return !m.Value.Present() || aboutTheCall.Match(m.Name)
	})
	if len(rest) == 0 {
		return nil
	}
	return rest.Append(nil)
}

var aboutTheCall = regexp.MustCompile(`^(id|.*(Id|_id)|name|tool_?[nN]ame|status|ok|is_?[eE]rror|denyKind|truncated|subagentType|durationMs|role|kind|timestamp|replaces|earlier)$`)
