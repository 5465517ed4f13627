package chat

import (
	"strings"

	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// Version 6 throws on the chunks "reset-step", "tool-approval-response" and "steering-message", so a reply can only be
// added to.
const errOutdated = "the reply has changed in a way that version 6 of the AI SDK cannot follow; resumeStream() gets it as it now is"

// skipHeldText marks the text that the client holds as sent, and reports whether the reply starts with it. Calls and data parts
// need no such care: sent again, they replace themselves.
func (w *aisdkWriter) skipHeldText(reply *chatMessage) bool {
	held := w.request.held.text
	for _, item := range reply.Items {
		if held == "" || !hasPart(item) || item.Kind != kindText && item.Kind != kindReasoning {
			continue
		}
		n := min(len(held), len(item.Text))
		if held[:n] != string(item.Text[:n]) {
			return false
		}
		w.sent[item], held = &sentItem{length: n, rewrites: item.Rewrites}, held[n:]
	}
	w.request.held.text, w.continued = "", true
	return held == ""
}

// needsRequest reports whether to send an approval's request, which wipes the response that the client may hold. A denied call
// must have an approval; an allowed one need not.
func (w *aisdkWriter) needsRequest(approval *uiApproval) bool {
	return approval.Approved == nil || !*approval.Approved && !w.continued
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
