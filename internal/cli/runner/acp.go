package runner

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

const (
	acpVersion        = 1
	acpMethodNotFound = -32601
)

// acp is the client's side of the Agent Client Protocol. It offers the agent neither files nor terminals, so the agent
// uses its own.
type acp struct {
	*agent
	capabilities jsonx.Object
	calls        int
	awaited      string // the method of the handshake call that is still unanswered
	resumed      bool
	queued       *input                  // the first prompt, until the agent has a session
	requests     map[string]jsonx.Object // the pending requests for permission, by action id
}

func newACP(a *agent) protocol { return &acp{agent: a, requests: map[string]jsonx.Object{}} }

func (*acp) args() []string { return nil }

func (c *acp) call(method string, params object) []byte {
	c.calls++
	return c.write(object{"jsonrpc": "2.0", "id": c.calls, "method": method, "params": params})
}

func (c *acp) handshake(method string, params object) {
	c.awaited = method
	c.call(method, params)
}

func (c *acp) send(item input) error {
	switch {
	case item.Kind == envelope.InboxPrompt && c.ownID != "":
		return c.prompt(item)
	case item.Kind == envelope.InboxPrompt:
		if c.queued = &item; c.calls == 0 {
			c.handshake("initialize", object{"protocolVersion": acpVersion, "clientCapabilities": object{}})
		}
	case item.Kind == envelope.InboxAnswer:
		c.answer(item.ActionID, acpOption(c.requests[item.ActionID].Get("params").Object().Get("options").Items(), item.InboxItem))
	case c.ownID == "":
		return errors.New("it was cancelled before the agent had begun")
	default:
		c.write(object{"jsonrpc": "2.0", "method": "session/cancel", "params": object{"sessionId": c.ownID}})
		for id := range c.requests {
			c.answer(id, "")
		}
	}
	return nil
}

func (c *acp) prompt(item input) error {
	var before []file
	if !c.resumed {
		before = c.catchUp()
	}
	takes := c.capabilities.Get("promptCapabilities").Object()
	blocks, err := promptBlocks(item, before, func(f file) object {
		switch {
		case f.URL != "":
			return object{"type": "resource_link", "uri": f.URL, "name": cmp.Or(f.Name, f.URL)}
		case f.isImage() && takes.Get("image").True():
			return object{"type": "image", "mimeType": f.MediaType, "data": f.Data}
		}
		return nil
	})
	if err == nil {
		c.record(c.call("session/prompt", object{"sessionId": c.ownID, "prompt": blocks}))
	}
	return err
}

// answer replies to a pending request with an option, or with none to cancel it.
func (c *acp) answer(actionID, option string) {
	if request := c.requests[actionID]; request != nil {
		delete(c.requests, actionID)
		outcome := object{"outcome": "cancelled"}
		if option != "" {
			outcome = object{"outcome": "selected", "optionId": option}
		}
		c.record(c.write(object{"jsonrpc": "2.0", "id": json.RawMessage(request.Get("id")), "result": object{"outcome": outcome}}))
	}
}

// acpOption returns the id of the option that an answer chooses, or "". It never grants more than the answer does: an
// agent cannot run edited arguments, so an approval with those is a denial.
func acpOption(options []jsonx.Value, item *envelope.InboxItem) string {
	denied := item.Decision == envelope.DecisionDeny || editedInput(item) != nil
	allowed, value := item.Decision == envelope.DecisionAllow && !denied, jsonx.Value(item.Value)
	kinds := []string{"reject_once", "reject_always"}
	if allowed && allowsAlways(item) {
		kinds = []string{"allow_always", "allow_once"}
	} else if allowed {
		kinds = []string{"allow_once"}
	} else if allowsAlways(item) {
		slices.Reverse(kinds)
	}
	named := cmp.Or(value.Object().Text("optionId"), value.Text())
	for _, option := range options {
		if o := option.Object(); named != "" && o.Text("optionId") == named && (!denied || slices.Contains(kinds, o.Text("kind"))) {
			return named
		}
	}
	for _, kind := range kinds {
		for _, option := range options {
			if o := option.Object(); o.Text("kind") == kind {
				return o.Text("optionId")
			}
		}
	}
	return ""
}

func (c *acp) receive(line jsonx.Object) (bool, error) {
	id, method := line.Get("id"), line.Text("method")
	switch {
	case method == "session/request_permission" && id != nil:
		c.requests[cmp.Or(id.Text(), string(id))] = jsonx.Value(line.Append(nil)).Object()
	case method != "" && id != nil:
		c.write(object{"jsonrpc": "2.0", "id": json.RawMessage(id), "error": object{"code": acpMethodNotFound, "message": "Method not found"}})
	case method != "":
		return c.awaited != "session/load", nil // the agent replays what the session already has
	case c.awaited != "" && string(id) == strconv.Itoa(c.calls):
		return false, c.advance(line.Get("result").Object(), line.Get("error").Object())
	}
	return true, nil
}

// advance takes the next step of the handshake.
func (c *acp) advance(result, fault jsonx.Object) error {
	cwd, err := os.Getwd()
	if err != nil {
		return err
	}
	done, params, own := c.awaited, object{"cwd": cwd, "mcpServers": []object{}}, c.past.agent.ID
	switch c.awaited = ""; {
	case fault != nil && (done == "initialize" || done == "session/new"):
		return fmt.Errorf("the agent refused %s: %s", done, fault.Text("message"))
	case fault != nil:
		c.handshake("session/new", params)
	case done == "initialize":
		if version, _ := result.Get("protocolVersion").Int(); version != acpVersion {
			return fmt.Errorf("the agent speaks version %d of ACP, and agentfold speaks version %d", version, acpVersion)
		}
		c.capabilities = slices.Clone(result.Get("agentCapabilities")).Object()
		method := "session/new"
		if own != "" && c.capabilities.Get("sessionCapabilities").Object().Get("resume").IsObject() {
			method, params["sessionId"] = "session/resume", own
		} else if own != "" && c.capabilities.Get("loadSession").True() {
			method, params["sessionId"] = "session/load", own
		}
		c.handshake(method, params)
	default:
		if c.resumed = done != "session/new"; !c.resumed {
			own = result.Text("sessionId")
		}
		if own == "" {
			return fmt.Errorf("the agent's answer to %s names no session", done)
		}
		c.ownID = own
		c.record(jsonx.Must(object{"jsonrpc": "2.0", "id": c.calls, "result": json.RawMessage(result.Set("sessionId", jsonx.String(own)).Append(nil))}))
		if err := c.prompt(*c.queued); err != nil { // a new session that got no transcript must not be resumed
			return err
		}
		c.setOwnID(own)
	}
	return nil
}
