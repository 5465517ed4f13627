package client

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

// listInterval is the least time between two pages of a live list.
const listInterval = 200 * time.Millisecond

// SessionIndex is the session list in memory, kept current by one watch of the summaries and one of the read marks.
// It is safe for many goroutines.
type SessionIndex struct {
	client  *Client
	loaded  chan struct{} // closed once both watches have caught up
	stopped chan struct{} // closed once err is set
	err     error

	mu      sync.RWMutex
	loading int // the watches that have not caught up; until then, all is empty
	entries map[string]*listEntry
	marks   map[string]map[string]storedMark // by subjects.UserMarks, then by session
	all     *selection
	// selections are the lists that somebody watches. Viewers with the same query share one, whatever their page.
	selections map[string]*selection
}

// listEntry is one version of a summary. It never changes, so a page can be compared by its pointers.
type listEntry struct {
	*snapshot.Summary
	encoded atomic.Pointer[[]byte]
}

func (e *listEntry) key() listKey { return listKey{e.LastActivity, e.SessionID} }

func (e *listEntry) json() []byte {
	if data := e.encoded.Load(); data != nil {
		return *data
	}
	data := jsonx.Must(e.Summary)
	e.encoded.Store(&data)
	return data
}

// selection is the entries that a query admits, with the top of the list last.
type selection struct {
	query   SessionQuery
	user    string // the key of the query's user in marks
	entries []*listEntry
	viewers int
	// changed is closed at the next change, and nil while nobody waits for one.
	changed atomic.Pointer[chan struct{}]
}

// caughtUp sorts once: inserting 100,000 summaries one by one, in no order, would cost their square.
func (x *SessionIndex) caughtUp() {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.loading--; x.loading > 0 {
		return
	}
	for _, e := range x.entries {
		x.all.entries = append(x.all.entries, e)
	}
	slices.SortFunc(x.all.entries, func(a, b *listEntry) int { return a.key().compare(b.key()) })
	close(x.loaded)
}

func (x *SessionIndex) setSummary(id string, summary *snapshot.Summary) {
	x.mu.Lock()
	defer x.mu.Unlock()
	old := x.entries[id]
	var next *listEntry
	if summary == nil {
		delete(x.entries, id)
	} else {
		summary.SessionID = id // the key decides, so that no summary can place itself in another tenant's list
		next = &listEntry{Summary: summary}
		x.entries[id] = next
	}
	if x.loading > 0 {
		return
	}
	for _, s := range x.selections {
		s.replace(x.admitted(s, old), x.admitted(s, next))
	}
}

func (x *SessionIndex) setMark(user, session string, mark storedMark) {
	x.mu.Lock()
	defer x.mu.Unlock()
	marks := x.marks[user]
	if marks == nil {
		marks = map[string]storedMark{}
		x.marks[user] = marks
	}
	old := marks[session]
	// A write through this index races the watch, so the revisions decide. The watch alone is always in order.
	if old.revision > mark.revision && mark.revision != 0 && (!old.watched || !mark.watched) {
		return
	}
	if marks[session] = mark; mark.ReadMark == (ReadMark{}) {
		delete(marks, session)
	}
	e := x.entries[session]
	if e == nil || x.loading > 0 || old.Unread(e.LastActivity) == mark.Unread(e.LastActivity) {
		return
	}
	for _, s := range x.selections {
		switch {
		case !s.query.admits(e.Summary):
		case s.query.Filter != FilterUnread:
			s.notify()
		case s.user != user:
		case mark.Unread(e.LastActivity):
			s.replace(nil, e)
		default:
			s.replace(e, nil)
		}
	}
}

// admitted returns e if it belongs in the selection, and otherwise nil.
func (x *SessionIndex) admitted(s *selection, e *listEntry) *listEntry {
	if e == nil || !s.query.admits(e.Summary) || s.query.Filter == FilterUnread && !x.marks[s.user][e.SessionID].Unread(e.LastActivity) {
		return nil
	}
	return e
}

// place returns how many entries stand below the key.
func (s *selection) place(key listKey) int {
	i, _ := slices.BinarySearchFunc(s.entries, key, func(e *listEntry, key listKey) int { return e.key().compare(key) })
	return i
}

// replace takes nil for an entry that was not in the selection, or is no longer. It moves only the entries above the
// old one, and a session that changes often has few above it.
func (s *selection) replace(old, next *listEntry) {
	if old != nil {
		i := s.place(old.key())
		s.entries = slices.Delete(s.entries, i, i+1)
	}
	if next != nil {
		s.entries = slices.Insert(s.entries, s.place(next.key()), next)
	}
	if old != nil || next != nil {
		s.notify()
	}
}

func (s *selection) notify() {
	if changed := s.changed.Swap(nil); changed != nil {
		close(*changed)
	}
}

// nextChange needs the index's lock, at least for reading.
func (s *selection) nextChange() <-chan struct{} {
	fresh := make(chan struct{})
	s.changed.CompareAndSwap(nil, &fresh)
	return *s.changed.Load()
}

func (q *SessionQuery) selectionKey() string {
	user, scope := "", SessionScope{All: true}
	if q.Filter == FilterUnread {
		user = q.User
	}
	if q.Scope != nil && !q.Scope.All {
		scope = *q.Scope
	}
	return fmt.Sprintf("%s %q %q %t %q %q", q.Filter, user, q.Prefix, scope.All, scope.Prefix, scope.Sessions)
}

// selection returns the query's list, and scans the index for it if nobody watches it.
func (x *SessionIndex) selection(q SessionQuery) *selection {
	if s := x.selections[q.selectionKey()]; s != nil {
		return s
	}
	s := &selection{query: q, user: subjects.UserMarks(q.User)}
	for _, e := range x.all.entries {
		if x.admitted(s, e) != nil {
			s.entries = append(s.entries, e)
		}
	}
	return s
}

func (x *SessionIndex) page(s *selection, q SessionQuery, after *listKey) *SessionPage {
	end := len(s.entries)
	if after != nil {
		end = s.place(*after)
	}
	start := max(end-q.Limit, 0)
	page := &SessionPage{Sessions: make([]ListedSession, 0, end-start), Total: len(s.entries)}
	marks := x.marks[subjects.UserMarks(q.User)]
	for _, e := range slices.Backward(s.entries[start:end]) {
		page.Sessions = append(page.Sessions, ListedSession{e.Summary, marks[e.SessionID].Unread(e.LastActivity), e})
	}
	if start > 0 {
		page.Next = s.entries[start].key().String()
	}
	return page
}

// Wait returns once the index holds every session, or with the reason why it has stopped.
func (x *SessionIndex) Wait(ctx context.Context) error {
	select {
	case <-x.loaded:
	case <-x.stopped:
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case <-x.stopped:
		return x.err
	default:
		return nil
	}
}

func (x *SessionIndex) prepare(ctx context.Context, q *SessionQuery) (*listKey, error) {
	after, err := q.check()
	if err == nil {
		err = x.Wait(ctx)
	}
	return after, err
}

// Page returns one page of the list.
func (x *SessionIndex) Page(ctx context.Context, q SessionQuery) (*SessionPage, error) {
	after, err := x.prepare(ctx, &q)
	if err != nil {
		return nil, err
	}
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.page(x.selection(q), q, after), nil
}

// Watch yields a page, and again whenever it has changed, at most five times a second, until ctx ends.
func (x *SessionIndex) Watch(ctx context.Context, q SessionQuery) iter.Seq2[*SessionPage, error] {
	return func(yield func(*SessionPage, error) bool) {
		after, err := x.prepare(ctx, &q)
		if err != nil {
			yield(nil, err)
			return
		}
		s, release := x.subscribe(q)
		defer release()
		for shown := (*SessionPage)(nil); ctx.Err() == nil; {
			x.mu.RLock()
			page, changed := x.page(s, q, after), s.nextChange()
			x.mu.RUnlock()
			if shown == nil || page.Total != shown.Total || page.Next != shown.Next || !slices.Equal(page.Sessions, shown.Sessions) {
				if shown = page; !yield(page, nil) {
					return
				}
			}
			select {
			case <-time.After(listInterval):
			case <-ctx.Done():
			}
			select {
			case <-changed:
			case <-ctx.Done():
			case <-x.stopped:
				if ctx.Err() == nil {
					yield(nil, x.err)
				}
				return
			}
		}
	}
}

func (x *SessionIndex) subscribe(q SessionQuery) (s *selection, release func()) {
	x.mu.Lock()
	defer x.mu.Unlock()
	s = x.selection(q)
	s.viewers++
	x.selections[q.selectionKey()] = s
	return s, func() {
		x.mu.Lock()
		defer x.mu.Unlock()
		if s.viewers--; s.viewers == 0 {
			delete(x.selections, q.selectionKey())
		}
	}
}

// MarkRead is Client.MarkRead, and this index shows the mark as soon as it returns.
func (x *SessionIndex) MarkRead(ctx context.Context, user, session string, at time.Time) (ReadMark, error) {
	return x.mark(ctx, user, session, at, ReadMark.seen)
}

// MarkUnread is Client.MarkUnread, and this index shows the mark as soon as it returns.
func (x *SessionIndex) MarkUnread(ctx context.Context, user, session string, at time.Time) (ReadMark, error) {
	return x.mark(ctx, user, session, at, ReadMark.manual)
}

func (x *SessionIndex) mark(ctx context.Context, user, session string, at time.Time, merge func(ReadMark, int64, bool) ReadMark) (ReadMark, error) {
	written, err := x.client.writeMark(ctx, user, session, at, merge)
	if err == nil {
		x.setMark(subjects.UserMarks(user), session, written)
	}
	return written.ReadMark, err
}
