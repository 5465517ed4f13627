// Package snapshot stores a projection as KV values: a small head, and immutable pages with the rows that have left it.
// docs/format.md describes them for readers in any language.
//
// The types are public. The functions serve the worker and the client package, which is how a program reads snapshots.
package snapshot

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/subjects"
)

// Format is the version of the layout of heads and pages.
const Format = 1

// MaxHeadBytes is the most that a head takes, however long its session.
const MaxHeadBytes = 64 << 10

var (
	// ErrDamaged says that a head or one of its pages is corrupt or missing. The log can mend that.
	ErrDamaged = errors.New("the snapshot is damaged")
	// ErrNewer says that a newer agentfold wrote the snapshot.
	ErrNewer = errors.New("the snapshot was written by a newer agentfold; upgrade this program")
	// ErrTrimmed says that the log no longer holds all that a snapshot was built from.
	ErrTrimmed = errors.New("the log no longer holds the session's whole history")
)

// Head is the value of a session's key.
type Head struct {
	Format    int    `json:"format"`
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
	Log     LogPosition      `json:"log"`
	Pages   []PageRef        `json:"pages,omitempty"`
	State   projection.State `json:"state,omitzero"`
}

// LogPosition says how much of the log a head holds.
type LogPosition struct {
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

// Covers reports whether a message of the session has been folded. The time tells a recreated log from the old one.
func (p LogPosition) Covers(m envelope.Message) bool { return m.Seq <= p.Seq && !m.Time.After(p.Time) }

// storedHead adds what only the fold reads.
type storedHead struct {
	Head
	Index []PageRef       `json:"index,omitempty"`
	Marks []PageRef       `json:"marks,omitempty"`
	Fold  json.RawMessage `json:"fold,omitzero"`
}

// stateMember follows all of a stored head but its state and its fold.
const stateMember = `,"state":`

// append writes the head around a state and a fold that are JSON already.
func (h *storedHead) append(dst []byte, saved *projection.Saved) []byte {
	dst = jsonx.Append(dst, h)
	dst = append(append(dst[:len(dst)-1], stateMember...), saved.State...)
	dst = append(append(dst, `,"fold":`...), saved.Fold...)
	return append(dst, '}')
}

// decodeHead leaves State empty unless it is wanted: decoding that is most of the cost.
func decodeHead(data []byte, id string, withState bool) (*storedHead, error) {
	h := new(storedHead)
	var into any = h
	if !withState {
		into = &struct {
			*storedHead
			State struct{} `json:"state"`
		}{storedHead: h}
	}
	if err := jsonx.Unmarshal(data, into); err != nil {
		// A newer format may give any member another type.
		members, _ := jsonx.Object(nil).Parse(data)
		format, _ := members.Get("format").Int()
		projector, _ := members.Get("projector").Int()
		h = &storedHead{Head: Head{Format: int(format), Projector: int(projector)}}
	}
	switch {
	case h.Format > Format || h.Projector > projection.Version:
		return nil, fmt.Errorf("%w: it has format %d and projector %d, and this one knows %d and %d",
			ErrNewer, h.Format, h.Projector, Format, projection.Version)
	case h.Format < 1 || h.Projector < 1 || h.Generation < 1 || h.SessionID != id || len(h.Fold) == 0:
		return nil, fmt.Errorf("%w: its head is not one that agentfold wrote for this session", ErrDamaged)
	}
	return h, nil
}

// getHead also returns the key's revision with ErrDamaged and store.ErrNotFound.
func getHead(ctx context.Context, st *store.Store, id string) (*storedHead, uint64, error) {
	return fetchHead(ctx, st, id, true)
}

func fetchHead(ctx context.Context, st *store.Store, id string, withState bool) (*storedHead, uint64, error) {
	data, revision, err := st.Snapshots.Get(ctx, subjects.SessionKey(id))
	if err != nil {
		return nil, revision, err
	}
	h, err := decodeHead(data, id, withState)
	return h, revision, err
}

// ReadHead returns a session's head, or store.ErrNotFound.
func ReadHead(ctx context.Context, st *store.Store, id string) (*Head, error) {
	h, _, err := getHead(ctx, st, id)
	if err != nil {
		return nil, err
	}
	return &h.Head, nil
}

// Glance is what a head says of itself.
type Glance struct {
	Generation int64       `json:"generation"`
	Cursor     string      `json:"cursor"`
	Log        LogPosition `json:"log"`
}

// ReadGlance is a cheap read for a caller that polls. It may come from a replica that lags, and checks nothing.
func ReadGlance(ctx context.Context, st *store.Store, id string) (g Glance, err error) {
	data, err := st.Snapshots.GetAny(ctx, subjects.SessionKey(id))
	if err == nil {
		if before, _, ok := bytes.Cut(data, []byte(stateMember)); ok {
			data = append(before, '}')
		}
		err = jsonx.Unmarshal(data, &g)
	}
	return g, err
}

// Cursor is a place in a session's history. Its text is opaque to readers.
type Cursor struct {
	// History is the same for two cursors only if their counts count the same events into the same state.
	History string
	Count   int64
}

// ErrBadCursor says that text is no cursor.
var ErrBadCursor = errors.New("that is not a cursor that agentfold gave out")

// ParseCursor reads the text of a cursor.
func ParseCursor(text string) (Cursor, error) {
	history, count, _ := strings.Cut(text, ".")
	n, err := strconv.ParseInt(count, 36, 64)
	if err != nil || n < 0 || history == "" {
		return Cursor{}, ErrBadCursor
	}
	return Cursor{history, n}, nil
}

// String returns the cursor's text.
func (c Cursor) String() string { return c.History + "." + strconv.FormatInt(c.Count, 36) }

func (h *Head) history() string {
	hash := xxh3.HashString(fmt.Sprint(h.Log.Origin.UnixNano(), h.Generation, h.Projector))
	return strconv.FormatUint(hash>>33, 36)
}
