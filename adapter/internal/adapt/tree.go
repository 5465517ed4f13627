package adapt

import (
	"slices"
	"strings"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// keptBytes bounds the events that are kept in case the file goes back to a branch that it has left.
const keptBytes = 4 << 20

// tree follows a session file in which each entry names its parent. The conversation is the path to the newest prompt.
type tree struct {
	exchanges map[string]*exchange // the one that each entry belongs to; nil before the first prompt
	entry     string               // the id of the current entry
	root, tip *exchange            // what the file's first entry follows, and the newest exchange
	linked    bool                 // an entry has named a parent

	kept      []*exchange // those that have their events, oldest first
	keptBytes int
	noted     int // how many of the record's events have been looked at
}

// exchange is a prompt and what follows it up to the next.
type exchange struct {
	parent    *exchange
	depth     int
	messageID string
	events    []envelope.Event
	bytes     int
	forgotten bool // its events were dropped to stay within keptBytes
	missing   bool // the file came back to it after that, so it is not shown
}

func (e *exchange) level() int {
	if e == nil {
		return 0
	}
	return e.depth
}

// StartFile says that the entries that follow are those of another session file.
func (o *Output) StartFile() { o.tree.root, o.tree.linked = o.tree.tip, false }

// Enter says where the current record stands in its file. An entry whose parent is unknown follows the newest prompt. So
// does one with no parent, unless it may start the conversation again.
func (o *Output) Enter(id, parent string, mayRestart bool) {
	t := &o.tree
	if t.entry = id; id == "" {
		return
	}
	within, known := t.exchanges[parent]
	if parent == "" && mayRestart && t.linked {
		within = t.root
	} else if !known {
		within = t.tip
	}
	if t.exchanges == nil {
		t.exchanges = map[string]*exchange{}
	}
	t.exchanges[id], t.linked = within, t.linked || known
}

// SubmitEntry is Submit for a prompt of a session file. If it does not follow the newest prompt, the conversation is
// first rewound to where it branches off.
func (o *Output) SubmitEntry(content jsonx.Value) {
	t := &o.tree
	if t.entry == "" {
		o.Submit("", content)
		return
	}
	parent := t.exchanges[t.entry]
	if parent != t.tip {
		o.Aside(func() { o.moveTo(parent) })
	}
	o.keepEvents()
	o.Submit("", content)
	t.tip = &exchange{parent: parent, depth: parent.level() + 1}
	t.exchanges[t.entry], t.kept = t.tip, append(t.kept, t.tip)
	if at := slices.IndexFunc(o.Events[t.noted:], func(e envelope.Event) bool { return e.Type == envelope.TurnSubmitted }); at >= 0 {
		t.tip.messageID = jsonx.Value(o.Events[t.noted+at].Payload).Object().Text("messageId")
	}
	// A session may have the new branch already, from a version that read the file as a list. Rewinding would hide it.
	if at := slices.IndexFunc(o.Events, func(e envelope.Event) bool { return e.Type == envelope.HistoryRewound }); at >= 0 {
		rewind := &o.Events[at]
		rewind.Payload = jsonx.Value(rewind.Payload).Object().Set("nextMessageId", jsonx.String(t.tip.messageID)).Append(nil)
	}
}

// moveTo withdraws the exchanges that are not on the path to target, and shows again those on it that were withdrawn.
func (o *Output) moveTo(target *exchange) {
	t := &o.tree
	if o.Turn != "" {
		o.EndTurn(envelope.TurnCanceled, nil)
	}
	o.keepEvents()
	var first *exchange
	var back []*exchange
	for from, to := t.tip, target; from != to; {
		if from.level() >= to.level() {
			if !from.missing {
				first = from
			}
			from = from.parent
		} else {
			back, to = append(back, to), to.parent
		}
	}
	if first != nil {
		o.Emit(envelope.HistoryRewound, "", Fields{}.Text("fromMessageId", first.messageID))
	}
	for _, e := range slices.Backward(back) {
		o.showAgain(e)
	}
	t.noted = len(o.Events)
}

func (o *Output) showAgain(e *exchange) {
	if e.missing = e.forgotten; e.missing {
		o.Emit(envelope.RuntimeWarning, "", Fields{}.Text("message", "The file returns to a branch that is too far back to be shown again."))
	}
	for _, event := range e.events {
		event.EventID = o.asideID()
		o.Events = append(o.Events, event)
	}
}

// keepEvents adds the record's new events to the newest exchange.
func (o *Output) keepEvents() {
	t := &o.tree
	events := o.Events[t.noted:]
	if t.noted = len(o.Events); t.tip == nil || t.tip.forgotten {
		return
	}
	for _, e := range events {
		if !slices.Contains([]string{"turn", "model", "reasoning", "message", "tool", "subagent"}, e.Family()) {
			continue
		}
		if e = e.Clone(); strings.HasPrefix(e.Type, "turn.") && e.Payload != nil { // its spend has been counted
			e.Payload = jsonx.Value(e.Payload).Object().Set("usage", nil).Set("costUsd", nil).Append(nil)
		}
		const eventBytes = 500
		size := eventBytes + len(e.Payload)
		t.tip.events, t.tip.bytes, t.keptBytes = append(t.tip.events, e), t.tip.bytes+size, t.keptBytes+size
	}
	for ; t.keptBytes > keptBytes; t.kept = t.kept[1:] {
		oldest := t.kept[0]
		t.keptBytes, oldest.events, oldest.forgotten = t.keptBytes-oldest.bytes, nil, true
	}
}
