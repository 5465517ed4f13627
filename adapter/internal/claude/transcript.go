package claude

import (
	"cmp"
	"slices"
	"time"

	"github.com/agentfold/agentfold/adapter/internal/adapt"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// transcript is what an on-disk transcript needs beyond the stream. It has the prompts, but no init and no result lines,
// so the ends of its turns are inferred.
type transcript struct {
	command   string // a slash command, which becomes a prompt if the model answers it
	shell     string // a command that the person ran with "!", until its output comes
	session   string
	titleRank int                    // see title
	counted   map[string]adapt.Usage // what has been reported of each subagent's messages
	// Every line of a message repeats the message's usage, so it is counted once the next message begins.
	message             string
	usage, earlierUsage adapt.Usage // of the turn, with and without that message
	stopReason          string
	replied             bool   // the turn's last line is text that does not say whether more will follow
	endID               string // with replied: the id of the event that completes the turn, if nothing follows
	endTime             time.Time
	seen                map[string]bool   // the uuids of the lines so far
	sidechains          map[string]string // the subagent of each line, by uuid, for versions without agentId
}

// isTranscript tells the two forms apart: the stream spells its members in snake case.
func isTranscript(line jsonx.Object) bool {
	return line.Get("isSidechain", "parentUuid", "sessionId") != nil
}

func (r *reader) readTranscript(kind string, line jsonx.Object) error {
	o := r.out
	if uuid := line.Get("uuid"); adapt.LooksRandom(uuid) {
		if r.transcript.seen[uuid.Text()] { // a resumed session may write its history again
			return nil
		}
		r.transcript.seen[uuid.Text()] = true
	}
	if line.Get("isSidechain").True() {
		return r.sidechain(kind, line)
	}
	if id := line.Text("sessionId"); id != "" && id != r.transcript.session {
		r.transcript.session = id
		o.StartFile()
	}
	o.Enter(line.Text("uuid"), line.Text("parentUuid"), kind == "user" && byPerson(line))
	switch kind {
	case "user":
		r.setFacts(line, "cwd", "cwd", "permissionMode", "permissionMode", "claudeSessionId", "sessionId", "claudeCodeVersion", "version")
		err := r.user(line, "")
		if r.turn.interrupted {
			r.closeTranscriptTurn(envelope.TurnCanceled, "")
		}
		return err
	case "assistant":
		return r.transcriptReply(line)
	case "system":
		if line.Text("subtype") == "turn_duration" && o.Turn != "" {
			r.closeTranscriptTurn(envelope.TurnCompleted, "")
		}
		r.system(line)
	case "attachment": // what the user typed while the model worked
		if queued := line.Get("attachment").Object(); queued.Text("type") == "queued_command" {
			r.queuedCommand(queued)
		}
	case "progress": // some versions repeat a subagent's lines here
		if data := line.Get("data").Object(); data.Text("type") == "agent_progress" && line.Text("parentToolUseID") != "" {
			t := r.agents.subagent(line.Text("parentToolUseID"))
			if !t.started {
				t.id = cmp.Or(data.Text("agentId"), t.id)
			}
			nested := data.Get("message").Object()
			return r.subagentLine(nested.Text("type"), nested, t)
		}
	default:
		r.title(kind, line)
	}
	return nil
}

// title sets the session's title. Claude Code writes its automatic titles again after the person has chosen one.
func (r *reader) title(kind string, line jsonx.Object) {
	rank := slices.Index([]string{"summary", "ai-title", "custom-title"}, kind)
	if rank >= r.transcript.titleRank {
		r.transcript.titleRank = rank
		r.setFacts(line, "title", []string{"summary", "aiTitle", "customTitle"}[rank])
	}
}

func (r *reader) transcriptReply(line jsonx.Object) error {
	o, d, message := r.out, &r.transcript, line.Get("message").Object()
	fault, failed := apiError(line, message)
	if message.Text("model") != "<synthetic>" {
		r.setFacts(message, "model", "model")
	} else if !failed && o.Turn == "" {
		return nil // filler, which keeps the roles alternating when a session is resumed
	}
	if d.command != "" {
		r.endTranscriptTurn()
		o.SubmitEntry(jsonx.String(d.command))
		d.command = ""
	}
	id := message.Text("id")
	if id != "" && id == d.message && o.Turn == "" { // one more block of the message that ended the turn
		o.Turn = o.LastTurn
		defer func() { o.Turn = "" }()
		return r.assistant(line, "")
	}
	o.OpenTurn()
	if id == "" || id != d.message {
		d.message, d.earlierUsage = id, d.usage
	}
	d.usage = d.earlierUsage.Plus(message.Get("usage").Object(), usageNames...)
	if err := r.assistant(line, ""); err != nil {
		return err
	}
	var ends bool
	d.stopReason = message.Text("stop_reason")
	d.endID, d.endTime = o.NewID(), o.Time
	if ends, d.replied = endsInText(message); failed {
		r.closeTranscriptTurn(envelope.TurnFailed, fault)
	} else if aborted(line) {
		d.replied = false
	} else if ends {
		r.closeTranscriptTurn(envelope.TurnCompleted, "")
	}
	return nil
}

// endsInText reports whether a message ends in text after which the model has stopped, or may have.
func endsInText(message jsonx.Object) (surely, maybe bool) {
	content := message.Get("content")
	if blocks := content.Items(); !content.IsString() && (len(blocks) == 0 || blocks[len(blocks)-1].Object().Text("type") != "text") {
		return false, false
	}
	reason := message.Text("stop_reason")
	return reason == "end_turn" || reason == "stop_sequence" || reason == "refusal", reason != "tool_use"
}

// endTranscriptTurn ends a turn that is still open when the next prompt comes.
func (r *reader) endTranscriptTurn() {
	switch {
	case r.out.Turn == "":
	case r.transcript.replied:
		r.closeTranscriptTurn(envelope.TurnCompleted, "")
	default:
		r.closeTranscriptTurn(envelope.TurnCanceled, "")
	}
}

func (r *reader) closeTranscriptTurn(outcome, fault string) {
	d := &r.transcript
	if outcome != envelope.TurnCompleted {
		d.stopReason = ""
	}
	r.endTurn(outcome, adapt.Fields{}.Text("stopReason", d.stopReason).Text("message", fault).Raw("usage", d.usage.JSON()))
	if outcome == envelope.TurnCompleted && d.replied {
		// The file's end infers this event, and so does the next prompt once the file has grown. Both must be the same
		// event, or the turn's usage would count twice.
		end := &r.out.Events[len(r.out.Events)-1]
		end.EventID, end.Timestamp = d.endID, d.endTime
	}
	d.usage, d.earlierUsage, d.stopReason, d.replied = adapt.Usage{}, adapt.Usage{}, "", false
}

// End completes a transcript's last turn if it ends in the model's text: many versions write no stop reason.
func (r *reader) End() {
	if r.transcript.replied {
		r.endTranscriptTurn()
	}
}

// sidechain reads a subagent's line: in a file of its own, or, from older versions, among the main agent's.
func (r *reader) sidechain(kind string, line jsonx.Object) error {
	if kind != "user" && kind != "assistant" {
		return nil
	}
	a, d, message := &r.agents, &r.transcript, line.Get("message").Object()
	id := cmp.Or(line.Text("agentId"), d.sidechains[line.Text("parentUuid")], line.Text("uuid"), "sidechain")
	if line.Get("agentId") == nil {
		d.sidechains[line.Text("uuid")] = id
	}
	t := a.byTask[id]
	if t == nil {
		t = &task{id: id, subagent: true}
		if kind == "user" {
			t.prompt, _ = adapt.Content(message.Get("content"))
		}
		prompt := t.prompt
		for _, waiting := range a.byCall { // nothing but its prompt ties it to its call
			if !waiting.started && waiting.prompt == prompt && (t.call == "" || waiting.call < t.call) {
				t = waiting
			}
		}
		if a.byTask[id] = t; t.call == "" {
			// The main transcript may have made and ended this subagent already, and a start would make a second.
			t.started = true
			r.out.Emit(envelope.TurnSubmitted, t.id, adapt.Fields{}.Text("text", prompt))
		}
	}
	err := r.subagentLine(kind, line, t)
	r.countSubagent(t, message)
	if ends, _ := endsInText(message); ends && kind == "assistant" && t.call == "" {
		r.finish(t, "completed", "")
	}
	return err
}

// countSubagent reports what a line adds to the usage of its message, which every line of that message repeats.
func (r *reader) countSubagent(t *task, message jsonx.Object) {
	id, usage := message.Text("id"), adapt.Usage{}.Plus(message.Get("usage").Object(), usageNames...)
	counted := r.transcript.counted[id]
	for i := range usage {
		usage[i] = max(usage[i]-counted[i], 0)
		counted[i] += usage[i]
	}
	if id != "" {
		r.transcript.counted[id] = counted
	}
	r.out.Spend(t.id, usage, 0)
}

func (r *reader) subagentLine(kind string, line jsonx.Object, t *task) error {
	switch r.start(t); kind {
	case "assistant":
		return r.assistant(line, t.id)
	case "user":
		return r.user(line, t.id)
	}
	return nil
}
