package lease

import (
	"bytes"
	"strconv"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/projection"
)

const (
	// maxFoldedBytes bounds the fold of a runtime that always has work open. Past it, work counts as open for good. That
	// costs only renewals, whereas the opposite mistake would leave a dead runtime's work open.
	maxFoldedBytes = 4 << 20
	// maxIdleBytes bounds a fold that is kept with nothing open, because it has seen a subagent. A subagent that has ended
	// may still publish, and a fold that has forgotten it would end that work with the turn, which a worker does not.
	maxIdleBytes = 128 << 10
	// runtimeID names the one runtime of the private fold.
	runtimeID = "self"
)

// openWork asks a private fold of a runtime's own events whether work is open, so that it cannot disagree with a worker
// about what starts and ends work. The fold gets no text, and none of the messages and calls that their turn or subagent
// will end anyway, which is nearly every event. It is dropped when nothing is open.
//
// It then forgets ids, so a tool call that ends twice and is started again under the same id can look ended to it, and
// it never sees work that another runtime left. The Keeper's last renewal makes those mistakes harmless.
type openWork struct {
	fold      *projection.Projector
	folded    int  // about the bytes that fold holds
	subagents bool // fold has seen one
	leaves    bool // fold has seen a message or a call, so it needs to see those that end
	// enclosed is the scope of the last delta that fold enclosed, until fold changes. It spares the next ones a look-up.
	enclosed scope
	payload  []byte
	line     []byte
	ids      int
}

type scope struct {
	set                    bool
	thread, turn, subagent string
}

func (w *openWork) note(e *envelope.Event) {
	if w.folded > maxFoldedBytes || e.Type == envelope.LeaseRenewed || e.Type == envelope.LeaseReleased {
		return
	}
	switch e.Type {
	case envelope.ModelDelta, envelope.ReasoningDelta, envelope.PlanDelta, envelope.ToolStarted, envelope.ToolArgs, envelope.ToolProgress:
		if s := (scope{true, e.ThreadID, e.TurnID, e.SubagentID}); s == w.enclosed || w.fold != nil && w.fold.Encloses(e) {
			w.enclosed = s
			return
		}
		w.leaves = true
	case envelope.ModelCompleted, envelope.ReasoningCompleted, envelope.ToolResult, envelope.ToolFailed:
		if w.fold != nil && !w.leaves && w.fold.Encloses(e) {
			return
		}
	case envelope.ActionRequired:
		if w.fold != nil && w.fold.Encloses(e) { // the call that it is about may outlast a turn that is suspended
			call := *e
			call.Type, call.EventID, w.leaves = envelope.ToolProgress, "", true
			w.apply(&call)
		}
	}
	w.apply(e)
}

func (w *openWork) apply(e *envelope.Event) {
	if w.fold == nil {
		w.fold = projection.New(projection.Options{})
	}
	w.enclosed, w.payload = scope{}, appendWithoutText(w.payload[:0], e.Payload)
	light, delta := *e, envelope.IsDelta(e.Type)
	light.RuntimeID, light.Epoch, light.Sequence, light.ZeroSequence, light.Payload = runtimeID, envelope.Epoch{}, 0, false, w.payload
	if light.EventID == "" || delta { // the fold stores such ids as one range
		w.ids++
		light.EventID = runtimeID + "#" + strconv.Itoa(w.ids)
	}
	w.line = light.AppendJSON(w.line[:0])
	_ = w.fold.ApplyMessage(envelope.Message{Data: w.line}) // only a fold with an archive can fail
	if w.folded += len(w.payload); !delta {
		w.folded += len(w.line)
	}
	if w.subagents = w.subagents || e.SubagentID != "" || e.Family() == "subagent"; w.canForget() {
		*w = openWork{}
	} else if w.folded > maxFoldedBytes {
		*w = openWork{folded: w.folded}
	}
}

func (w *openWork) open() bool {
	return w.folded > maxFoldedBytes || w.fold != nil && w.fold.HasOpenWork(runtimeID)
}

// canForget reports whether the fold can be dropped. A durable request is not open work, but resolving it resumes its tool.
func (w *openWork) canForget() bool {
	return !w.fold.HasOpenWork(runtimeID) && w.fold.Runtime().PendingActions == 0 && (!w.subagents || w.folded > maxIdleBytes)
}

// appendWithoutText copies valid JSON, with "x" in place of each string that is too long for an id.
func appendWithoutText(out, json []byte) []byte {
	for {
		start := bytes.IndexByte(json, '"')
		if start < 0 {
			return append(out, json...)
		}
		text := jsonx.Scalar(json[start:])
		out, json = append(out, bytes.TrimSpace(json[:start])...), json[start+len(text):]
		if len(text) > envelope.MaxIDBytes+len(`""`) {
			text = jsonx.Value(`"x"`)
		} else if text == nil { // it is not UTF-8
			return append(out, json...)
		}
		out = append(out, text...)
	}
}
