package projection

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// The facts that a person can set with session.edited.
const (
	factTitle    = "title"
	factPinned   = "pinned"
	factArchived = "archived"
	factLabels   = "labels"
)

const maxLabels, maxLabelBytes = 32, 64

// Listing is what a list of sessions shows of one. It repeats some facts, which may have left memory for a page.
type Listing struct {
	Title    string   `json:"title,omitempty"`   // its start
	Opening  string   `json:"opening,omitempty"` // the start of the first prompt
	Pinned   bool     `json:"pinned,omitzero"`
	Archived bool     `json:"archived,omitzero"`
	Labels   []string `json:"labels,omitempty"`
	Usage    Usage    `json:"totalUsage,omitzero"`
	CostUSD  float64  `json:"totalCostUsd,omitzero"`
}

// note takes a fact's new value.
func (l *Listing) note(name string, value jsonx.Value) {
	switch name {
	case factTitle:
		l.Title = truncate(value.Text(), titleBytes)
	case factPinned:
		l.Pinned = value.True()
	case factArchived:
		l.Archived = value.True()
	case factLabels:
		l.Labels, _ = readLabels(value)
	case factUsage:
		l.Usage = readUsage(value)
	case factCost:
		l.CostUSD, _ = value.Float()
	}
}

// readLabels returns the labels sorted and without repeats, or says what is wrong with them.
func readLabels(value jsonx.Value) (labels []string, fault string) {
	items := value.Items()
	if !value.IsArray() || len(items) > maxLabels {
		return nil, fmt.Sprintf(`"labels" must be a list of at most %d`, maxLabels)
	}
	for _, item := range items {
		label := strings.ToValidUTF8(item.Text(), "\uFFFD")
		if strings.TrimSpace(label) == "" || len(label) > maxLabelBytes {
			return nil, fmt.Sprintf("a label must be text of 1 to %d bytes", maxLabelBytes)
		}
		labels = append(labels, label)
	}
	slices.Sort(labels)
	return slices.Compact(labels), ""
}

// editRefusal says why the current session.edited does not apply, or returns "".
func (p *Projector) editRefusal() string {
	if p.seq.Count == 0 {
		return "there is no such session"
	}
	changes := 0
	for _, m := range p.cur.payload {
		switch name := string(m.Name); name {
		case factTitle:
			if !m.Value.IsString() || len(m.Value.Bytes()) > titleBytes {
				return fmt.Sprintf(`"title" must be text of at most %d bytes`, titleBytes)
			}
		case factPinned, factArchived:
			if !m.Value.True() && string(m.Value) != "false" {
				return fmt.Sprintf("%q must be true or false", name)
			}
		case factLabels:
			if _, fault := readLabels(m.Value); fault != "" {
				return fault
			}
		default:
			continue
		}
		changes++
	}
	if changes == 0 {
		return `it sets none of "title", "pinned", "archived" and "labels"`
	}
	return ""
}

func (p *Projector) editSession() {
	p.cur.inert = true
	p.core.Answers++
	for _, m := range p.cur.payload {
		switch name := string(m.Name); name {
		case factTitle:
			p.rename(strings.TrimSpace(m.Value.Text()))
		case factPinned, factArchived:
			p.setFact(name, m.Value)
		case factLabels:
			labels, _ := readLabels(m.Value)
			p.setFact(name, jsonx.Must(labels))
		}
	}
}

// rename sets a person's title. An empty one brings the runtime's back.
func (p *Projector) rename(title string) {
	c := &p.core
	if !c.Renamed {
		c.RuntimeTitle = c.Title
	}
	if c.Renamed = title != ""; !c.Renamed {
		title, c.RuntimeTitle = c.RuntimeTitle, ""
	}
	p.setFact(factTitle, jsonx.String(title))
}

func (p *Projector) setRuntimeTitle(title jsonx.Value) {
	if p.core.Renamed {
		p.core.RuntimeTitle = truncate(title.Text(), titleBytes)
	} else {
		p.setFact(factTitle, title)
	}
}
