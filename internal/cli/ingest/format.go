package ingest

import (
	"fmt"
	"strings"

	"github.com/agentfold/agentfold/adapter/agui"
	"github.com/agentfold/agentfold/adapter/claude"
	"github.com/agentfold/agentfold/adapter/pi"
	"github.com/agentfold/agentfold/internal/adapt"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// Events is the format of events in any of their three wire shapes.
const Events = "events"

type format struct {
	name, title string
	recognize   func(jsonx.Object) bool
	adapter     func(*adapt.Output) adapt.Adapter // nil for Events
	essence     func(jsonx.Object) jsonx.Object   // if set, the part of a record that its id derives from
}

// formats are tried in this order: agent:event has type names that Claude Code uses too.
var formats = []*format{
	{name: Events, title: "agentfold events", recognize: func(record jsonx.Object) bool {
		return record.Get("eventId", "eventClass", "sequence", "seq", "instanceId") != nil
	}},
	{name: "claude", title: "Claude Code output", recognize: claude.Recognize,
		adapter: func(o *adapt.Output) adapt.Adapter { return claude.NewReader(o) }},
	{name: "agui", title: "AG-UI events", recognize: agui.Recognize,
		adapter: func(o *adapt.Output) adapt.Adapter { return agui.NewReader(o) }},
	{name: "pi", title: "pi events", recognize: pi.Recognize, essence: pi.Essence,
		adapter: func(o *adapt.Output) adapt.Adapter { return pi.NewReader(o) }},
}

// Formats lists the names of the formats.
func Formats() (names []string) {
	for _, f := range formats {
		names = append(names, f.name)
	}
	return names
}

func lookup(name string) (*format, error) {
	for _, f := range formats {
		if f.name == name || name == "" {
			return f, nil
		}
	}
	return nil, fmt.Errorf("there is no format %q; use one of %s", name, strings.Join(Formats(), ", "))
}

// detect returns the format that a record is in, or nil if it does not tell. A record that fits two formats, such as an
// AG-UI event to which its server added a sequence, is in the one that was asked for.
func detect(record jsonx.Object, asked *format) *format {
	if asked.recognize(record) {
		return asked
	}
	for _, f := range formats {
		if f.recognize(record) {
			return f
		}
	}
	// The execution shape needs no more than an id, a kind and a status.
	if record.Get("id") != nil && (record.Get("kind", "payload") != nil || strings.Contains(record.Text("type"), ".")) {
		return formats[0]
	}
	return nil
}

// FormatError says that an input is not in the format that was named.
type FormatError struct {
	Asked string
	Found string // "" if it is in no known format
	Line  int
}

func (e *FormatError) Error() string {
	asked, _ := lookup(e.Asked)
	if e.Found == "" {
		return fmt.Sprintf("no line of the input looks like %s; the formats are %s", asked.title, strings.Join(Formats(), ", "))
	}
	found, _ := lookup(e.Found)
	return fmt.Sprintf("line %d looks like %s, not %s; use --format %s", e.Line, found.title, asked.title, found.name)
}
