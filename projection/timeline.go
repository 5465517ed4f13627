package projection

import (
	"cmp"
	"slices"
	"strings"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

// The most bytes that a row keeps of a title and of a detail.
const (
	titleBytes  = 200
	detailBytes = 1000
)

type entryRow struct {
	shown
	Entry
}

// AppendKey lets the events that come for withdrawn work find the entry of a rewind, which counts them.
func (r *entryRow) AppendKey(dst []byte) []byte {
	if r.Type == envelope.RewindRequested || r.Type == envelope.HistoryRewound {
		return rowstore.AppendKey(dst, rewindKey, r.EntryID)
	}
	return dst
}

func (r *entryRow) Size() int                       { return r.size() }
func (r *entryRow) Revision() int64                 { return r.Rev }
func (r *entryRow) export(d *document, since int64) { add(&d.Rows.Timeline, &r.Entry, r.Rev, since) }

func (e *Entry) size() int {
	if e.EventCount == 0 {
		return 0
	}
	return 190 + len(e.Type) + len(e.Title) + len(e.Detail) + len(e.SourceEventID) + len(e.TurnID) + len(e.SubagentID) + refsSize(e.Refs)
}

func refsSize(refs []envelope.Ref) (n int) {
	for _, ref := range refs {
		n += 30 + len(ref.ID) + len(ref.Owner) + len(ref.URI) + len(ref.Summary)
	}
	return n
}

// entryKinds gives an entry's kind by the first word of its type. The rest are "status".
var entryKinds = map[string]string{
	"model": "message", "message": "message", "messages": "message", "prompt": "message", "channel": "message", "custom": "message",
	"reasoning": "reasoning", "plan": "reasoning",
	"tool": "tool", "output": "tool", "file": "tool", "patch": "tool", "command": "tool", "test": "tool",
	"action": "action", "permission": "action", "sandbox": "action",
	"artifact": "artifact", "evidence": "evidence", "review": "evidence",
	"task": "task", "tasks": "task", "job": "task", "subagent": "task", "worker": "task", "handoff": "task",
}

// statusOfType gives the status that the last word of a type implies. The rest report something that is done.
func statusOfType(eventType string) Status {
	switch eventType[strings.LastIndexByte(eventType, '.')+1:] {
	case "started", "progress", "delta", "args", "output", "retrying", "accepted", "status":
		return Running
	case "required", "requested", "submitted", "queued", "sent":
		return Pending
	case "failed", "error":
		return Failed
	case "blocked", "denied", "violation":
		return Blocked
	case "canceled", "cancelled", "expired", "retracted":
		return Canceled
	}
	return Completed
}

func (p *Projector) newEntry(row Row, known bool) Entry {
	c := &p.cur
	e := c.event
	family := e.Family()
	entry := Entry{
		EntryID: rowID("entry", row.Order), Type: e.Type, Kind: cmp.Or(entryKinds[family], "status"),
		Status: cmp.Or(Status(e.Status), statusOfType(e.Type)), Title: truncate(cmp.Or(e.Title, e.Type), titleBytes),
		Detail: truncate(e.Detail, detailBytes), EventCount: 1, SourceEventID: c.id, Sequence: e.Sequence, Epoch: c.scope.Epoch,
		TurnID: c.scope.TurnID, SubagentID: e.SubagentID, Refs: orEmpty(slices.Clone(e.Refs)), CreatedAt: c.at, Row: row,
	}
	// The payload of an unknown type may hold anything, credentials too.
	if known && !envelope.IsDelta(e.Type) {
		if name := c.payload.Text("title", "name", "toolName", "path", "command"); name != "" && e.Title == "" {
			entry.Title = truncate(name, titleBytes)
		}
		if entry.Detail == "" && family != "tool" {
			entry.Detail = truncate(c.payload.Text("detail", "message", "error", "reason"), detailBytes)
		}
	}
	return entry
}

// addEntry gives the current event a timeline entry of its own.
func (p *Projector) addEntry(known bool) {
	p.cur.entry = &entryRow{Entry: p.newEntry(p.newRow(), known)}
	p.rows.Put(p.cur.entry)
}

// countDelta adds the current event to the entry that all the deltas of one part or tool share, under that row's Order.
func (p *Projector) countDelta(entry *Entry, order int64) {
	if entry.EventCount == 0 {
		*entry = p.newEntry(Row{Order: order}, true)
	} else {
		entry.EventCount++
	}
	entry.Rev = p.nextRev()
}
