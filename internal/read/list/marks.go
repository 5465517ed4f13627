package list

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

// ReadMark is what one user has seen of one session, on all their devices. Its times are Unix milliseconds, which is
// all that a browser keeps of a time; 0 means never.
type ReadMark struct {
	SeenAt   int64 `json:"seenAt,omitzero"`
	ManualAt int64 `json:"manualAt,omitzero"` // when the user marked the session as unread
}

// unread reports whether the session was marked unread, or was active, after the user last saw it. A tie is read.
func (m ReadMark) unread(lastActivity time.Time) bool {
	return max(m.ManualAt, lastActivity.UnixMilli()) > m.SeenAt
}

// Mark records that the user saw the session at a time or, with unread, marked it as unread then. The time of seeing
// only moves forward, and clears a manual mark that is not newer. The zero time, or one in the future, means now. The
// index shows the mark as soon as Mark returns.
func (x *Index) Mark(ctx context.Context, user, session string, at time.Time, unread bool) (ReadMark, error) {
	merge := ReadMark.seen
	if unread {
		merge = ReadMark.manual
	}
	written, err := writeMark(ctx, x.store, user, session, at, merge)
	if err == nil {
		x.setMark(subjects.UserMarks(user), session, written)
	}
	return written.ReadMark, err
}

// seen and manual merge a device's time into the mark. With now set, the user has just acted, and that must take effect
// even if the stored time came from a clock that is ahead of ours.
func (m ReadMark) seen(at int64, now bool) ReadMark {
	if now {
		at = max(at, m.ManualAt)
	}
	if m.SeenAt = max(m.SeenAt, at); m.ManualAt <= m.SeenAt {
		m.ManualAt = 0
	}
	return m
}

func (m ReadMark) manual(at int64, now bool) ReadMark {
	if now {
		at = max(at, m.SeenAt+1)
	}
	if at > m.SeenAt {
		m.ManualAt = max(m.ManualAt, at)
	}
	return m
}

const maxClockSkew = 10 * time.Second

type storedMark struct {
	ReadMark
	revision uint64
	watched  bool // it came from a watch, not from a write
}

func writeMark(ctx context.Context, st *store.Store, user, session string, at time.Time, merge func(ReadMark, int64, bool) ReadMark) (storedMark, error) {
	if err := subjects.CheckSession(session); err != nil {
		return storedMark{}, err
	}
	// Without this check, anyone who may read a prefix could fill the bucket with marks on sessions that never were.
	value, _, err := st.Sessions.Get(ctx, subjects.SessionKey(session))
	summary := readSummary(value)
	if errors.Is(err, store.ErrNotFound) || err == nil && summary == nil {
		return storedMark{}, fmt.Errorf("%w: %q", snapshot.ErrNoSession, session)
	} else if err != nil {
		return storedMark{}, err
	}
	now := at.IsZero() || at.After(time.Now())
	if now {
		// Activity has the server's clock. What has happened is not in the future, even if that clock is a little ahead.
		at = time.Now()
		at = at.Add(min(max(summary.LastActivity.Sub(at), 0), maxClockSkew))
	}
	for key := subjects.MarkKey(user, session); ; {
		value, revision, err := st.Marks.Get(ctx, key)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return storedMark{}, err
		}
		old := readMark(value)
		merged := merge(old, at.UnixMilli(), now)
		if merged == old {
			return storedMark{ReadMark: old, revision: revision}, nil
		}
		if revision, err = st.Marks.Update(ctx, key, jsonx.Must(merged), revision); !errors.Is(err, store.ErrConflict) {
			return storedMark{ReadMark: merged, revision: revision}, err
		}
	}
}

// readMark takes a value that is missing or damaged for no mark, which the next write then replaces.
func readMark(value []byte) (m ReadMark) {
	if jsonx.Unmarshal(value, &m) != nil {
		return ReadMark{}
	}
	return m
}
