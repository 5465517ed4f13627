// Package aisdk reads the UI message stream of the AI SDK.
package aisdk

import (
	"cmp"
	"slices"
	"strings"

	"github.com/agentfold/agentfold/adapter/internal/adapt"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// Format is --format aisdk.
var Format = &adapt.Format{
	Name: "aisdk", Title: "an AI SDK UI message stream", Recognize: recognize, NewReader: newReader, Done: `{"type":"finish"}`,
}

// requiredMembers lists the chunks, and the members without which they mean nothing.
var requiredMembers = map[string][]string{
	"text-start": {"id"}, "text-delta": {"id"}, "text-end": {"id"},
	"reasoning-start": {"id"}, "reasoning-delta": {"id"}, "reasoning-end": {"id"},
	"tool-input-start": {"toolCallId", "toolName"}, "tool-input-delta": {"toolCallId"},
	"tool-input-available": {"toolCallId", "toolName"}, "tool-input-error": {"toolCallId"},
	"tool-output-available": {"toolCallId"}, "tool-output-error": {"toolCallId"}, "tool-output-denied": {"toolCallId"},
	"tool-approval-request": {"approvalId", "toolCallId"}, "tool-approval-response": {"approvalId"},
	"source-url": {"sourceId"}, "source-document": {"sourceId"},
}

func recognize(chunk jsonx.Object) bool {
	switch kind := chunk.Text("type"); kind {
	case "start", "finish": // other formats use these words too, with members of their own
		return !slices.ContainsFunc(chunk, func(m jsonx.Member) bool {
			return !slices.Contains([]string{"type", "messageId", "messageMetadata", "finishReason"}, string(m.Name))
		})
	case "error":
		return chunk.Get("errorText") != nil
	case "start-step", "finish-step", "reset-step", "message-metadata":
		return true
	default:
		return requiredMembers[kind] != nil || strings.HasPrefix(kind, "data-") && chunk.Get("data") != nil
	}
}

// distinctText is how many bytes of text tell a reply from the others, in a stream that has no random id.
const distinctText = 64

// reader translates one input. A response, from start to finish, is a turn.
type reader struct {
	out      *adapt.Output
	heldText int
	failed   bool // an error has ended the turn, and its finish is still to come

	// The open turn.
	message string
	texts   map[textKey]*adapt.Block // that are streaming. Their ids come again in every step, so they get new ones
	blocks  []*adapt.Block           // of the current step
	calls   []*adapt.Call            // likewise
	usage   jsonx.Value
}

type textKey struct {
	kind adapt.Kind
	id   string
}

func newReader(out *adapt.Output) adapt.Reader {
	return &reader{out: out, texts: map[textKey]*adapt.Block{}}
}

// Opening holds the start of an input's first response until it has a random id or enough text, since a stream need
// have no id at all. With a prompt, which is part of every id, any text is enough.
func (r *reader) Opening(chunk jsonx.Object) bool {
	if r.out.LastTurn != "" || adapt.LooksRandom(chunk.Get("messageId", "id")) {
		return false
	}
	switch chunk.Text("type") {
	case "start", "start-step", "text-start", "reasoning-start", "message-metadata":
		return true
	case "text-delta", "reasoning-delta":
		r.heldText += len(chunk.Get("delta").Bytes())
		return r.out.Prompt == "" && r.heldText < distinctText
	}
	return false
}

// Read translates one chunk.
func (r *reader) Read(chunk jsonx.Object) error {
	o, kind := r.out, chunk.Text("type")
	if err := adapt.RequireText(chunk, kind, requiredMembers[kind]...); err != nil {
		return err
	}
	if r.failed && kind != "start" { // the stock client reads no further either
		r.failed = kind != "finish"
		return nil
	}
	switch family, phase, _ := strings.Cut(kind, "-"); {
	case family == "text":
		return r.text(phase, adapt.Text, chunk)
	case family == "reasoning" && phase != "file":
		return r.text(phase, adapt.Reasoning, chunk)
	case family == "tool" && requiredMembers[kind] != nil:
		r.tool(phase, chunk)
	case family == "data":
		if !chunk.Get("transient").True() {
			o.Emit(envelope.CustomUpdated, "", adapt.Fields{}.Text("name", phase).Text("id", chunk.Text("id")).Raw("data", chunk.Get("data")))
		}
	case kind == "custom": // a provider's own: kept for a replay, under its kind
		if !chunk.Get("transient").True() {
			e := o.Emit(envelope.RuntimeNotice, "", nil)
			e.Title, e.Payload = chunk.Text("kind"), chunk.Append(nil)
		}
	default:
		r.other(kind, chunk)
	}
	return nil
}

// End has nothing to add: a stream that stops without its finish or [DONE] was cut off.
func (r *reader) End() {}

func (r *reader) other(kind string, chunk jsonx.Object) {
	o := r.out
	switch kind {
	case "start": // merged streams repeat it
		id := chunk.Text("messageId")
		if id != "" && r.message != "" && id != r.message {
			o.FailOpenTurn()
			r.reset()
		}
		r.message, r.failed = cmp.Or(id, r.message), false
		o.OpenTurn()
		r.metadata(chunk)
	case "message-metadata":
		r.metadata(chunk)
	case "start-step":
		o.OpenTurn()
		r.blocks, r.calls = nil, nil
	case "reset-step":
		for _, b := range r.blocks {
			o.Retract(b, nil)
		}
		for _, call := range r.calls {
			o.Retract(&adapt.Block{}, call)
		}
		r.blocks, r.calls = nil, nil
		clear(r.texts)
	case "finish", "abort", "error":
		r.end(kind, chunk)
	case "steering-message":
		o.Submit(chunk.Text("id"), chunk.Get("parts"))
	case "source-url", "source-document":
		o.OpenTurn()
		o.Emit(envelope.EvidenceChanged, "", adapt.Fields{}.Text("title", chunk.Text("title", "url")).Text("path", chunk.Text("filename")).
			Text("contentRef", adapt.WebURL(chunk.Text("url"))).Text("mimeType", chunk.Text("mediaType"))).EvidenceID = o.Turn + "/" + chunk.Text("sourceId")
	case "file", "reasoning-file":
		o.OpenTurn()
		file, _ := adapt.Attachment(chunk)
		attachments := jsonx.Value("[" + string(file.JSON()) + "]")
		o.Emit(envelope.ModelCompleted, "", adapt.Fields{}.Text("messageId", o.NewID()).Raw("attachments", attachments).Flag("continues", true))
	}
}

// metadata reads the usage, which the protocol leaves to the app. These are the names that the SDK's docs use.
func (r *reader) metadata(chunk jsonx.Object) {
	metadata := chunk.Get("messageMetadata").Object()
	if usage := metadata.Get("totalUsage", "usage"); usage.IsObject() {
		r.usage = slices.Clone(usage)
	}
	if model := metadata.Text("model"); model != "" {
		r.out.Emit(envelope.SessionUpdated, "", adapt.Fields{}.Text("model", model))
	}
}

func (r *reader) end(kind string, chunk jsonx.Object) {
	outcome, reason := envelope.TurnCompleted, chunk.Text("finishReason")
	switch {
	case kind == "error" || reason == "error":
		outcome, r.failed = envelope.TurnFailed, kind == "error"
	case kind == "abort":
		outcome = envelope.TurnCanceled
	}
	r.metadata(chunk)
	r.out.EndRun(outcome, adapt.Fields{}.Text("stopReason", reason).Text("message", chunk.Text("errorText", "reason")).Raw("usage", r.usage))
	r.reset()
}

func (r *reader) reset() {
	clear(r.texts)
	r.message, r.blocks, r.calls, r.usage = "", nil, nil, nil
}

func (r *reader) text(phase string, kind adapt.Kind, chunk jsonx.Object) error {
	key := textKey{kind, chunk.Text("id")}
	b := r.texts[key]
	if b != nil && phase != "delta" {
		r.out.Complete(b, nil)
		delete(r.texts, key)
	}
	if phase != "delta" {
		return nil
	}
	if !chunk.Get("delta").IsString() {
		return adapt.RequireText(chunk, chunk.Text("type"), "delta")
	}
	if r.out.OpenTurn(); b == nil {
		b = &adapt.Block{Kind: kind}
		r.texts[key], r.blocks = b, append(r.blocks, b)
	}
	r.out.Delta(b, chunk.Get("delta"))
	return nil
}

func (r *reader) tool(phase string, chunk jsonx.Object) {
	o, id := r.out, chunk.Text("toolCallId")
	o.OpenTurn()
	call := o.Call(id)
	if strings.HasPrefix(phase, "input-") && (call == nil || call.Ended) {
		call = o.StartCall(id, chunk.Text("toolName"), "", "", chunk.Get("input"))
		r.calls = append(r.calls, call)
	}
	switch phase {
	case "input-delta":
		o.Args(call, chunk.Get("inputTextDelta"))
	case "input-available":
		o.Input(call, chunk.Get("input"))
	case "input-error":
		o.Input(call, chunk.Get("input"))
		fallthrough
	case "output-error":
		o.EndCall(id, "", true, chunk.Get("errorText"), nil)
	case "output-denied":
		o.EndCall(id, "", true, jsonx.String("The call was denied."), nil)
	case "output-available":
		if output := chunk.Get("output"); chunk.Get("preliminary").True() {
			o.Emit(envelope.ToolProgress, "", adapt.Fields{}.Text("message", adapt.LastLine(adapt.Describe(output)))).ToolCallID = o.CallID(id)
		} else {
			o.CorrectCall(id, "", output)
		}
	case "approval-request":
		request := chunk.Set("type", nil).Set("actionType", jsonx.String(adapt.Approval)).Set("prompt", chunk.Get("reason"))
		o.Interrupt(chunk.Text("approvalId"), id, "", request.Set("nonBlocking", chunk.Get("isAutomatic")))
	case "approval-response":
		decision := envelope.DecisionDeny
		if chunk.Get("approved").True() {
			decision = envelope.DecisionAllow
		}
		o.Emit(envelope.ActionResolved, "", adapt.Fields{}.Text("decision", decision)).ActionID = chunk.Text("approvalId")
	}
}
