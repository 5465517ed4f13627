package list

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

// pageInterval is the least time between two pages of a live list.
const pageInterval = 200 * time.Millisecond

// Index is the session list in memory, kept current by one watch of the summaries and one of the read marks.
// It is safe for many goroutines.
type Index struct {
	store   *store.Store
	loaded  chan struct{} // closed once both watches have caught up
	stopped chan struct{} // closed once err is set
	err     error

	mu      sync.RWMutex
	loading int // the watches that have not caught up; until then, all is empty
	entries map[string]*entry
	marks   map[string]map[string]storedMark // by subjects.UserMarks, then by session
	all     selection                        // every session, even the archived; it has no query
	// selections are the lists that somebody watches. Viewers with the same query share one, whatever their page.
	selections map[string]*selection
}

// entry is one version of a summary. It never changes, so a page can be compared by its pointers.
type entry struct {
	*snapshot.Summary
	text    string // what searches look in
	encoded atomic.Pointer[[]byte]
}

func (e *entry) key() sortKey { return sortKey{e.Pinned, e.LastActivity, e.SessionID} }

func (e *entry) json() []byte {
	if data := e.encoded.Load(); data != nil {
		return *data
	}
	data := jsonx.Must(e.Summary)
	e.encoded.Store(&data)
	return data
}

// selection is the entries that a query admits, with the top of the list last.
type selection struct {
	query   snapshot.SessionQuery
	words   []string // of the query's search
	user    string   // the key of the query's user in marks
	entries []*entry
	viewers int
	// changed is closed at the next change, and nil while nobody waits for one.
	changed atomic.Pointer[chan struct{}]
}

// caughtUp sorts the summaries once both watches have loaded them. Inserting them one by one would take quadratic time.
func (x *Index) caughtUp() {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.loading--; x.loading > 0 {
		return
	}
	for _, e := range x.entries {
		x.all.entries = append(x.all.entries, e)
	}
	slices.SortFunc(x.all.entries, func(a, b *entry) int { return a.key().compare(b.key()) })
	plain := x.selection(snapshot.SessionQuery{}) // the list that most ask for is always kept
	plain.viewers, x.selections[selectionKey(&plain.query)] = 1, plain
	close(x.loaded)
}

func (x *Index) setSummary(id string, summary *snapshot.Summary) {
	x.mu.Lock()
	defer x.mu.Unlock()
	old := x.entries[id]
	var next *entry
	if summary == nil {
		delete(x.entries, id)
	} else {
		summary.SessionID = id // the key decides, so that no summary can place itself in another tenant's list
		next = &entry{Summary: summary, text: searchable(id + " " + cmp.Or(summary.Title, summary.Preview))}
		x.entries[id] = next
	}
	if x.loading > 0 {
		return
	}
	x.all.replace(old, next)
	for _, s := range x.selections {
		s.replace(x.admitted(s, old), x.admitted(s, next))
	}
}

func (x *Index) setMark(user, session string, mark storedMark) {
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
	if e == nil || x.loading > 0 || old.unread(e.LastActivity) == mark.unread(e.LastActivity) {
		return
	}
	for _, s := range x.selections {
		switch {
		case !s.admits(e):
		case s.query.Filter != filterUnread:
			s.notify()
		case s.user != user:
		case mark.unread(e.LastActivity):
			s.replace(nil, e)
		default:
			s.replace(e, nil)
		}
	}
}

// admitted returns e if it belongs in the selection, and otherwise nil.
func (x *Index) admitted(s *selection, e *entry) *entry {
	if e == nil || !s.admits(e) || s.query.Filter == filterUnread && !x.marks[s.user][e.SessionID].unread(e.LastActivity) {
		return nil
	}
	return e
}

// place returns how many entries stand below the key.
func (s *selection) place(key sortKey) int {
	i, _ := slices.BinarySearchFunc(s.entries, key, func(e *entry, key sortKey) int { return e.key().compare(key) })
	return i
}

// replace takes nil for an entry that was not in the selection, or is no longer. It moves only the entries above the
// old one, and a session that changes often has few above it.
func (s *selection) replace(old, next *entry) {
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

func selectionKey(q *snapshot.SessionQuery) string {
	user, scope := "", subjects.Scope{All: true}
	if q.Filter == filterUnread {
		user = q.User
	}
	if q.Scope != nil && !q.Scope.All {
		scope = *q.Scope
	}
	return fmt.Sprintf("%s %q %q %q %q %t %q %q", q.Filter, user, q.Prefix, q.Search, q.Label, scope.All, scope.Prefix, scope.Sessions)
}

// selection returns the query's list, and scans the index for it if nobody watches it.
func (x *Index) selection(q snapshot.SessionQuery) *selection {
	if s := x.selections[selectionKey(&q)]; s != nil {
		return s
	}
	s := &selection{query: q, words: strings.Fields(searchable(q.Search)), user: subjects.UserMarks(q.User)}
	for _, e := range x.all.entries {
		if x.admitted(s, e) != nil {
			s.entries = append(s.entries, e)
		}
	}
	return s
}

func (x *Index) page(s *selection, q snapshot.SessionQuery, after *sortKey) Page {
	end := len(s.entries)
	if after != nil {
		end = s.place(*after)
	}
	start := max(end-q.Limit, 0)
	page := Page{&snapshot.SessionPage{Sessions: make([]snapshot.ListedSession, 0, end-start), Total: len(s.entries)}, slices.Clone(s.entries[start:end])}
	slices.Reverse(page.entries)
	marks := x.marks[subjects.UserMarks(q.User)]
	for _, e := range page.entries {
		page.Sessions = append(page.Sessions, snapshot.ListedSession{Summary: e.Summary, Unread: marks[e.SessionID].unread(e.LastActivity)})
	}
	if start > 0 {
		page.Next = s.entries[start].key().String()
	}
	return page
}

// Wait returns once the index holds every session, or with the reason why it has stopped.
func (x *Index) Wait(ctx context.Context) error {
	select {
	case <-time.After(time.Second):
		if err := cmp.Or(x.store.Sessions.Refusal(), x.store.Marks.Refusal()); err != nil {
			return err
		}
		return x.Wait(ctx)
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

// Await returns once the index shows a session as of a log sequence, or no longer lists it, or ctx ends.
func (x *Index) Await(ctx context.Context, id string, seq uint64) error {
	return retry.Backoff{Min: time.Millisecond, Max: 50 * time.Millisecond}.Do(ctx, func() (bool, error) {
		x.mu.RLock()
		defer x.mu.RUnlock()
		e := x.entries[id]
		return e != nil && e.Seq < seq, nil
	})
}

func (x *Index) prepare(ctx context.Context, q *snapshot.SessionQuery) (*sortKey, error) {
	after, err := checkQuery(q)
	if err == nil {
		err = x.Wait(ctx)
	}
	return after, err
}

// Page returns one page of the list.
func (x *Index) Page(ctx context.Context, q snapshot.SessionQuery) (Page, error) {
	after, err := x.prepare(ctx, &q)
	if err != nil {
		return Page{}, err
	}
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.page(x.selection(q), q, after), nil
}

// Watch yields a page, and again whenever it has changed, at most five times a second, until ctx ends.
func (x *Index) Watch(ctx context.Context, q snapshot.SessionQuery) iter.Seq2[Page, error] {
	return func(yield func(Page, error) bool) {
		after, err := x.prepare(ctx, &q)
		if err != nil {
			yield(Page{}, err)
			return
		}
		s, release := x.subscribe(q)
		defer release()
		for shown := (Page{}); ctx.Err() == nil; {
			x.mu.RLock()
			page, changed := x.page(s, q, after), s.nextChange()
			x.mu.RUnlock()
			if shown.SessionPage == nil || page.Total != shown.Total || page.Next != shown.Next || !slices.Equal(page.Sessions, shown.Sessions) {
				if shown = page; !yield(page, nil) {
					return
				}
			}
			_ = retry.Sleep(ctx, pageInterval) // the select notices if ctx has ended
			select {
			case <-changed:
			case <-ctx.Done():
			case <-x.stopped:
				if ctx.Err() == nil {
					yield(Page{}, x.err)
				}
				return
			}
		}
	}
}

func (x *Index) subscribe(q snapshot.SessionQuery) (s *selection, release func()) {
	x.mu.Lock()
	defer x.mu.Unlock()
	s = x.selection(q)
	s.viewers++
	x.selections[selectionKey(&q)] = s
	return s, func() {
		x.mu.Lock()
		defer x.mu.Unlock()
		if s.viewers--; s.viewers == 0 {
			delete(x.selections, selectionKey(&q))
		}
	}
}
