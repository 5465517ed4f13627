package envelope

import (
	"cmp"
	"errors"
	"strings"

	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// readExecutionEvent reads the members of the execution shape: id, eventClass, kind, createdAt and the lists of refs.
func (d *Decoder) readExecutionEvent() error {
	e := &d.event
	err := cmp.Or(e.takeID("id", &e.EventID), e.takeID("eventClass", &e.Type), e.takeTime("createdAt"))
	for _, name := range []string{"refIds", "artifactRefs", "evidenceRefs"} {
		if m, ok := e.take(name); ok {
			e.addNamedRefs(name, m.Value)
		}
	}
	// The other ids stand beside the type, so runtimes put this one there too.
	if id := e.unknown.Get("messageId"); id != nil && e.PayloadRef == "" {
		if given := jsonx.Value(e.Payload); !given.Present() || given.IsObject() && given.Object().Get("messageId") == nil {
			e.Payload = given.Object().Set("messageId", id).Append(nil)
		}
	}
	if kind := e.unknown.Text("kind"); e.Type == "" && kind != "" {
		e.Type = typeOfKind(kind, e.Status)
		payload := jsonx.Value(e.Payload).Object()
		if (kind == "model" || kind == "note") && !payload.Get("delta", "text").Present() && e.Detail != "" {
			e.Payload = payload.Set("text", jsonx.String(e.Detail)).Append(nil)
		}
		err = cmp.Or(err, checkID("kind", kind))
	}
	return err
}

// kindTypes gives the type of an execution event that has no class, by status: running, completed and failed.
var kindTypes = map[string][3]string{
	"model":      {ModelDelta, ModelCompleted, ModelFailed},
	"note":       {ReasoningDelta, ReasoningCompleted, ModelFailed},
	"tool":       {ToolStarted, ToolResult, ToolFailed},
	"skill":      {ToolStarted, ToolResult, ToolFailed},
	"action":     {ActionRequired, ActionResolved, ActionCancelled},
	"permission": {PermissionRequested, PermissionResolved, PermissionDenied},
	"sandbox":    {SandboxApplied, SandboxApplied, SandboxBlocked},
	"handoff":    {HandoffRequested, HandoffCompleted, HandoffFailed},
	"draft":      {ArtifactChanged, ArtifactChanged, ArtifactChanged},
	"evidence":   {EvidenceChanged, EvidenceChanged, EvidenceChanged},
	"context":    {ContextAttached, ContextResolved, ContextResolved},
	"source":     {ContextAttached, ContextResolved, ContextResolved},
	"state":      {RunStatus, RunStatus, RunStatus},
}

func typeOfKind(kind, status string) string {
	byStatus, ok := kindTypes[kind]
	switch {
	case !ok:
		return "kind." + kind
	case status == "completed":
		return byStatus[1]
	case status == "failed" || status == "canceled":
		return byStatus[2]
	}
	return byStatus[0]
}

// addRefs reads "refs": an array of refs or ids, or an object whose member names say what kind its values are.
func (e *Event) addRefs(refs jsonx.Value) error {
	switch {
	case refs.IsArray():
		e.addNamedRefs("", refs)
	case refs.IsObject():
		members := refs.Object()
		if members.Get("id").IsString() && members.Get("kind").IsString() {
			e.addNamedRefs("", refs)
			break
		}
		for _, m := range members {
			e.addNamedRefs(string(m.Name), m.Value)
		}
	default:
		return errors.New(`"refs" must be an array or an object`)
	}
	return nil
}

func (e *Event) addNamedRefs(name string, refs jsonx.Value) {
	kind := "raw"
	for _, k := range []string{"output", "artifact", "evidence", "diagnostic", "trace"} {
		if strings.HasPrefix(name, k) {
			kind = k
		}
	}
	items := refs.Items()
	if !refs.IsArray() {
		items = []jsonx.Value{refs}
	}
	for _, item := range items {
		o := item.Object()
		ref := Ref{
			Kind: cmp.Or(o.Text("kind"), kind), ID: cmp.Or(item.Text(), o.Text("id", "uri")),
			Owner: o.Text("owner"), URI: o.Text("uri"), Summary: o.Text("summary"),
		}
		if ref.ID != "" {
			e.Refs = append(e.Refs, ref)
		}
	}
}

// payloadIDs says, by the first word of a type, where else in the payload its own id may stand.
var payloadIDs = map[string]struct {
	of    func(*Event) *string
	names []string
}{
	"tool":     {func(e *Event) *string { return &e.ToolCallID }, []string{"toolCallId", "tool_call_id", "toolId", "tool_id", "id"}},
	"action":   {func(e *Event) *string { return &e.ActionID }, []string{"actionId", "action_id", "requestId", "request_id", "id"}},
	"artifact": {func(e *Event) *string { return &e.ArtifactID }, []string{"artifactId", "artifact_id"}},
	"file":     {func(e *Event) *string { return &e.ArtifactID }, []string{"artifactId", "artifact_id"}},
	"evidence": {func(e *Event) *string { return &e.EvidenceID }, []string{"evidenceId", "evidence_id"}},
	"review":   {func(e *Event) *string { return &e.ReviewID }, []string{"reviewId", "review_id"}},
	"task":     {func(e *Event) *string { return &e.TaskID }, []string{"taskId", "task_id"}},
	"run":      {func(e *Event) *string { return &e.RunID }, []string{"runId", "run_id"}},
	"step":     {func(e *Event) *string { return &e.StepID }, []string{"stepId", "step_id"}},
	"subagent": {func(e *Event) *string { return &e.SubagentID }, []string{"subagentId", "subagent_id"}},
	"worker":   {func(e *Event) *string { return &e.WorkerID }, []string{"workerId", "worker_id"}},
	"handoff":  {func(e *Event) *string { return &e.HandoffID }, []string{"handoffId", "handoff_id"}},
}

// readPayloadIDs takes an event's own id from its payload, where some runtimes put it.
func (d *Decoder) readPayloadIDs() error {
	e := &d.event
	place, ok := payloadIDs[e.Family()]
	if !ok || *place.of(e) != "" {
		return nil
	}
	*place.of(e) = d.parsePayload(e).Text(place.names...)
	return checkID(place.names[0], *place.of(e))
}
