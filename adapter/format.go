package adapter

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/agentfold/agentfold/adapter/internal/acp"
	"github.com/agentfold/agentfold/adapter/internal/adapt"
	"github.com/agentfold/agentfold/adapter/internal/agui"
	"github.com/agentfold/agentfold/adapter/internal/aisdk"
	"github.com/agentfold/agentfold/adapter/internal/claude"
	"github.com/agentfold/agentfold/adapter/internal/pi"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// formats lists the built-in formats for Convert, the commands and the gateway. Detection tries them in this order,
// because the agent:event shape has type names that Claude Code uses too.
var formats = []*adapt.Format{eventsFormat, claude.Format, agui.Format, pi.Format, aisdk.Format, acp.Format}

// eventsFormat is agentfold's own events in any of their three wire shapes. It needs no adapter.
var eventsFormat = &adapt.Format{Name: "events", Title: "agentfold events", Recognize: func(record jsonx.Object) bool {
	return record.Get("eventId", "eventClass", "sequence", "seq", "instanceId") != nil
}}

// Formats lists the names of the built-in formats. The first is the default.
func Formats() (names []string) {
	for _, f := range formats {
		names = append(names, f.Name)
	}
	return names
}

// ClaudePromptPrefix starts the uuid of each prompt that Claude Code is given from a session's inbox. The session has such
// a prompt already, so its echo is not published.
const ClaudePromptPrefix = claude.InboxPrefix

func lookup(name string) *adapt.Format {
	for _, f := range formats {
		if f.Name == name {
			return f
		}
	}
	return nil
}

func (o Options) format() (*adapt.Format, error) {
	switch f := lookup(cmp.Or(o.Format, eventsFormat.Name)); {
	case o.Adapter != nil && f != nil:
		return nil, errors.New("an Adapter needs a Format: a name that no built-in format has")
	case o.Adapter != nil:
		return &adapt.Format{Name: o.Format}, nil
	case f == nil:
		return nil, fmt.Errorf("there is no format %q; use one of %s", o.Format, strings.Join(Formats(), ", "))
	case f == eventsFormat && o.Prompt != "":
		return nil, fmt.Errorf("the format %q takes no prompt; put a turn.submitted event in the input, or name its format", f.Name)
	default:
		return f, nil
	}
}

// detect returns the built-in format of a record, or nil if the record does not show it. A record that fits two formats,
// such as an AG-UI event to which its server added a sequence, is in the one that was asked for.
func detect(record jsonx.Object, asked *adapt.Format) *adapt.Format {
	if asked.Recognize(record) {
		return asked
	}
	for _, f := range formats {
		if f.Recognize(record) {
			return f
		}
	}
	return nil
}

// mayBeEvent reports whether a record that shows no format could be an event: the execution shape needs no more than an
// id, a kind and a status.
func mayBeEvent(record jsonx.Object) bool {
	return record.Get("id") != nil && (record.Get("kind", "payload") != nil || strings.Contains(record.Text("type"), "."))
}

// FormatError says that an input is not in the built-in format that was asked for.
type FormatError struct {
	Asked string
	Found string // "" if it is in no known format
	Line  int
}

func (e *FormatError) Error() string {
	asked := cmp.Or(lookup(e.Asked), eventsFormat).Title
	if found := lookup(e.Found); found != nil {
		return fmt.Sprintf("line %d looks like %s, not %s; use --format %s", e.Line, found.Title, asked, found.Name)
	}
	return fmt.Sprintf("no line of the input looks like %s; the formats are %s", asked, strings.Join(Formats(), ", "))
}

// builtin is the Adapter of a built-in format, whose reader takes parsed records and writes to a shared Output.
type builtin struct {
	adapt.Reader
	out *adapt.Output
}

func (b builtin) Opening(record Record) bool { return b.Reader.Opening(record.members) }

func (b builtin) Translate(record Record) ([]envelope.Event, error) {
	b.out.Begin(record.ID)
	err := b.Read(record.members)
	return b.out.Finish(), err
}

func (b builtin) End(id string) []envelope.Event {
	if b.out.Begin(id); b.out.Prompt != "" { // the runtime died before it printed anything
		b.out.OpenTurn()
	}
	b.Reader.End()
	return b.out.Finish()
}
