package pi

import (
	"cmp"
	"strings"

	"github.com/agentfold/agentfold/adapter/internal/adapt"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// dialog is an extension's pending request. pi's output does not hold the answer, only what comes of it.
type dialog struct{ id, call string }

// actionTypes has the methods for which pi waits.
var actionTypes = map[string]string{"confirm": adapt.Approval, "select": adapt.Question, "input": adapt.Question, "editor": adapt.Question}

func (r *reader) dialog(record jsonx.Object) error {
	o, actionType := r.out, actionTypes[record.Text("method")]
	if record.Text("method") == "notify" {
		eventType := envelope.RuntimeNotice
		if level := record.Text("notifyType"); level == "warning" || level == "error" {
			eventType = envelope.RuntimeWarning
		}
		o.Emit(eventType, "", adapt.Fields{}.Text("message", record.Text("message")))
	}
	if actionType == "" {
		return nil
	}
	if err := adapt.RequireText(record, "a dialog", "id"); err != nil {
		return err
	}
	d := dialog{id: record.Text("id")}
	if len(r.executing) == 1 {
		d.call = r.executing[0]
	}
	if len(r.executing) <= 1 { // only parallel tools can have several dialogs open
		r.endDialogs("")
	}
	r.dialogs = append(r.dialogs, d)
	prompt := strings.TrimSpace(record.Text("title") + "\n" + record.Text("message"))
	o.Ask(d.id, d.call, "", record.Set("actionType", jsonx.String(actionType)).Set("prompt", jsonx.String(prompt)))
	return nil
}

// endDialogs resolves the pending dialogs, because pi has gone on.
func (r *reader) endDialogs(decision string) {
	r.out.Aside(func() {
		for _, d := range r.dialogs {
			r.out.Emit(envelope.ActionResolved, "", adapt.Fields{}.Text("decision", decision)).ActionID = d.id
		}
	})
	r.dialogs = nil
}

// afterDialogs ends the dialogs if a record shows that pi no longer waits for them.
func (r *reader) afterDialogs(kind string, record jsonx.Object) {
	switch kind {
	case "extension_ui_response": // in a recording of both directions
		decision := envelope.DecisionAnswer
		if confirmed := record.Get("confirmed"); confirmed.True() {
			decision = envelope.DecisionAllow
		} else if confirmed != nil || record.Get("cancelled").True() {
			decision = envelope.DecisionDeny
		}
		r.endDialogs(decision)
	case "tool_execution_update", "tool_execution_end":
		if id := record.Text("toolCallId"); id == cmp.Or(r.dialogs[0].call, id) && len(r.executing) <= 1 {
			r.endDialogs("")
		}
	case "agent_start", "turn_start", "turn_end", "message_start", "agent_end":
		r.endDialogs("")
	case "response": // a prompt that runs an extension's command is answered when the command has ended
		if record.Text("command") == "prompt" && r.out.Turn == "" {
			r.endDialogs("")
		}
	}
}
