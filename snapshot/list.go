package snapshot

import (
	"errors"
	"time"

	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/subjects"
)

// ErrNoSession means that a session has no snapshot.
var ErrNoSession = errors.New("there is no such session")

// SessionQuery asks for one page of the session list, which has the pinned sessions first, and then the latest
// activity. Archived sessions are left out of the plain list and of "unread".
type SessionQuery struct {
	User string // whose read marks count
	// Filter is "" for all sessions, "needs-me" for those with an unanswered action, "unread", "archived", or "active" for
	// those that are queued, running, waiting or blocked, or have background work.
	Filter string
	Prefix string
	// Search has words that must all be in the id or the title, in any case. A session with no title goes by its Preview.
	Search string
	Label  string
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

// Summary is a session's entry in the list of sessions.
type Summary struct {
	SessionID       string            `json:"sessionId"`
	Title           string            `json:"title,omitempty"`   // the session's own, if it has set one
	Preview         string            `json:"preview,omitempty"` // the start of its first prompt
	Pinned          bool              `json:"pinned,omitzero"`
	Archived        bool              `json:"archived,omitzero"`
	Labels          []string          `json:"labels,omitempty"`
	Usage           projection.Usage  `json:"usage,omitzero"`
	CostUSD         float64           `json:"costUsd,omitzero"`
	Status          projection.Status `json:"status"`
	Hydration       projection.Status `json:"hydration"`
	Epoch           int64             `json:"epoch"`
	Generation      int64             `json:"generation"`
	EventCount      int64             `json:"eventCount"`
	PendingActions  int               `json:"pendingActions"`
	AnsweredActions int               `json:"answeredActions,omitzero"` // those of the pending actions that have an answer
	BackgroundWork  int               `json:"backgroundWork"`
	Duplicates      int64             `json:"duplicates,omitzero"`
	Fenced          int64             `json:"fenced,omitzero"`
	Invalid         int64             `json:"invalid,omitzero"`
	LastActivity    time.Time         `json:"lastActivity,omitzero"`
	// Seq and LoggedAt are of the last message that was folded, and Origin is the time of the first.
	Seq      uint64    `json:"seq"`
	LoggedAt time.Time `json:"loggedAt,omitzero"`
	Origin   time.Time `json:"origin,omitzero"`
	// Deleted marks what a deleted session leaves, so that a worker that still held it cannot list it again.
	Deleted bool `json:"deleted,omitzero"`
}
