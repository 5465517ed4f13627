package lease

import (
	"bytes"
	"slices"
	"strconv"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/projection"
)

const (
	// backlogBytes is how much is noted before it is folded even though nobody has asked.
	backlogBytes = 16 << 10
	// plainTurnBytes takes its place during a plain turn, which need never be folded if it ends before that.
	plainTurnBytes = 256 << 10
	// maxFoldedBytes bounds the fold of a runtime that always has work open. Past it, work counts as open for good. That
	// costs only renewals, whereas the opposite mistake would leave a dead runtime's work open.
	maxFoldedBytes = 4 << 20
	// maxIdleBytes bounds a fold that is kept with nothing open, because it has seen a subagent. A subagent that has ended
	// may still publish, and a fold that has forgotten it would end that work with the turn, which a worker does not.
	maxIdleBytes = 128 << 10
	// maxStreams is how many streams of deltas may take turns before each delta is folded.
	maxStreams = 64
	// runtimeID names the one runtime of the private fold.
	runtimeID = "self"
)

// openWork asks a private fold of a runtime's own events whether work is open, so that it cannot disagree with a worker
// about what starts and ends work. The fold gets no text, is fed only when needed, and is dropped when nothing is open.
// It then forgets ids, so a tool call that ends twice and is started again under the same id can look ended to it, and
// it never sees work that another runtime left. The Keeper's last renewal makes those mistakes harmless.
type openWork struct {
	fold      *projection.Projector
	folded    int      // the bytes that fold has had
	subagents bool     // fold has seen one
	backlog   []byte   // JSON Lines that are still to be folded
	streams   []stream // those that have had a delta since the last event of another type
	plain     plainTurn
	payload   []byte
	ids       int
}

// stream is what tells a delta from the one before, apart from its text.
type stream struct{ eventType, thread, turn, subagent, run, task, toolCall, status, payload string }

func (w *openWork) note(e *envelope.Event) {
	if w.folded > maxFoldedBytes || e.Type == envelope.LeaseRenewed || e.Type == envelope.LeaseReleased {
		return
	}
	if w.plain.note(e, w.fold == nil && len(w.backlog) == 0) {
		w.backlog, w.streams = w.backlog[:0], w.streams[:0]
		return
	}
	delta := envelope.IsDelta(e.Type)
	if delta && w.plain.intact && w.plain.started && e.Type != envelope.ToolArgs { // its turn is open for at least as long
		return
	}
	if w.payload = appendWithoutText(w.payload[:0], e.Payload, delta); delta && w.continuesStream(e) {
		return
	} else if !delta {
		w.streams = w.streams[:0]
	}
	light := *e
	light.RuntimeID, light.Epoch, light.Sequence, light.ZeroSequence, light.Payload = runtimeID, envelope.Epoch{}, 0, false, w.payload
	if w.ids++; light.EventID == "" {
		light.EventID = runtimeID + "#" + strconv.Itoa(w.ids)
	}
	if w.backlog = append(light.AppendJSON(w.backlog), '\n'); len(w.backlog) > backlogBytes && (!w.plain.intact || len(w.backlog) > plainTurnBytes) {
		w.open()
	}
}

// continuesStream reports whether a delta only adds text to what an earlier one has opened, and remembers it if not.
func (w *openWork) continuesStream(e *envelope.Event) bool {
	s := stream{e.Type, e.ThreadID, e.TurnID, e.SubagentID, e.RunID, e.TaskID, e.ToolCallID, e.Status, ""}
	for _, known := range slices.Backward(w.streams) {
		if s.payload = known.payload; s.payload == string(w.payload) && s == known {
			return true
		}
	}
	if len(w.streams) == maxStreams {
		w.streams = w.streams[:0]
	}
	s.payload = string(w.payload)
	w.streams = append(w.streams, s)
	return false
}

func (w *openWork) open() bool {
	for line := range bytes.Lines(w.backlog) {
		if w.fold == nil {
			w.fold = projection.New(projection.Options{Observe: func(o *projection.Outcome) {
				w.subagents = w.subagents || o.Event.SubagentID != ""
			}})
		}
		_ = w.fold.ApplyMessage(envelope.Message{Data: line}) // only a fold with an archive can fail
		if w.folded += len(line); w.canForget() {
			w.fold, w.folded, w.subagents = nil, 0, false
		}
	}
	if w.backlog, w.payload, w.plain = nil, nil, (plainTurn{}); w.folded > maxFoldedBytes {
		w.fold = nil
		return true
	}
	return w.fold != nil && w.fold.HasOpenWork(runtimeID)
}

// canForget reports whether the fold can be dropped. A durable request is not open work, but resolving it resumes its tool.
func (w *openWork) canForget() bool {
	return !w.fold.HasOpenWork(runtimeID) && w.fold.Runtime().PendingActions == 0 && (!w.subagents || w.folded > maxIdleBytes)
}

// appendWithoutText copies valid JSON, with "x" in place of each string that is too long for an id, and of a delta's text.
func appendWithoutText(out, json []byte, delta bool) []byte {
	for {
		start := bytes.IndexByte(json, '"')
		if start < 0 {
			return append(out, json...)
		}
		end := start + 1 + closingQuote(json[start+1:])
		out = append(out, bytes.TrimSpace(json[:start])...)
		text := delta && end > start+1 && (bytes.HasSuffix(out, []byte(`"delta":`)) || bytes.HasSuffix(out, []byte(`"text":`)))
		if text || end-start-1 > envelope.MaxIDBytes {
			out = append(out, `"x"`...)
		} else {
			out = append(out, json[start:end+1]...)
		}
		json = json[end+1:]
	}
}

// closingQuote returns where a string ends, given what follows its opening quote.
func closingQuote(text []byte) int {
	for at := 0; ; at++ {
		next := bytes.IndexByte(text[at:], '"')
		if next < 0 {
			return len(text) - 1
		}
		at += next
		if backslashes := at - len(bytes.TrimRight(text[:at], `\`)); backslashes%2 == 0 {
			return at
		}
	}
}
