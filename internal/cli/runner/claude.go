package runner

import (
	"fmt"
	"math/rand/v2"
	"regexp"

	"github.com/agentfold/agentfold/adapter"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

const formatClaude = "claude"

// claudeSessionID checks the id that is passed to --resume, the only text from a session that goes onto a command line.
var claudeSessionID = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// claude is the protocol of Claude Code's stream-json.
type claude struct {
	*agent
	frames            claudeFrames
	resumes, hasBegun bool
}

func newClaude(a *agent) protocol {
	return &claude{agent: a, frames: claudeFrames{tag: fmt.Sprintf("%012x", rand.Uint64()>>16)}, resumes: claudeSessionID.MatchString(a.past.agent.ID)}
}

func (c *claude) args() []string {
	args := []string{"-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose", "--include-partial-messages",
		"--permission-prompt-tool", "stdio"}
	if c.resumes {
		args = append(args, "--resume", c.past.agent.ID)
	}
	return args
}

func (c *claude) send(item input) error {
	var before []file
	if item.Kind == envelope.InboxPrompt && !c.resumes {
		before = c.catchUp()
	}
	frame, err := c.frames.encode(item, before)
	if frame != nil {
		c.write(frame)
	}
	return err
}

func (c *claude) receive(line jsonx.Object) (bool, error) {
	switch line.Text("type") {
	case "result":
		if c.resumes && !c.hasBegun && line.Get("is_error").True() { // such as when the session's file is on another machine
			return false, errCannotResume
		}
	case "system":
		if id := line.Text("session_id"); line.Text("subtype") == "init" && id != c.ownID {
			c.hasBegun = true
			c.setOwnID(id)
		}
	}
	return true, nil
}

// claudeFrames makes Claude Code's input. The id of each frame ends with the tag, twelve hex digits, and Claude Code
// repeats it in its output.
type claudeFrames struct {
	tag   string
	count int
}

var claudeTag = regexp.MustCompile(adapter.ClaudePromptPrefix + `[0-9a-f]{3}-8[0-9a-f]{3}-([0-9a-f]{12})`)

func (c *claudeFrames) nextID() string {
	c.count++
	return fmt.Sprintf("%s%03x-8%03x-%s", adapter.ClaudePromptPrefix, c.count>>12&0xfff, c.count&0xfff, c.tag)
}

// encode returns nil for a kind of item that Claude Code has no message for. The files in before go in front of a prompt.
func (c *claudeFrames) encode(item input, before []file) (any, error) {
	switch item.Kind {
	case envelope.InboxCancel:
		return object{"type": "control_request", "request_id": c.nextID(), "request": object{"subtype": "interrupt"}}, nil
	case envelope.InboxAnswer:
		type response struct {
			Subtype   string         `json:"subtype"`
			RequestID string         `json:"request_id"`
			Response  *claudeVerdict `json:"response"`
		}
		return &struct {
			Type     string   `json:"type"`
			Response response `json:"response"`
		}{"control_response", response{"success", item.ActionID, claudeAnswer(item.InboxItem)}}, nil
	case envelope.InboxPrompt:
		blocks, err := promptBlocks(item, before, claudeBlock)
		if err != nil {
			return nil, err
		}
		message := object{"role": "user", "content": blocks}
		if len(before)+len(item.files) == 0 {
			message["content"] = item.Text
		}
		return object{"type": "user", "message": message, "parent_tool_use_id": nil, "uuid": c.nextID()}, nil
	}
	return nil, nil
}

func claudeBlock(f file) object {
	source := object{"type": "base64", "media_type": f.MediaType, "data": f.Data}
	if f.URL != "" {
		source = object{"type": "url", "url": f.URL}
	}
	switch f.MediaType {
	case "image/png", "image/jpeg", "image/gif", "image/webp":
		return object{"type": "image", "source": source}
	case "application/pdf":
		return object{"type": "document", "source": source}
	}
	return nil
}
