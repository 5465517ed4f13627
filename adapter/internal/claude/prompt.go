package claude

import (
	"regexp"
	"strings"

	"github.com/agentfold/agentfold/adapter/internal/adapt"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

const interruptMarker = "[Request interrupted by user"

// userText reads a line of the main agent's user that holds no tool result. Much of what Claude Code puts there is
// not the person's.
func (r *reader) userText(line jsonx.Object, content jsonx.Value) {
	text, _ := adapt.Content(content)
	switch typed := typedContent(content); {
	case strings.HasPrefix(text, interruptMarker):
		r.turn.interrupted = r.out.Turn != ""
	case strings.HasPrefix(text, "<task-notification>"):
		r.notification(text)
	case !byPerson(line), r.localCommand(text), typed == nil:
	case line.Get("isReplay").True() && fromInbox(line.Text("uuid")):
		r.out.OpenTurn() // the session has had this prompt since it was sent
	default:
		if isTranscript(line) {
			r.endTranscriptTurn()
			r.transcript.command = ""
		}
		r.out.SubmitEntry(typed)
	}
}

// queuedCommand reads what came while the model worked.
func (r *reader) queuedCommand(queued jsonx.Object) {
	text, _ := adapt.Content(queued.Get("prompt"))
	if typed := typedContent(queued.Get("prompt")); strings.HasPrefix(text, "<task-notification>") {
		r.notification(text)
	} else if typed != nil && byPerson(queued) {
		r.out.Submit("", typed)
	}
}

func byPerson(line jsonx.Object) bool {
	origin := line.Get("origin").Object().Text("kind")
	return (origin == "" || origin == "human") &&
		!line.Get("isSynthetic").True() && !line.Get("isMeta").True() && !line.Get("isCompactSummary").True()
}

// inserted matches the name of an element that an editor, a hook or another agent adds to a prompt.
const inserted = `(ide_[a-z_]+|system-reminder|user-prompt-submit-hook|session-start-hook|teammate-message)`

var (
	insertedFirst = regexp.MustCompile(`^\s*<` + inserted + `[\s>]`)
	insertedLast  = regexp.MustCompile(`</` + inserted + `>\s*$`)
)

// typedText returns a text without the inserted elements at its start, and those on lines of their own at its end.
func typedText(text string) string {
	for match := insertedFirst.FindStringSubmatch(text); match != nil; match = insertedFirst.FindStringSubmatch(text) {
		_, rest, closed := strings.Cut(text, "</"+match[1]+">")
		if !closed {
			break
		}
		text = strings.TrimSpace(rest)
	}
	for {
		match := insertedLast.FindStringSubmatch(text[max(len(text)-100, 0):])
		if match == nil {
			return text
		}
		at := strings.LastIndex(text, "\n<"+match[1])
		if at < 0 {
			return text
		}
		text = strings.TrimSpace(text[:at])
	}
}

// typedContent applies typedText to a string or to a list of blocks. It returns nil if nothing is left.
func typedContent(content jsonx.Value) jsonx.Value {
	if !content.IsArray() {
		if text := typedText(content.Text()); text != "" {
			return jsonx.String(text)
		}
		return nil
	}
	var kept []string
	for _, item := range content.Items() {
		if block := item.Object(); block.Text("type") == "text" {
			text := typedContent(block.Get("text"))
			if text == nil {
				continue
			}
			item = block.Set("text", text).Append(nil)
		}
		kept = append(kept, string(item))
	}
	if kept == nil {
		return nil
	}
	return jsonx.Value("[" + strings.Join(kept, ",") + "]")
}

// localCommand reports whether a user line only records a command that Claude Code ran itself.
func (r *reader) localCommand(text string) bool {
	d := &r.transcript
	switch name, _, _ := strings.Cut(text, ">"); name {
	case "<command-name", "<command-message":
		d.command = strings.TrimSpace(tag(text, "command-name") + " " + tag(text, "command-args"))
	case "<bash-input":
		d.command, d.shell = "", tag(text, "bash-input")
	case "<bash-stdout", "<bash-stderr":
		if output := strings.TrimSpace(tag(text, "bash-stdout") + "\n" + tag(text, "bash-stderr")); d.shell != "" {
			r.out.Shell(d.shell, jsonx.String(output), false)
		}
		d.command, d.shell = "", ""
	case "<local-command-stdout", "<local-command-stderr", "<local-command-caveat":
		d.command = ""
	default:
		return false
	}
	return true
}
