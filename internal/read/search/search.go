// Package search finds text in the rows of one session. It reads the pages from the newest to the oldest, one at a time,
// so it holds a page, the matches, and one bit for each row.
package search

import (
	"context"
	"encoding/json"
	"errors"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/projection"
)

// The limits of a search.
const (
	DefaultLimit  = 50
	MaxLimit      = 1000
	maxQueryBytes = 800
)

// contextBytes is about how much text a match shows on each side.
const contextBytes = 80

// ErrBadQuery means that the text to find is empty, too long or not UTF-8.
var ErrBadQuery = errors.New(`"q" must be the text to find, in at most 800 bytes of UTF-8`)

// Match is a row that contains the text.
type Match struct {
	List      string    `json:"list"`
	Order     int64     `json:"order"`
	Label     string    `json:"label"` // what the row is: a part's role, a tool's name, an entry's type
	Before    string    `json:"before"`
	Text      string    `json:"text"`
	After     string    `json:"after"`
	CreatedAt time.Time `json:"createdAt,omitzero"`
}

// Result has the matches, the newest first.
type Result struct {
	Matches []Match `json:"matches"`
	More    bool    `json:"more"` // the limit ended the search
}

// Find returns up to limit rows that contain a text, in any case.
func Find(ctx context.Context, session *sessions.Fold, text string, limit int) (*Result, error) {
	if text == "" || len(text) > maxQueryBytes || !utf8.ValidString(text) {
		return nil, ErrBadQuery
	}
	f := &finder{
		pattern: regexp.MustCompile("(?i)" + regexp.QuoteMeta(text)), lower: strings.ToLower(text),
		seen: map[string]*big.Int{}, segments: map[int64]segment{}, matches: []Match{},
	}
	err := session.Capture(0).Backward(ctx, func(rows *projection.Rows) bool {
		f.read(rows)
		return len(f.matches) <= limit
	})
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(f.matches, func(a, b Match) int { return int(b.Order - a.Order) })
	return &Result{f.matches[:min(limit, len(f.matches))], len(f.matches) > limit}, nil
}

type finder struct {
	pattern  *regexp.Regexp
	lower    string
	seen     map[string]*big.Int // by list: the orders whose newest version has been read
	segments map[int64]segment   // by order: the parts whose beginning is still to come
	matches  []Match
}

// segment is the oldest piece of a long text that has been read. A match may begin in the piece before it.
type segment struct {
	from  int
	start string
}

func (f *finder) read(rows *projection.Rows) {
	for i := range rows.Messages {
		f.readPart(&rows.Messages[i])
	}
	for _, r := range rows.Tools {
		if f.isNewest("tools", r.Row) {
			f.try(Match{List: "tools", Order: r.Order, Label: r.Name, CreatedAt: r.CreatedAt},
				valueText(r.Input), r.InputPreview, valueText(r.Output), r.OutputPreview, r.Name, r.ToolCallID)
		}
	}
	for _, r := range rows.Actions {
		if !f.isNewest("actions", r.Row) {
			continue
		}
		texts := []string{r.Title, valueText(r.Request), r.ActionID}
		if r.Answer != nil {
			texts = append(texts, r.Answer.Text, valueText(r.Answer.Value))
		}
		f.try(Match{List: "actions", Order: r.Order, Label: "Request", CreatedAt: r.CreatedAt}, texts...)
	}
	for _, r := range rows.Graph {
		// The other nodes only repeat a prompt, a call or a request.
		if r.NodeType != projection.NodeTurn && r.NodeType != projection.NodeTool && r.NodeType != projection.NodeAction && f.isNewest("graph", r.Row) {
			f.try(Match{List: "graph", Order: r.Order, Label: r.NodeType, CreatedAt: r.CreatedAt}, r.Title, r.Prompt, r.Summary, r.NodeID)
		}
	}
	for list, files := range map[string][]projection.Artifact{"artifacts": rows.Artifacts, "evidence": rows.Evidence} {
		for _, r := range files {
			if f.isNewest(list, r.Row) {
				f.try(Match{List: list, Order: r.Order, Label: r.ID}, r.Title, r.Path, r.Preview)
			}
		}
	}
	for _, r := range rows.Timeline {
		if !f.isNewest("timeline", r.Row) {
			continue
		}
		texts := []string{r.Detail, r.Type, r.SourceEventID}
		if r.Kind != "tool" && r.Kind != "action" { // their titles are those of rows that are searched themselves
			texts = append(texts, r.Title)
		}
		f.try(Match{List: "timeline", Order: r.Order, Label: r.Type, CreatedAt: r.CreatedAt}, texts...)
	}
	for _, r := range rows.Diagnostics {
		if r.Status == projection.Degraded && f.isNewest("diagnostics", r.Row) { // a failure is found by its event or its call
			f.try(Match{List: "diagnostics", Order: r.Order, Label: r.Code, CreatedAt: r.CreatedAt}, r.Detail, r.Title)
		}
	}
}

// readPart searches a text, or the piece of it that its newer versions lack.
func (f *finder) readPart(r *projection.Part) {
	if r.Type != projection.PartText && r.Type != projection.PartReasoning {
		return
	}
	text := r.Text
	if newer, continued := f.segments[r.Order]; continued && r.TextFrom < newer.from {
		text = text[:min(len(text), newer.from-r.TextFrom)] + newer.start
	} else if !f.isNewest("messages", r.Row) || r.State == projection.Retracted {
		return
	}
	label := r.Role
	if r.Type == projection.PartReasoning {
		label = r.Type
	}
	delete(f.segments, r.Order)
	if !f.try(Match{List: "messages", Order: r.Order, Label: label, CreatedAt: r.CreatedAt}, text) && r.TextFrom > 0 {
		f.segments[r.Order] = segment{r.TextFrom, strings.Clone(text[:min(len(text), utf8.UTFMax*len(f.lower)+contextBytes)])}
	}
}

// isNewest reports whether a row is read for the first time, and has not been withdrawn.
func (f *finder) isNewest(list string, row projection.Row) bool {
	seen := f.seen[list]
	if seen == nil {
		seen = new(big.Int)
		f.seen[list] = seen
	}
	first := seen.Bit(int(row.Order)) == 0
	seen.SetBit(seen, int(row.Order), 1)
	return first && row.State != projection.Retracted
}

// try adds a match for the first of a row's texts that has one.
func (f *finder) try(m Match, texts ...string) bool {
	for _, text := range texts {
		// The pattern finds the place, but it is much slower than this check.
		if !strings.Contains(strings.ToLower(text), f.lower) {
			continue
		}
		if at := f.pattern.FindStringIndex(text); at != nil {
			m.Before, m.Text, m.After = excerpt(text, at[0]-contextBytes, at[0]), excerpt(text, at[0], at[1]), excerpt(text, at[1], at[1]+contextBytes)
			f.matches = append(f.matches, m)
			return true
		}
	}
	return false
}

// excerpt copies the whole characters between two offsets, so that a match does not keep its page in memory.
func excerpt(text string, from, to int) string {
	return strings.Clone(strings.ToValidUTF8(text[max(from, 0):min(to, len(text))], ""))
}

// valueText returns JSON as a person reads it, so that a search for a quote or a backslash finds it.
func valueText(value json.RawMessage) string {
	text := string(value)
	if !strings.Contains(text, `\`) {
		return text
	}
	return jsonString.ReplaceAllStringFunc(text, func(literal string) string { return `"` + jsonx.Value(literal).Text() + `"` })
}

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
