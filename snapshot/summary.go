package snapshot

import (
	"time"

	"github.com/agentfold/agentfold/projection"
)

// Summary is a session's entry in the list of sessions.
type Summary struct {
	SessionID      string            `json:"sessionId"`
	Title          string            `json:"title,omitempty"`   // the session's own, if it has set one
	Preview        string            `json:"preview,omitempty"` // the start of its first prompt
	Status         projection.Status `json:"status"`
	Hydration      projection.Status `json:"hydration"`
	Epoch          int64             `json:"epoch"`
	Generation     int64             `json:"generation"`
	EventCount     int64             `json:"eventCount"`
	PendingActions int               `json:"pendingActions"`
	BackgroundWork int               `json:"backgroundWork"`
	Duplicates     int64             `json:"duplicates,omitzero"`
	Fenced         int64             `json:"fenced,omitzero"`
	Invalid        int64             `json:"invalid,omitzero"`
	LastActivity   time.Time         `json:"lastActivity,omitzero"`
	// Seq and LoggedAt are of the last message that was folded, and Origin is the time of the first.
	Seq      uint64    `json:"seq"`
	LoggedAt time.Time `json:"loggedAt,omitzero"`
	Origin   time.Time `json:"origin,omitzero"`
	// Deleted marks what a deleted session leaves, so that a worker that still held it cannot list it again.
	Deleted bool `json:"deleted,omitzero"`
}
