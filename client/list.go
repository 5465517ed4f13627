package client

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/web/auth"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

// SessionFilter narrows the session list. The zero value lists all.
type SessionFilter string

// The filters.
const (
	FilterNeedsMe SessionFilter = "needs-me" // an action is pending
	FilterUnread  SessionFilter = "unread"   // see ReadMark.Unread
	FilterActive  SessionFilter = "active"   // queued, running, waiting or blocked, or with background work
)

// The sizes of a page of the session list.
const (
	DefaultSessionLimit = 50
	MaxSessionLimit     = 1000
)

// ErrBadQuery is wrapped by the errors of a SessionQuery that is not valid.
var ErrBadQuery = errors.New("cannot list the sessions")

// SessionScope is the sessions that someone may see.
type SessionScope = auth.Scope

// SessionQuery asks for one page of the session list, which has the latest activity first.
type SessionQuery struct {
	User   string // whose read marks count
	Filter SessionFilter
	Prefix string
	Scope  *SessionScope // nil for every session
	Limit  int           // DefaultSessionLimit if 0
	// After is an earlier page's Next. It names a place, not a row, so paging repeats no session and skips only those
	// that have since moved to the top.
	After string
}

// ListedSession is one row of the session list. Its Summary is shared, and must not be changed.
type ListedSession struct {
	*snapshot.Summary
	Unread bool `json:"unread"`

	entry *listEntry
}

// SessionPage is one page of the session list.
type SessionPage struct {
	Sessions []ListedSession `json:"sessions"`
	Next     string          `json:"next,omitempty"` // empty on the last page
	Total    int             `json:"total"`          // the sessions that match, on all pages
}

// JSON returns the page as it was listed. Each summary is encoded once, however many pages show it.
func (p *SessionPage) JSON() []byte {
	data := append(make([]byte, 0, 64+320*len(p.Sessions)), `{"sessions":[`...)
	for i, s := range p.Sessions {
		if i > 0 {
			data = append(data, ',')
		}
		summary := s.entry.json()
		data = append(append(data, summary[:len(summary)-1]...), `,"unread":`...)
		data = append(strconv.AppendBool(data, s.Unread), '}')
	}
	if data = append(data, ']'); p.Next != "" {
		data = jsonx.AppendString(append(data, `,"next":`...), p.Next)
	}
	return append(strconv.AppendInt(append(data, `,"total":`...), int64(p.Total), 10), '}')
}

// Sessions returns one page of the session list. It reads every summary; to ask often, keep a SessionIndex.
func (c *Client) Sessions(ctx context.Context, q SessionQuery) (*SessionPage, error) {
	for page, err := range c.WatchSessions(ctx, q) {
		return page, err
	}
	return nil, ctx.Err()
}

// WatchSessions yields a page of the session list, and again whenever it changes, until ctx ends. It survives a restart
// of the server.
func (c *Client) WatchSessions(ctx context.Context, q SessionQuery) iter.Seq2[*SessionPage, error] {
	return func(yield func(*SessionPage, error) bool) {
		if _, err := q.check(); err != nil {
			yield(nil, err)
			return
		}
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		c.indexSessions(ctx, subjects.UserMarks(q.User)+">").Watch(ctx, q)(yield)
	}
}

// check fills in the defaults and returns where the page starts, or nil for the top.
func (q *SessionQuery) check() (*listKey, error) {
	switch q.Filter {
	case "", FilterNeedsMe, FilterUnread, FilterActive:
	default:
		return nil, fmt.Errorf("%w: the filter must be %s, %s or %s", ErrBadQuery, FilterNeedsMe, FilterUnread, FilterActive)
	}
	if q.Limit < 0 || q.Limit > MaxSessionLimit {
		return nil, fmt.Errorf("%w: the limit must be from 1 to %d", ErrBadQuery, MaxSessionLimit)
	} else if q.Limit == 0 {
		q.Limit = DefaultSessionLimit
	}
	if q.After == "" {
		return nil, nil
	}
	text, badText := base64.RawURLEncoding.DecodeString(q.After)
	moment, id, _ := strings.Cut(string(text), " ")
	at, badTime := time.Parse(time.RFC3339Nano, moment)
	if badText != nil || badTime != nil {
		return nil, fmt.Errorf(`%w: "after" must be the "next" of an earlier page`, ErrBadQuery)
	}
	return &listKey{at, id}, nil
}

func (q *SessionQuery) admits(s *snapshot.Summary) bool {
	switch q.Filter {
	case FilterNeedsMe:
		if s.PendingActions == 0 {
			return false
		}
	case FilterActive:
		if !goesOn(s.Status) && s.BackgroundWork == 0 {
			return false
		}
	}
	return strings.HasPrefix(s.SessionID, q.Prefix) && (q.Scope == nil || q.Scope.Covers(s.SessionID))
}

// listKey is a place in the list.
type listKey struct {
	at time.Time
	id string
}

// compare puts the top of the list last, where a session that has just been active is cheap to insert.
func (k listKey) compare(other listKey) int {
	if order := k.at.Compare(other.at); order != 0 {
		return order
	}
	return strings.Compare(other.id, k.id)
}

func (k listKey) String() string {
	return base64.RawURLEncoding.EncodeToString([]byte(k.at.UTC().Format(time.RFC3339Nano) + " " + k.id))
}

// readSummary returns nil for a session that is not listed: one that was removed or deleted, or whose summary is damaged.
func readSummary(value []byte) *snapshot.Summary {
	s := new(snapshot.Summary)
	if jsonx.Unmarshal(value, s) != nil || s.Deleted {
		return nil
	}
	return s
}
