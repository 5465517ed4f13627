package snapshot

import (
	"errors"

	"github.com/agentfold/agentfold/subjects"
)

// ErrNoSession means that a session has no snapshot.
var ErrNoSession = errors.New("there is no such session")

// SessionQuery asks for one page of the session list, which has the latest activity first.
type SessionQuery struct {
	User string // whose read marks count
	// Filter is "" for all sessions, "needs-me" for those with a pending action, "unread", or "active" for those that are
	// queued, running, waiting or blocked, or have background work.
	Filter string
	Prefix string
	Scope  *subjects.Scope // nil for every session
	Limit  int             // at most 1,000; the default is 50
	// After is an earlier page's Next. It names a place, not a row, so paging repeats no session and skips only those
	// that have since moved to the top.
	After string
}

// ListedSession is one row of the session list. Its Summary is shared, and must not be changed.
type ListedSession struct {
	*Summary
	Unread bool `json:"unread"`
}

// SessionPage is one page of the session list.
type SessionPage struct {
	Sessions []ListedSession `json:"sessions"`
	Next     string          `json:"next,omitempty"` // empty on the last page
	Total    int             `json:"total"`          // the sessions that match, on all pages
}
