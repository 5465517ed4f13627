package projection

import (
	"cmp"
	"strings"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
	"github.com/agentfold/agentfold/internal/fold/sequencer"
)

// The codes of diagnostics, beside those of the sequencer's faults.
// A failed node's code is the first word of its event's type and "_failed".
const (
	codeInvalidEvent     = "invalid_event"
	codeInvalidPayload   = "invalid_payload"
	codeUnknownType      = "unknown_type"
	codeUnknownMessage   = "unknown_message"
	codeMissingScopeID   = "missing_scope_id"
	codeMissingLineage   = "missing_lineage"
	codeStateRefused     = "state_delta_refused"
	codeRuntimeError     = "runtime_error"
	codeRuntimeWarning   = "runtime_warning"
	codeTurnFailed       = "turn_failed"
	codeModelFailed      = "model_failed"
	codeToolFailed       = "tool_failed"
	codePermissionDenied = "permission_denied"
	codeSandboxBlocked   = "sandbox_blocked"
	codeFailed           = "event_failed"
	codeBlocked          = "event_blocked"
)

type diagnosticRow struct {
	shown
	Diagnostic
}

func (r *diagnosticRow) AppendKey(dst []byte) []byte {
	return rowstore.AppendKey(dst, diagnosticKey, r.sameFault()...)
}

// sameFault returns the key under which occurrences of one fault are counted together. For a warning or a fault of the input
// it ignores the numbers and ids in the text. In a failure they matter: "exit code 1" is not "exit code 137".
func (d *Diagnostic) sameFault() []string {
	text := d.Title + "\n" + d.Detail
	if d.Status != Degraded && d.Status != Resolved {
		return []string{d.Code, d.ThreadID, d.TurnID, text}
	}
	switch d.Code {
	case codeMissingLineage:
		text = d.Title
	case sequencer.CodeGap: // one row for each runtime
		_, text, _ = strings.Cut(d.Detail, "of the runtime")
		text = text[:strings.LastIndexByte(text, '"')+1]
		return []string{d.Code, text}
	case codeInvalidEvent:
		text, _, _ = strings.Cut(text, "names the session")
	}
	return []string{d.Code, d.ThreadID, d.TurnID, strings.Map(func(r rune) rune {
		if r >= '0' && r <= '9' {
			return -1
		}
		return r
	}, text)}
}

func (r *diagnosticRow) Size() int {
	return 2 * (170 + len(r.Title) + len(r.Detail) + len(r.SourceEventID) + len(r.TurnID)) // its thread may show it again
}

func (r *diagnosticRow) Revision() int64 { return r.Rev }
func (r *diagnosticRow) export(d *document, since int64) {
	add(&d.Rows.Diagnostics, &r.Diagnostic, r.Rev, since)
}

// recordDiagnostic adds one occurrence of a fault, and returns its row.
func (p *Projector) recordDiagnostic(d Diagnostic) *diagnosticRow {
	d.Title, d.Detail = truncate(d.Title, titleBytes), truncate(d.Detail, detailBytes)
	d.SourceEventID, d.CreatedAt = p.cur.id, p.cur.at.UTC()
	r := rowstore.Find[*diagnosticRow](p.rows, diagnosticKey, d.sameFault()...)
	if r == nil {
		r = &diagnosticRow{Diagnostic: Diagnostic{Row: p.newRow()}}
	}
	d.ID, d.Count, d.Row = rowID("diagnostic", r.Order), r.Count+1, Row{Order: r.Order, Rev: p.nextRev()}
	p.edit(r, func() { r.Diagnostic = d })
	return r
}

// fault reports something wrong with the events themselves.
func (p *Projector) fault(code, title, detail string) {
	p.recordDiagnostic(Diagnostic{Code: code, Status: Degraded, Title: title, Detail: detail})
}

// logFault reports something wrong with the log.
func (p *Projector) logFault(f sequencer.Fault) {
	p.cur = current{id: f.EventID, at: f.At}
	r := p.recordDiagnostic(Diagnostic{Code: f.Code, Status: Degraded, Title: f.Title, Detail: f.Detail, Position: f.Position})
	if f.Mended {
		r.Status, r.Count = Resolved, max(r.Count-1, 1)
	}
}

// diagnose reports something that went wrong in the agent's work, once per event. shown also puts it among the messages.
func (p *Projector) diagnose(code string, status Status, title, detail string, shown bool) {
	c := &p.cur
	if c.diagnosed {
		return
	}
	c.diagnosed = true
	r := p.recordDiagnostic(Diagnostic{Code: code, Status: status, Title: title, Detail: detail, ThreadID: c.scope.ThreadID, TurnID: c.scope.TurnID})
	if shown && r.Count == 1 {
		part := p.addPart(PartDiagnostic, "system", "", status)
		part.DiagnosticID, part.Text = r.ID, cmp.Or(r.Detail, r.Title)
		p.rows.Put(part)
	}
}

// diagnoseEvent is diagnose with the current event's own words.
func (p *Projector) diagnoseEvent(code string, status Status, title string, shown bool) {
	p.diagnose(code, status, cmp.Or(p.cur.event.Title, title), p.cur.message(), shown)
}

// message returns the reason that the current event gives.
func (c *current) message() string {
	return cmp.Or(
		c.event.Detail, c.payload.Text("message", "error", "reason", "reasonCode", "failureCategory"),
		c.payload.Get("error").Object().Text("message"),
	)
}

func blockedBy(code, title string) handler {
	return func(p *Projector) { p.diagnoseEvent(code, Blocked, title, true) }
}

func (p *Projector) runtimeWarning() { p.diagnoseEvent(codeRuntimeWarning, Degraded, "Warning", false) }

func (p *Projector) runtimeError() {
	if p.agentEventIsNotice() {
		p.cur.inert, p.cur.entry.Status = true, Completed
		p.runtimeWarning()
		return
	}
	p.diagnoseEvent(codeRuntimeError, Failed, "The runtime reported an error", true)
}

// diagnoseOwnStatus reports an event that calls itself failed or blocked, if its type has not done so.
func (p *Projector) diagnoseOwnStatus() {
	switch e := p.cur.event; {
	case e.Type == envelope.TurnCanceled:
	case e.Status == "failed":
		p.diagnoseEvent(codeFailed, Failed, e.Type+" failed", true)
	case e.Status == "blocked" && !isAction(e.Type):
		p.diagnoseEvent(codeBlocked, Blocked, e.Type+" is blocked", true)
	}
}

func (p *Projector) repaired() { p.seq.Degraded = false }
