package agui

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/agentfold/agentfold/adapter/internal/adapt"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// firstSeen records a message id, and reports whether it is new to this input.
func (r *reader) firstSeen(id string) bool {
	known := r.known[id] && id != ""
	r.known[id] = true
	return !known
}

func (r *reader) snapshot(messages jsonx.Value) error {
	if !messages.IsArray() {
		return errors.New(`MESSAGES_SNAPSHOT needs the list "messages"`)
	}
	r.merge(messages.Items(), false)
	return nil
}

// list is a list of messages while it is merged.
type list struct {
	*reader
	messages []jsonx.Object
	texts    map[string]bool // the ids that have text here
	calls    map[string]bool // the ids of its calls
	results  map[string]int  // the index of each call's last result, which replaces any placeholder before it
	prompt   int             // the index of the last message of the user, or -1
	added    []string        // the items of the next messages.snapshot, as JSON
	streamed bool            // one of the messages so far was streamed by this run
}

// merge adds what a list of messages holds beyond what this input has shown. An earlier input may have published any of
// it, so it goes through messages.snapshot, which the fold checks by id. If the list comes with answers to interrupts,
// the results at its end may only stand in for those that the run will bring.
func (r *reader) merge(messages []jsonx.Value, resumes bool) {
	l := list{reader: r, texts: map[string]bool{}, calls: map[string]bool{}, results: map[string]int{}, prompt: -1}
	lastResults := 0
	for i, item := range messages {
		message := item.Object()
		role := message.Text("role")
		l.messages, l.texts[message.Text("id")] = append(l.messages, message), adapt.HasText(message.Get("content"))
		for _, call := range message.Get("toolCalls").Items() {
			l.calls[call.Object().Text("id")] = true
		}
		if role == "tool" {
			l.results[message.Text("toolCallId")] = i
		} else if lastResults = i + 1; role == "user" && message.Get("subagentRunId") == nil {
			l.prompt = i
		}
	}
	for i, message := range l.messages {
		switch {
		case message.Text("role") != "tool":
			l.message(i, message)
		case l.results[message.Text("toolCallId")] != i:
		case resumes && i >= lastResults:
			r.placeholders = append(r.placeholders, slices.Clone(messages[i]))
			if call := r.out.Call(message.Text("toolCallId")); call != nil && !call.Ended {
				l.flush()
				r.out.Skip()
			}
		default:
			l.result(i, message)
		}
	}
	l.flush()
}

// add lists a message for the fold. What comes before the run's prompt and its first streamed message is placed there.
func (l *list) add(i int, message jsonx.Object, item adapt.Fields) {
	earlier := l.out.Turn != "" && !l.streamed && (i <= l.prompt || l.streamsAfter(i))
	var subagent string
	l.out.Aside(func() { subagent = l.listedSubagent(message) })
	l.added = append(l.added, string(item.Flag("earlier", earlier).Text("subagentId", subagent).JSON()))
}

func (l *list) streamsAfter(i int) bool {
	return slices.ContainsFunc(l.messages[i+1:], func(m jsonx.Object) bool { return l.reader.texts[textKey{adapt.Text, m.Text("id")}] != nil })
}

// listedSubagent returns the subagent of a listed message. One that this input has not seen start is in the past.
func (l *list) listedSubagent(message jsonx.Object) string {
	id := message.Text("subagentRunId")
	if _, known := l.agents[id]; id != "" && !known && l.out.Turn != "" {
		l.startSubagent(id, nil)
		l.agents[id] = ended
		l.out.Emit(envelope.SubagentCompleted, id, nil)
	}
	return id
}

func (l *list) flush() {
	if len(l.added) == 0 {
		return
	}
	l.out.Emit(envelope.MessagesSnapshot, "", adapt.Fields{}.Raw("messages", jsonx.Value("["+strings.Join(l.added, ",")+"]")))
	l.added = nil
}

func (l *list) result(i int, message jsonx.Object) {
	id, call, content, fault := message.Text("id"), message.Text("toolCallId"), message.Get("content"), message.Get("error")
	if !adapt.HasText(content) && fault != nil {
		content = fault
	}
	call = cmp.Or(l.renamed[call], call)
	switch own := l.out.Call(call); {
	case call == "" || id != "" && !l.firstSeen("result "+id):
	case own != nil:
		l.flush()
		l.out.EndCall(call, "", fault != nil, content, nil)
	default:
		l.add(i, message, adapt.Fields{}.Text("kind", "tool_result").Text("toolCallId", call).Flag("ok", fault == nil).Raw("output", content))
	}
}

func (l *list) message(i int, message jsonx.Object) {
	id, role, kind := message.Text("id"), message.Text("role"), adapt.Text
	if role == "activity" {
		l.flush()
		l.firstSeen(id)
		l.out.Emit(envelope.CustomUpdated, l.listedSubagent(message), activity(message).Raw("data", message.Get("content")))
		return
	}
	if role == "reasoning" {
		kind = adapt.Reasoning
	}
	text, attachments := adapt.Content(message.Get("content"))
	switch t := l.reader.texts[textKey{kind, id}]; {
	case text == "" && attachments == nil:
	case l.firstSeen(id):
		shown := i > l.prompt && l.claimText(kind, text)
		l.streamed = l.streamed || shown
		l.add(i, message, adapt.Fields{}.Text("id", id).Text("role", role).Text("text", text).Raw("attachments", attachments).Flag("shown", shown))
	case t != nil:
		l.streamed = true
		l.correct(t, id, text)
	}
	for _, call := range message.Get("toolCalls").Items() {
		l.call(i, message, call.Object())
	}
}

// claimText reports whether this run streamed a text under an id for which the list has none.
func (l *list) claimText(kind adapt.Kind, text string) bool {
	for _, t := range l.said {
		if t.Kind == kind && !t.claimed && !l.texts[t.id] && joinStrings(t.content).Text() == text {
			t.claimed = true
			return true
		}
	}
	return false
}

// correct replaces a message that this run streamed, if the list has other text for it.
func (l *list) correct(t *textBlock, id, text string) {
	if t.ended && t.ID == id && joinStrings(t.content).Text() != text {
		whole := jsonx.String(text)
		t.content = whole[1 : len(whole)-1]
		l.out.Complete(&t.Block, whole)
	}
}

func (l *list) call(i int, message, call jsonx.Object) {
	id, function := call.Text("id"), call.Get("function").Object()
	name, input := function.Text("name"), readArguments(function.Get("arguments"))
	if at := slices.IndexFunc(l.made, func(c *streamedCall) bool { return c.id == id && c.Call == l.out.Call(id) }); at >= 0 {
		if own := l.made[at]; own.input != nil && own.Name == name && !jsonx.Equal(own.input, input) {
			own.input = slices.Clone(input)
			l.out.CorrectInput(own.Call, input)
		}
		l.streamed = true
	}
	if id == "" || l.out.Call(id) != nil || !l.firstSeen("call "+id) {
		return
	}
	own := l.findCall(name, input, func(c *streamedCall) bool { return i > l.prompt && !c.claimed && !l.calls[c.id] })
	if own != nil {
		own.claimed, l.renamed[id], l.streamed = true, own.id, true
	}
	l.add(i, message, adapt.Fields{}.Text("kind", "tool_use").Text("toolCallId", id).Text("name", name).Raw("input", input).Flag("shown", own != nil))
}

// findCall returns the first call of this run that has a name and an input and fits, or nil.
func (r *reader) findCall(name string, input jsonx.Value, fits func(*streamedCall) bool) *streamedCall {
	for _, c := range r.made {
		if c.Name == name && fits(c) && jsonx.Equal(c.input, input) {
			return c
		}
	}
	return nil
}
