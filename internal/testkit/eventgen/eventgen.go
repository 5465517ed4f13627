// Package eventgen makes up sessions for property tests: mostly plausible, with reused ids, ends without
// starts, several runtimes, epochs, rewinds, and text of every size.
package eventgen

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// Start is the time of every session's first event.
var Start = time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)

// Options say what a session may have beside the runtimes' ordinary events.
type Options struct {
	// Control adds leases, ticks, answers, prompts and invalid events, whose effect depends on their place in the log.
	Control bool
}

type generator struct {
	*rand.Rand
	epoch     int64
	sequences map[string]int64
	turn      int
	message   int
	ids       int // the newest id of a tool, an action, a task or a subagent
	types     []string
	prompts   []string // the ids of the events that may have brought one
}

// Session returns n events in order. The same seed gives the same events.
func Session(seed uint64, n int, o Options) []envelope.Event {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), epoch: 1, sequences: map[string]int64{}}
	for _, t := range envelope.Types() {
		if !envelope.IsControl(t) && !envelope.IsClaim(t) && !strings.HasPrefix(t, "lease.") && t != envelope.Invalid {
			g.types = append(g.types, t)
		}
	}
	events := make([]envelope.Event, n)
	at := Start
	for i := range events {
		at = at.Add(time.Duration(g.IntN(300)) * time.Millisecond)
		if g.IntN(150) == 0 {
			g.epoch++
			clear(g.sequences)
		}
		e := g.ordinary()
		if o.Control && g.IntN(10) == 0 {
			e = g.control()
		}
		if len(g.prompts) > 0 && g.IntN(120) == 0 {
			e = g.rewind(o.Control)
		}
		e.Timestamp, e.LoggedAt = at, at
		if e.EventID = fmt.Sprintf("%x", g.Uint64()); !envelope.IsControl(e.Type) {
			e.Epoch, e.RuntimeID = envelope.EpochNumber(g.epoch), g.pick("a", "a", "a", "a", "a", "b")
			g.sequences[e.RuntimeID]++
			if e.Sequence = g.sequences[e.RuntimeID]; seed%2 == 0 {
				e.EventID = fmt.Sprintf("%d%s#%d", g.epoch, e.RuntimeID, e.Sequence)
			}
		}
		if e.Type == envelope.TurnSubmitted || e.Type == envelope.PromptSent || e.Type == envelope.RewindRequested {
			g.prompts = append(g.prompts, e.EventID)
		}
		events[i] = e
	}
	return events
}

func (g *generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

// id returns an id of a kind: most often a recent one, sometimes one from long ago.
func (g *generator) id(kind string) string {
	n := max(g.ids-g.IntN(4), 0)
	if g.IntN(10) == 0 {
		n = g.IntN(g.ids + 1)
	}
	return fmt.Sprint(kind, n)
}

func (g *generator) fresh(kind string) string {
	if g.IntN(8) == 0 {
		return g.id(kind)
	}
	g.ids++
	return fmt.Sprint(kind, g.ids)
}

func (g *generator) text() string {
	word := g.pick("word ", "\n", "é", "字", "😀", `"<&>\`, "12")
	if g.IntN(25) == 0 {
		return strings.Repeat(word, g.IntN(3000))
	}
	return word
}

type object = map[string]any

func event(eventType string, payload object) envelope.Event {
	return envelope.Event{Type: eventType, Payload: jsonx.Must(payload)}
}

func (g *generator) ordinary() (e envelope.Event) {
	message := fmt.Sprint("m", g.message)
	if g.message%5 == 4 {
		message = ""
	}
	switch n := g.IntN(100); {
	case n < 40:
		e = event(g.pick(envelope.ModelDelta, envelope.ModelDelta, envelope.ReasoningDelta), object{"messageId": message, "delta": g.text()})
		if g.IntN(20) == 0 {
			e.Payload = fmt.Appendf(nil, `{"messageId":%q,"delta":"%s"}`, message, g.pick(`\ud83d`, `\ude00`))
		}
	case n < 45:
		g.message++
		e = event(g.pick(envelope.ModelCompleted, envelope.ModelCompleted, envelope.MessageRetracted),
			object{"messageId": message, "text": g.pick("", g.text()), "continues": true})
	case n < 53:
		e = event(envelope.ToolStarted, object{"name": g.pick("Read", "Read", "Bash"), "input": object{"path": g.text()}})
		e.ToolCallID = g.fresh("t")
	case n < 68:
		e = event(g.pick(envelope.ToolArgs, envelope.ToolResult, envelope.ToolResult, envelope.ToolFailed), object{"delta": g.text(), "output": g.text()})
		e.ToolCallID = g.id("t")
	case n < 72:
		e = event(envelope.ActionRequired, object{"durable": g.IntN(3) == 0, "input": g.text()})
		e.ToolCallID, e.ActionID = g.id("t"), g.id("q")
	case n < 75:
		e = event(envelope.ActionResolved, object{"decision": envelope.DecisionAllow})
		e.ActionID = g.id("q")
	case n < 78:
		g.turn++
		e = event(g.pick(envelope.TurnSubmitted, envelope.TurnStarted, envelope.TurnStarted), object{"text": g.text()})
	case n < 79:
		e = event(envelope.CustomUpdated, object{"name": "card", "id": g.pick("", "d1", "d2"), "data": object{"n": g.text()}})
	case n < 82:
		e = event(g.pick(envelope.TurnCompleted, envelope.TurnCompleted, envelope.TurnFailed, envelope.TurnCanceled),
			object{"usage": object{"inputTokens": 7}, "costUsd": 0.1})
	default:
		e = g.anything()
	}
	if g.IntN(3) > 0 {
		e.TurnID = fmt.Sprint("turn", g.turn)
	}
	if g.IntN(12) == 0 {
		e.SubagentID = g.id("s")
	}
	if g.IntN(40) == 0 {
		e.ThreadID = "side"
	}
	return e
}

// anything returns an event of any type, with any of the ids.
func (g *generator) anything() envelope.Event {
	e := event(g.types[g.IntN(len(g.types))], object{
		"text": g.text(), "message": g.pick("boom", "bang"), "path": fmt.Sprint("a/", g.turn), "background": g.IntN(3) == 0,
		"status": g.pick("", "", "running", "failed"), "parentTaskId": g.pick("", g.id("k")), "state": object{"n": g.IntN(9)},
		"patch": []object{{"op": g.pick("add", "replace", "test"), "path": "/n", "value": g.text()}},
		"name":  g.pick("", "card"), "id": g.pick("", g.id("d")), "data": object{"n": g.text()},
		"tasks": []object{{"taskId": g.id("k")}}, "messages": []object{{"id": g.id("h"), "role": "user", "content": g.text()}},
	})
	for i, id := range []*string{&e.SubagentID, &e.TaskID, &e.ToolCallID, &e.RunID, &e.AttemptID, &e.StepID, &e.ArtifactID, &e.EvidenceID, &e.WorkerID} {
		if g.IntN(2) == 0 {
			*id = g.id("sktrapfvw"[i : i+1])
		}
	}
	if g.IntN(6) == 0 {
		e.Status = g.pick("running", "completed", "failed", "blocked")
	}
	return e
}

// rewind returns a rewind to one of the latest prompts, which an earlier rewind may have withdrawn.
func (g *generator) rewind(byUser bool) envelope.Event {
	payload := object{"fromEventId": g.prompts[max(len(g.prompts)-1-g.IntN(3), 0)]}
	if !byUser || g.IntN(3) == 0 {
		return event(envelope.HistoryRewound, payload)
	}
	payload["text"] = g.pick("", g.text())
	return event(envelope.RewindRequested, payload)
}

func (g *generator) control() (e envelope.Event) {
	switch g.IntN(8) {
	case 0, 1:
		e = event(envelope.LeaseRenewed, object{"ttlMs": g.IntN(3) * 200})
	case 2, 3, 4:
		e = event(envelope.ClockTick, object{})
	case 5:
		e = event(envelope.ActionAnswered, object{"decision": envelope.DecisionDeny, "by": "ui"})
		e.ActionID = g.id("q")
	case 6:
		e = event(g.pick(envelope.PromptSent, envelope.CancelRequested), object{"text": g.text()})
	default:
		e = envelope.Event{Type: envelope.Invalid, Detail: "made up"}
	}
	return e
}

// Messages packs events into messages of a log, a few to each. With shuffle, neighbours swap, and some come twice or never.
func Messages(seed uint64, events []envelope.Event, shuffle bool) (messages []envelope.Message) {
	r := rand.New(rand.NewPCG(seed, 1))
	var data []byte
	for i := range events {
		e := &events[i]
		if shuffle && r.IntN(30) == 0 {
			e = &events[min(max(i+r.IntN(9)-4, 0), len(events)-1)]
		}
		if data = append(e.AppendJSON(data), '\n'); r.IntN(3) == 0 || i == len(events)-1 {
			messages = append(messages, envelope.Message{Seq: uint64(len(messages) + 1), Time: events[i].LoggedAt, Data: data})
			data = nil
		}
	}
	return messages
}
