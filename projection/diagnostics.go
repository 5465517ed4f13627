package projection

import (
	"cmp"
	"strings"

	"github.com/agentfold/agentfold/envelope"
)

// The codes of diagnostics. A failed node's is the first word of its event's type and "_failed".
const (
	codeInvalidEvent     = "invalid_event"
	codeInvalidPayload   = "invalid_payload"
	codeSequenceGap      = "sequence_gap"
	codeMissingScopeID   = "missing_scope_id"
	codeMissingLineage   = "missing_lineage"
	codePayloadMissing   = "payload_missing"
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
	plain
	Diagnostic
}

func (r *diagnosticRow) key() string { return keyOf(diagnosticKey, r.sameFault()...) }

// sameFault is what two occurrences of one fault have in common: all but the numbers in their text. Faults of the input
// also differ in the ids that they quote.
func (d *Diagnostic) sameFault() []string {
	text := d.Title + "\n" + d.Detail
	switch d.Code {
	case codeMissingLineage:
		text = d.Title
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

func (r *diagnosticRow) weight() int {
	return 2 * (170 + len(r.Title) + len(r.Detail) + len(r.SourceEventID) + len(r.TurnID)) // its thread may show it again
}

func (r *diagnosticRow) export(d *document, since int64) {
	add(&d.Rows.Diagnostics, &r.Diagnostic, r.Rev, since)
}

// count adds one occurrence of a fault, and returns its row.
func (p *Projector) count(d Diagnostic) *diagnosticRow {
	d.Title, d.Detail = clip(d.Title, titleBytes), clip(d.Detail, detailBytes)
	d.SourceEventID, d.CreatedAt = p.cur.id, p.cur.at.UTC()
	r := find[*diagnosticRow](&p.table, diagnosticKey, d.sameFault()...)
	if r == nil {
		r = &diagnosticRow{Diagnostic: Diagnostic{Row: p.newRow()}}
	}
	d.ID, d.Count, d.Row = rowID("diagnostic", r.Order), r.Count+1, r.Row
	r.Diagnostic = d
	p.touch(&r.Row)
	p.file(r)
	return r
}

// fault reports something wrong with the events themselves.
func (p *Projector) fault(code, title, detail string) *diagnosticRow {
	return p.count(Diagnostic{Code: code, Status: Degraded, Title: title, Detail: detail})
}

// diagnose reports something that went wrong in the agent's work, once per event. shown also puts it among the messages.
func (p *Projector) diagnose(code string, status Status, title, detail string, shown bool) {
	c := &p.cur
	if c.diagnosed {
		return
	}
	c.diagnosed = true
	r := p.count(Diagnostic{Code: code, Status: status, Title: title, Detail: detail, ThreadID: c.scope.ThreadID, TurnID: c.scope.TurnID})
	if shown && r.Count == 1 {
		part := p.addPart(PartDiagnostic, "system", "", status)
		part.DiagnosticID, part.Text = r.ID, cmp.Or(r.Detail, r.Title)
		p.file(part)
	}
}

// incident is diagnose with the current event's own words.
func (p *Projector) incident(code string, status Status, title string, shown bool) {
	p.diagnose(code, status, cmp.Or(p.cur.event.Title, title), p.cur.message(), shown)
}

// message returns the reason that the current event gives.
func (c *current) message() string {
	return cmp.Or(
		c.event.Detail, c.payload.Text("message", "error", "reason", "reasonCode", "failureCategory"),
		c.payload.Get("error").Object().Text("message"),
	)
}

func refusal(code, title string) handler {
	return func(p *Projector) { p.incident(code, Blocked, title, true) }
}

func (p *Projector) runtimeWarning() { p.incident(codeRuntimeWarning, Degraded, "Warning", false) }

func (p *Projector) runtimeError() {
	c := &p.cur
	// An agent:event server also reports as an error that it has put an idle session away.
	if c.agentEvent() && c.scope.TurnID == "" && c.payload.Get("recoverable").True() {
		c.inert, c.entry.Status = true, Completed
		p.runtimeWarning()
		return
	}
	p.incident(codeRuntimeError, Failed, "The runtime reported an error", true)
}

// diagnoseOwnStatus reports an event that calls itself failed or blocked, if its type has not done so.
func (p *Projector) diagnoseOwnStatus() {
	switch e := p.cur.event; {
	case e.Type == envelope.TurnCanceled:
	case e.Status == "failed":
		p.incident(codeFailed, Failed, e.Type+" failed", true)
	case e.Status == "blocked" && !isAction(e.Type):
		p.incident(codeBlocked, Blocked, e.Type+" is blocked", true)
	}
}

func (p *Projector) repaired() { p.core.Degraded = false }
