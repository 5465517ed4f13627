package lease

import "github.com/agentfold/agentfold/envelope"

// plainTurn recognizes a backlog that is one turn with nothing but the main agent's messages and tool calls. Most turns
// are. After the turn none of that needs a lease, since a call that is left open becomes durable. So it need not be folded.
type plainTurn struct {
	intact, started bool
	id, thread      string
}

// note takes the next event, and reports whether it ends a plain turn. first says that nothing is open or noted.
func (t *plainTurn) note(e *envelope.Event, first bool) (ended bool) {
	if first {
		*t = plainTurn{intact: true}
	}
	if t.id == "" && (e.Type == envelope.TurnSubmitted || e.Type == envelope.TurnStarted) {
		t.id, t.thread = e.TurnID, e.ThreadID
	}
	t.started = t.started || e.Type == envelope.TurnStarted
	inTurn := t.id != "" && e.TurnID == t.id && e.ThreadID == t.thread
	switch e.Type {
	case envelope.SessionUpdated:
	case envelope.TurnCompleted, envelope.TurnFailed, envelope.TurnCanceled:
		ended = true
		fallthrough
	case envelope.TurnSubmitted, envelope.TurnStarted, envelope.ModelRequested, envelope.ModelDelta, envelope.ModelCompleted,
		envelope.ReasoningDelta, envelope.ReasoningCompleted, envelope.ToolStarted, envelope.ToolArgs, envelope.ToolProgress,
		envelope.ToolResult, envelope.ToolFailed:
		t.intact = t.intact && inTurn
	default:
		t.intact = false
	}
	t.intact = t.intact && e.SubagentID == "" && e.WorkerID == "" && e.TaskID == "" && e.RunID == "" && e.AttemptID == "" && e.StepID == "" && e.Status == ""
	return t.intact && ended
}
