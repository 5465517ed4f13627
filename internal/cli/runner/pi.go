package runner

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// pi is the protocol of pi's RPC mode. It resumes no session of pi's, so each command starts from a transcript.
type pi struct {
	*agent
	dialogs []string // the ids of those that may be open
}

func newPi(a *agent) protocol { return &pi{agent: a} }

func (*pi) args() []string { return []string{"--mode", "rpc", "--no-session"} }

func (p *pi) send(item input) error {
	switch item.Kind {
	case envelope.InboxPrompt:
		return p.prompt(item)
	case envelope.InboxAnswer:
		response := object{"cancelled": true}
		if jsonx.Value(item.Request).Object().Text("method") == "confirm" {
			response = object{"confirmed": item.Decision == envelope.DecisionAllow}
		} else if item.Decision != envelope.DecisionDeny {
			response = object{"value": answerText(answerValue(item.InboxItem))}
		}
		p.answer(item.ActionID, response)
	default:
		p.write(object{"type": "abort"})
		for _, id := range slices.Clone(p.dialogs) { // an abort waits for them
			p.answer(id, object{"cancelled": true})
		}
	}
	return nil
}

func (p *pi) prompt(item input) error {
	blocks, err := promptBlocks(item, p.catchUp(), func(f file) object {
		if !f.isImage() || f.URL != "" {
			return nil
		}
		return object{"type": "image", "mimeType": f.MediaType, "data": f.Data}
	})
	if err != nil {
		return err
	}
	var texts []string
	images := []object{}
	for _, block := range blocks {
		if text, isText := block["text"].(string); isText {
			texts = append(texts, text)
		} else {
			images = append(images, block)
		}
	}
	p.dialogs = nil
	p.write(object{"type": "prompt", "message": strings.Join(texts, "\n\n"), "images": images, "streamingBehavior": "followUp"}) // it may still be compacting
	return nil
}

func (p *pi) answer(id string, response object) {
	p.dialogs = slices.DeleteFunc(p.dialogs, func(open string) bool { return open == id })
	response["type"], response["id"] = "extension_ui_response", id
	p.record(p.write(response))
}

func (p *pi) receive(line jsonx.Object) (bool, error) {
	switch {
	case line.Text("type") == "extension_ui_request":
		p.dialogs = append(p.dialogs, line.Text("id"))
	case line.Text("type") != "response" || line.Text("command") != "prompt":
	case !line.Get("success").True():
		return false, fmt.Errorf("pi refused the prompt: %s", line.Text("error"))
	case line.Get("data").Object().Text("disposition") == "handled": // an extension's command, which starts no run
		p.record(line.Append(nil))
		p.record([]byte(`{"type":"agent_start"}`))
		p.record([]byte(`{"type":"agent_end"}`))
		return false, nil
	}
	return true, nil
}
