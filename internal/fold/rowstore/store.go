// Package rowstore holds the records of one session's fold. It finds them by key and by group, notes which have changed,
// and moves those that do not fit the head to immutable pages. It does not know what a record means.
//
// A record is hot while its newest version is in no page, and tracked while it belongs to a group. Only hot and tracked
// records stay in memory; Find brings any other back from its page.
package rowstore

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"
)

// A Record is the unit that is stored, found and paged: one row, or a few that change together. It embeds Meta.
type Record interface {
	meta() *Meta
	// AppendKey appends the key under which Find finds the record, or nothing if it has none.
	AppendKey(dst []byte) []byte
	// Groups fills in the groups that the record belongs to now, and returns an id that no other record has. The id 0
	// says that it never joins a group and never changes its key.
	Groups(groups *Groups) (id uint64)
	// Size estimates the bytes of its JSON.
	Size() int
	// Revision is the number of the event that last changed it.
	Revision() int64
}

// Meta is what the store notes on a record. None of it is saved. Its methods are those of a record with no key or group.
type Meta struct {
	// Encoded is for an owner that caches the record's JSON: the owner sets it, and Put clears it.
	Encoded bool
	// Changed says that the record is among the next Changes. Only the store sets it.
	Changed bool

	hot, unindexed, deleted bool
	pagedBytes              int // its Size, if it is tracked and the index names its page
	key                     string
	id                      uint64
	member                  [len(Groups{})]struct {
		set *set
		at  int
	}
}

func (m *Meta) meta() *Meta                 { return m } //nolint:unused // it is called through the records that embed Meta
func (m *Meta) AppendKey(dst []byte) []byte { return dst }
func (m *Meta) Groups(*Groups) uint64       { return 0 }

// Group names a set of records that some event needs all of. The zero Group is no group.
type Group struct {
	Kind        byte
	Name, Scope string
}

// Groups are the groups of one record. A kind of group must always take the same place.
type Groups [4]Group

type set struct {
	group   Group
	records []Record
}

// Store holds the records of one session. One goroutine owns it.
type Store struct {
	Paging
	index
	byKey      map[string]Record
	sets       map[Group]*set
	primary    map[Group]struct{}  // the groups that take the first place in Groups
	spare      [len(Groups{})]*set // emptied sets to use again, since most live for one message or one call
	hot        []Record
	unindexed  []Record // put since the last look-up
	fetched    []Record // brought back from pages since the last save
	changes    []Record
	tracking   bool // ResetChanges has been called
	hasDeleted bool // hot and changes may hold deleted records
	scratch    []byte
	groups     Groups // scratch too, and empty between uses
	pagedBytes int    // of the tracked records that are in pages, and stay in memory too
	err        error
}

// New returns a store that goes on from a saved Paging, or an empty one for the zero Paging. The caller puts the records
// of the head back. decode returns the records of a page; it and the archive are used only after a page was written.
func New(paging Paging, archive Archive, decode func(page []byte) ([]Record, error)) *Store {
	s := &Store{index: index{archive: archive, decode: decode}}
	s.Reset()
	s.Paging, s.unread, s.newestUnread = paging, paging.Blocks > 0, paging.Blocks
	if paging.TrackedInPages > 0 {
		s.loaded, s.pageOfTracked = false, locations{}
	}
	if s.err = paging.Unsaved.check(); s.err == nil {
		s.readBlock(paging.Unsaved, newest)
	}
	return s
}

// Reset forgets every record, page and seen name.
func (s *Store) Reset() {
	*s = Store{
		byKey: map[string]Record{}, sets: map[Group]*set{}, primary: map[Group]struct{}{},
		index: index{archive: s.archive, decode: s.decode, pageOfKey: locations{}, loaded: true},
	}
}

// Err returns the first failure, after which look-ups may miss records and the store must not be saved.
func (s *Store) Err() error { return s.err }

// Fail makes err the store's failure, unless it has one.
func (s *Store) Fail(err error) { s.err = cmp.Or(s.err, err) }

// Put is the only way to add a record or to say that one has changed. The record becomes part of the next head and of
// the next Changes, and the next look-up sees its present key and groups. Putting it again before that costs nothing.
func (s *Store) Put(r Record) {
	m := r.meta()
	if m.Encoded = false; !m.hot {
		m.hot, s.hot = true, append(s.hot, r)
		s.forgetPage(m)
	}
	if !m.unindexed && (m.id != 0 || m.key == "") {
		m.unindexed, s.unindexed = true, append(s.unindexed, r)
	}
	if s.tracking && !m.Changed {
		m.Changed, s.changes = true, append(s.changes, r)
	}
}

// Delete removes a record for good: no look-up finds it, or any earlier record with its key. Pages keep its old versions.
func (s *Store) Delete(r Record) {
	s.reindex()
	m := r.meta()
	s.forgetPage(m)
	s.forgetKey(m.key)
	s.setKey(r, "")
	s.setGroups(m, r)
	m.deleted, s.hasDeleted = true, true
}

// Hot returns the records that belong in the head. The caller must not change the list.
func (s *Store) Hot() []Record {
	if s.hasDeleted {
		s.hot, s.changes, s.hasDeleted = slices.DeleteFunc(s.hot, isDeleted), slices.DeleteFunc(s.changes, isDeleted), false
	}
	return s.hot
}

func isDeleted(r Record) bool { return r.meta().deleted }

// Changes returns the records that were put since the last ResetChanges. The caller must not change the list.
func (s *Store) Changes() []Record {
	s.Hot()
	return s.changes
}

// ResetChanges empties Changes. The first call starts noting them.
func (s *Store) ResetChanges() {
	for _, r := range s.changes {
		r.meta().Changed = false
	}
	clear(s.changes)
	s.changes, s.tracking = s.changes[:0], true
}

// AppendKey appends a key. Hashes of keys are stored, so the kind and the parts of a record's key must never change.
func AppendKey(dst []byte, kind byte, parts ...string) []byte {
	dst = append(dst, kind)
	for _, part := range parts {
		dst = append(binary.AppendUvarint(dst, uint64(len(part))), part...)
	}
	return dst
}

// Find returns the record with a key, from memory or from its page, or nil.
func Find[R Record](s *Store, kind byte, parts ...string) R {
	found := s.inMemory(kind, parts)
	if found == nil {
		found = s.fetch(s.scratch)
	}
	r, _ := found.(R)
	return r
}

// FindInMemory is Find without the pages. It does find every record that belongs to a group.
func FindInMemory[R Record](s *Store, kind byte, parts ...string) R {
	r, _ := s.inMemory(kind, parts).(R)
	return r
}

// inMemory leaves the key in s.scratch.
func (s *Store) inMemory(kind byte, parts []string) Record {
	s.Load()
	s.scratch = AppendKey(s.scratch[:0], kind, parts...)
	return s.byKey[string(s.scratch)]
}

// Peek returns the records of a group in no order. The list is valid until the next Put or Delete.
func (s *Store) Peek(g Group) []Record {
	s.Load()
	if set := s.sets[g]; set != nil {
		return set.records
	}
	return nil
}

// Members returns the records of a group in the order of their ids. The list is a copy, so the caller may change them.
func Members[R Record](s *Store, g Group) []R {
	records := s.Peek(g)
	members := make([]R, len(records))
	for i, r := range records {
		members[i] = r.(R)
	}
	slices.SortFunc(members, func(a, b R) int { return cmp.Compare(a.meta().id, b.meta().id) })
	return members
}

// PrimaryGroups returns the groups that take the first place in any record's Groups, by falling kind and then by name.
func (s *Store) PrimaryGroups() []Group {
	s.Load()
	return slices.SortedFunc(maps.Keys(s.primary), func(a, b Group) int {
		return cmp.Or(cmp.Compare(b.Kind, a.Kind), cmp.Compare(a.Name, b.Name))
	})
}

// Tracked reports whether a record belongs to any group.
func (s *Store) Tracked(r Record) bool {
	s.reindex()
	return r.meta().member != Meta{}.member
}

// reindex brings keys and groups up to date. It waits for a look-up so that a run of deltas pays for it only once.
func (s *Store) reindex() {
	for i, r := range s.unindexed {
		s.unindexed[i], r.meta().unindexed = nil, false
		s.indexRecord(r)
	}
	s.unindexed = s.unindexed[:0]
}

func (s *Store) indexRecord(r Record) {
	m := r.meta()
	if s.scratch = r.AppendKey(s.scratch[:0]); m.key != string(s.scratch) {
		s.setKey(r, string(s.scratch))
	}
	if m.id = r.Groups(&s.groups); m.id != 0 {
		s.setGroups(m, r)
		s.groups = Groups{}
	}
}

func (s *Store) setKey(r Record, key string) {
	m := r.meta()
	if m.key != "" && s.byKey[m.key] == r {
		delete(s.byKey, m.key)
	}
	if m.key = key; key != "" {
		s.byKey[key] = r
	}
}

// setGroups makes a record a member of s.groups, and of no others.
func (s *Store) setGroups(meta *Meta, r Record) {
	for place := range s.groups {
		g, m := &s.groups[place], &meta.member[place]
		if m.set != nil {
			if m.set.group == *g {
				continue
			}
			s.leave(m.set, place, m.at)
			m.set, m.at = nil, 0
		}
		if g.Kind == 0 {
			continue
		}
		if m.set = s.sets[*g]; m.set == nil {
			if m.set, s.spare[place] = s.spare[place], nil; m.set == nil {
				m.set = new(set)
			}
			if m.set.group, s.sets[*g] = *g, m.set; place == 0 {
				s.primary[*g] = struct{}{}
			}
		}
		m.at, m.set.records = len(m.set.records), append(m.set.records, r)
	}
}

// leave takes one record out of a set by moving the set's last record into its slot.
func (s *Store) leave(set *set, place, at int) {
	last := len(set.records) - 1
	set.records[at] = set.records[last]
	set.records[at].meta().member[place].at = at
	set.records[last] = nil
	if set.records = set.records[:last]; last == 0 {
		delete(s.sets, set.group)
		if s.spare[place] = set; place == 0 {
			delete(s.primary, set.group)
		}
	}
}
