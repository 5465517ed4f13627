package eventlog

import (
	"context"
	"errors"
	"sync"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/storage/store"
)

// Removing the log's oldest messages raises its first sequence, just as trimming does, and a reader that had not passed
// them would report a loss. So the range that went on purpose is recorded: in the bucket of read marks, which unlike the
// snapshots is never thrown away and made again from the log. While that has no room, the record is a note of the same name.
const purgedKey = "erased"

// purgedRange says that every message from From through Through was removed on purpose.
type purgedRange struct {
	Log     string `json:"log"`
	From    uint64 `json:"from"`
	Through uint64 `json:"through"`
}

// purging keeps one process's purges from narrowing each other's record.
var purging sync.Mutex

// Purge removes the log's messages on a stored subject that come before a sequence.
func Purge(ctx context.Context, st *store.Store, subject string, before uint64) error {
	purging.Lock()
	defer purging.Unlock()
	stream := st.NS.LogStream()
	oldest, err := st.Get(ctx, stream, store.Query{Seq: 1, Next: subject})
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	if err != nil || oldest.Seq >= before {
		return nil
	}
	was, err := firstSeq(ctx, st)
	if err != nil {
		return err
	}
	if was == oldest.Seq {
		// How far the first sequence will rise is not known yet, and a reader may look, or this process die, before it is.
		if err := recordPurged(ctx, st, was, before-1); err != nil {
			return err
		}
	}
	if err := st.Purge(ctx, stream, subject, before); err != nil {
		return err
	}
	now, err := firstSeq(ctx, st)
	if err != nil || now == was {
		return err
	}
	return recordPurged(ctx, st, was, now-1)
}

// WasPurged reports whether the log's messages from one sequence through another were all removed on purpose.
func WasPurged(ctx context.Context, st *store.Store, from, through uint64) (bool, error) {
	f, _, err := readPurged(ctx, st)
	if err == nil && (from < f.From || f.Through < through) {
		_, err = f.joinNote(ctx, st)
	}
	return f.From <= from && through <= f.Through, err
}

// IsErased reports whether the message at a sequence was removed on purpose. Nothing else leaves a hole inside the log.
func IsErased(ctx context.Context, st *store.Store, seq uint64) (bool, error) {
	info, err := Info(ctx, st)
	if err != nil || seq == 0 || seq > info.State.LastSeq {
		return false, err
	}
	if seq < info.State.FirstSeq {
		return WasPurged(ctx, st, seq, seq)
	}
	if _, err = At(ctx, st, seq); errors.Is(err, store.ErrNotFound) {
		return true, nil
	}
	return false, err
}

func firstSeq(ctx context.Context, st *store.Store) (uint64, error) {
	info, err := Info(ctx, st)
	if err != nil {
		return 0, err
	}
	return info.State.FirstSeq, nil
}

func readPurged(ctx context.Context, st *store.Store) (f purgedRange, revision uint64, err error) {
	value, revision, err := st.Marks.Get(ctx, purgedKey)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return purgedRange{}, 0, err
	}
	if jsonx.Unmarshal(value, &f) != nil || f.Log != st.LogID {
		f = purgedRange{Log: st.LogID}
	}
	return f, revision, nil
}

// extend joins a later range to f if they touch. If not, something else was trimmed between them.
func (f *purgedRange) extend(from, through uint64) {
	if f.From == 0 || from > f.Through+1 {
		f.From = from
	}
	f.From, f.Through = min(f.From, from), through
}

// joinNote adds what was purged while the store was full, and reports whether there is such a note.
func (f *purgedRange) joinNote(ctx context.Context, st *store.Store) (found bool, err error) {
	notes, err := st.Notes(ctx, purgedKey)
	for _, note := range notes {
		var noted purgedRange
		if jsonx.Unmarshal(note, &noted) == nil && noted.Log == f.Log && noted.Through > f.Through {
			f.extend(noted.From, noted.Through)
		}
	}
	return len(notes) > 0, err
}

func recordPurged(ctx context.Context, st *store.Store, from, through uint64) error {
	for {
		f, revision, err := readPurged(ctx, st)
		noted := false
		if err == nil && from > f.Through+1 {
			noted, err = f.joinNote(ctx, st)
		}
		if err != nil {
			return err
		}
		f.extend(from, through)
		switch _, err := st.Marks.Update(ctx, purgedKey, jsonx.Must(f), revision); {
		case errors.Is(err, store.ErrFull):
			return st.PutNote(ctx, purgedKey, f)
		case err == nil && noted:
			return st.DropNote(ctx, purgedKey)
		case !errors.Is(err, store.ErrConflict):
			return err
		}
	}
}
