// Package list is the session list: an index of the summaries in memory, its pages, and each user's read marks.
package list

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/snapshot"
)

// The filters of a query.
const (
	filterNeedsMe  = "needs-me"
	filterUnread   = "unread"
	filterActive   = "active"
	filterArchived = "archived"
)

// The sizes of a page of the session list.
const (
	DefaultLimit = 50
	MaxLimit     = 1000
)

const maxSearchBytes = 256

// ErrBadQuery is wrapped by the errors of a snapshot.SessionQuery that is not valid.
var ErrBadQuery = errors.New("cannot list the sessions")

// Page is one page of the list. Its SessionPage is nil if it comes with an error.
type Page struct {
	*snapshot.SessionPage
	entries []*entry
}

// JSON returns the page as it was listed. Each summary is encoded once, however many pages show it.
func (p Page) JSON() []byte {
	data := append(make([]byte, 0, 64+320*len(p.Sessions)), `{"sessions":[`...)
	for i, s := range p.Sessions {
		if i > 0 {
			data = append(data, ',')
		}
		summary := p.entries[i].json()
		data = append(append(data, summary[:len(summary)-1]...), `,"unread":`...)
		data = append(strconv.AppendBool(data, s.Unread), '}')
	}
	if data = append(data, ']'); p.Next != "" {
		data = jsonx.AppendString(append(data, `,"next":`...), p.Next)
	}
	return append(strconv.AppendInt(append(data, `,"total":`...), int64(p.Total), 10), '}')
}

// checkQuery fills in the defaults and returns where the page starts, or nil for the top.
func checkQuery(q *snapshot.SessionQuery) (*sortKey, error) {
	switch q.Filter {
	case "", filterNeedsMe, filterUnread, filterActive, filterArchived:
	default:
		return nil, fmt.Errorf("%w: the filter must be %s, %s, %s or %s", ErrBadQuery, filterNeedsMe, filterUnread, filterActive, filterArchived)
	}
	if q.Limit < 0 || q.Limit > MaxLimit {
		return nil, fmt.Errorf("%w: the limit must be from 1 to %d", ErrBadQuery, MaxLimit)
	} else if q.Limit == 0 {
		q.Limit = DefaultLimit
	}
	if len(q.Search) > maxSearchBytes {
		return nil, fmt.Errorf("%w: the search may have at most %d bytes", ErrBadQuery, maxSearchBytes)
	}
	if q.After == "" {
		return nil, nil
	}
	text, badText := base64.RawURLEncoding.DecodeString(q.After)
	moment, id, _ := strings.Cut(string(text), " ")
	moment, pinned := strings.CutPrefix(moment, pinnedPrefix)
	at, badTime := time.Parse(time.RFC3339Nano, moment)
	if badText != nil || badTime != nil {
		return nil, fmt.Errorf(`%w: "after" must be the "next" of an earlier page`, ErrBadQuery)
	}
	return &sortKey{pinned, at, id}, nil
}

// searchable returns text as searches compare it: without case, and with one spelling for each character.
func searchable(text string) string { return cases.Fold().String(norm.NFKC.String(text)) }

// admits reports whether a session matches all of the selection's query but its read marks.
func (s *selection) admits(e *entry) bool {
	q := &s.query
	for _, word := range s.words {
		if !strings.Contains(e.text, word) {
			return false
		}
	}
	var passes bool
	switch q.Filter {
	case filterNeedsMe:
		passes = e.PendingActions > e.AnsweredActions
	case filterActive:
		passes = e.Status.Open() || e.BackgroundWork > 0
	case filterArchived:
		passes = e.Archived
	default:
		passes = !e.Archived || len(s.words) > 0 || q.Label != ""
	}
	return passes && strings.HasPrefix(e.SessionID, q.Prefix) && (q.Scope == nil || q.Scope.Covers(e.SessionID)) &&
		(q.Label == "" || slices.Contains(e.Labels, q.Label))
}

// sortKey is a place in the list.
type sortKey struct {
	pinned bool
	at     time.Time
	id     string
}

// pinnedPrefix starts the text of a place among the pinned sessions.
const pinnedPrefix = "^"

// compare puts the top of the list last, where a session that has just been active is cheap to insert.
func (k sortKey) compare(other sortKey) int {
	if k.pinned != other.pinned {
		if k.pinned {
			return 1
		}
		return -1
	}
	if order := k.at.Compare(other.at); order != 0 {
		return order
	}
	return strings.Compare(other.id, k.id)
}

func (k sortKey) String() string {
	text := k.at.UTC().Format(time.RFC3339Nano) + " " + k.id
	if k.pinned {
		text = pinnedPrefix + text
	}
	return base64.RawURLEncoding.EncodeToString([]byte(text))
}

// readSummary returns nil for a session that is not listed: one that was removed or deleted, or whose summary is damaged.
func readSummary(value []byte) *snapshot.Summary {
	s := new(snapshot.Summary)
	if jsonx.Unmarshal(value, s) != nil || s.Deleted {
		return nil
	}
	return s
}
