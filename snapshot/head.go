// Package snapshot defines how a session's state is stored in KV: a small head, immutable pages with the rows that have
// left the head, and a summary for the list of sessions. The client package reads them, and docs/format.md describes them
// for readers in any language.
package snapshot

import (
	"errors"
	"fmt"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/projection"
)

// Format is the version of the layout of heads and pages.
const Format = 1

// MaxHeadBytes is the most that a head takes, however long its session.
const MaxHeadBytes = 64 << 10

var (
	// ErrDamaged says that a head or one of its pages is corrupt or missing. A rebuild from the log repairs that.
	ErrDamaged = errors.New("the snapshot is damaged")
	// ErrNoPage says that a page is not there. Its head may have been replaced since it was read.
	ErrNoPage = fmt.Errorf("%w: a page is missing", ErrDamaged)
	// ErrNewer says that a newer agentfold wrote the snapshot.
	ErrNewer = errors.New("the snapshot was written by a newer agentfold; upgrade this program")
	// ErrTrimmed says that the log no longer holds all that a snapshot was built from.
	ErrTrimmed = errors.New("the log no longer holds the session's whole history")
)

// Head is the value of a session's key.
type Head struct {
	Format int `json:"format"`
	// Projector is the projection.Version of the program that wrote the head.
	Projector int    `json:"projector"`
	SessionID string `json:"sessionId"`
	Epoch     int64  `json:"epoch"`
	// Generation rises when the state changes otherwise than by an event: at a rebuild, a deletion or a loss in the log.
	Generation int64     `json:"generation"`
	Cursor     string    `json:"cursor"`
	UpdatedAt  time.Time `json:"updatedAt"`
	// Complete says that State is whole. Otherwise it has the newest rows, and Pages the rest.
	Complete bool `json:"complete"`
	// Deleted marks the empty head that a deleted session leaves.
	Deleted bool             `json:"deleted,omitzero"`
	Log     Coverage         `json:"log"`
	Pages   []PageRef        `json:"pages,omitempty"`
	State   projection.State `json:"state,omitzero"`
}

// Coverage says how much of the log a head holds.
type Coverage struct {
	ID   string    `json:"id,omitempty"` // of the log's creation
	Seq  uint64    `json:"seq"`          // of the last message that was folded
	Time time.Time `json:"time,omitzero"`
	// Origin is the time of the session's first message, and Messages counts from that one.
	Origin   time.Time `json:"origin,omitzero"`
	Messages int64     `json:"messages"`
	// Partial says that folding the log again would not give this state: one of them has lost events.
	Partial bool `json:"partial,omitzero"`
	// Trimmed is the end of the last loss in the log that the state reports.
	Trimmed uint64 `json:"trimmed,omitzero"`
}

// Last returns the position of the last message that was folded.
func (c Coverage) Last() envelope.Position { return envelope.Position{Seq: c.Seq, Time: c.Time} }

// Covers reports whether a message of the session has been folded. After the log has lost its newest messages, Seq is 0
// until the session's next one, and only the time can tell.
func (c Coverage) Covers(m envelope.Message) bool {
	return !m.Position().After(c.Last()) || c.Seq == 0 && c.Messages > 0 && !m.Time.After(c.Time)
}

// PageRef names a page.
type PageRef struct {
	ID string `json:"id"`
	// Pieces, if set, says that the page is the values of the keys ID, ID_1, ID_2 and so on, joined.
	Pieces int `json:"pieces,omitzero"`
	// Level is 0 for a page of rows, and more for a page that lists others.
	Level int `json:"level,omitzero"`
	// Last is the number of the last page of rows at or under this one, and Rev the highest rev of their rows.
	Last int64 `json:"last"`
	Rev  int64 `json:"rev,omitzero"`
	// Bytes is the size of this page alone.
	Bytes int `json:"bytes"`
	// Shards, if set, is the number of keys ID_1, ID_2 and so on that hold the index blocks under this page, merged. Only
	// the fold reads them.
	Shards int `json:"shards,omitzero"`
}

// Page holds rows, or lists older pages, oldest first.
type Page struct {
	Pages []PageRef       `json:"pages,omitempty"`
	Rows  projection.Rows `json:"rows,omitzero"`
}
