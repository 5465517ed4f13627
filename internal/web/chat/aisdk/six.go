package aisdk

import (
	"strings"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/web/chat/conversation"
)

const errOutdated = "the reply has changed in a way that version 6 of the AI SDK cannot follow; resumeStream() gets it as it now is"

// six is what a Writer keeps for a client of version 6. That version throws on the chunks "reset-step",
// "tool-approval-response" and "steering-message", so a reply can only be added to.
type six struct {
	held string
	// continued says that the client holds the reply's approvals, with its own responses.
	continued bool
	// outdated says that the client holds something that is no longer so.
	outdated bool
}

// ForSix makes the Writer send only what version 6 of the SDK accepts. held is the Held of the request's Input.
func (w *Writer) ForSix(held string) { w.six = &six{held: held} }

// goOn marks the text that the client holds as sent, and reports whether the reply starts with it. Calls and data parts
// need no such care: sent again, they replace themselves.
func (w *Writer) goOn(reply *conversation.Message) bool {
	held := w.six.held
	for _, item := range reply.Items {
		if held == "" || !shown(item) || item.Kind != conversation.Text && item.Kind != conversation.Reasoning {
			continue
		}
		n := min(len(held), len(item.Text))
		if held[:n] != string(item.Text[:n]) {
			return false
		}
		w.sent[item], held = &sentPart{length: n, rewrites: item.Rewrites}, held[n:]
	}
	w.six.held, w.six.continued = "", true
	return held == ""
}

// tells reports whether to send an approval's request, which wipes the response that the client may hold. A denied call
// must have an approval; an allowed one need not.
func (s *six) tells(approval *uiApproval) bool {
	return approval.Approved == nil || !*approval.Approved && !s.continued
}

func sixPart(part uiPart) uiPart {
	if part.Type != "steering-message" {
		return part
	}
	return uiPart{Type: "data-" + part.Type, ID: part.ID, Data: jsonx.Must(map[string]any{"parts": part.Parts})}
}

func heldText(parts jsonx.Value) string {
	var held strings.Builder
	for _, value := range parts.Items() {
		if part := value.Object(); part.Text("type") == "text" || part.Text("type") == "reasoning" {
			held.WriteString(part.Text("text"))
		}
	}
	return held.String()
}
