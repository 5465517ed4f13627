package projection

import (
	"encoding/binary"
	"slices"
)

// A record is the unit that the fold keeps, finds and pages: one row, or a few that change together, such as a tool
// call with its part and its node.
type record interface {
	book() *bookkeeping
	// key is how events find the record, or "" if they do not.
	key() string
	// groups lists the sets that the record belongs to now. A record in any set is tracked: it stays in memory even
	// when it is in a page, and is loaded when a session is restored.
	groups() memberships
	// identity tells tracked records apart.
	identity() uint64
	// export adds the record's rows that changed after the event numbered since.
	export(d *document, since int64)
	// weight estimates the bytes of its JSON, and rev is when it last changed.
	weight() int
	rev() int64
}

// bookkeeping is what the table notes on a record. None of it is stored.
type bookkeeping struct {
	filedAs   string
	hot       bool // its newest version is in no page
	changed   bool // it is among the table's changes
	pagedOpen bool // the index lists it as tracked
	encoded   bool // rows is up to date
	rows      *encodedRows
	dropped   bool
	member    [len(memberships{})]struct {
		set *set
		at  int
	}
}

func (b *bookkeeping) book() *bookkeeping { return b }

// group names a set of records that some event may need all of. Each kind always takes the same place in memberships.
type group struct {
	kind  groupKind
	name  string
	scope string
}

type memberships [4]group

type groupKind byte

const (
	_              groupKind = iota
	byRuntime                // what an epoch or a lost lease settles
	suspended                // what a lost lease settled, and its runtime's return undoes
	byTurn                   // what the end of a turn settles
	bySubagent               // what the end of a subagent settles
	namedParts               // streaming parts with a message id, by scope
	unnamedParts             // streaming parts without one
	byMessage                // open tools, by the message that called them
	guards                   // pending actions, by their tool
	pending                  // all pending actions
	queuedTurns              // by thread
	liveTasks                // by runtime
	watchedStreams           // streams with a deadline, or a settlement to undo
	heldByStream             // waiting events
	heldBySequence
)

type set struct {
	group   group
	records []record
}

// table holds the records that are in memory: the hot ones, the tracked ones and a few that events have fetched.
type table struct {
	byKey map[string]record
	sets  map[group]*set
	// runtimeSets names the sets that an epoch settles, so that it need not look through all the others.
	runtimeSets map[group]struct{}
	spare       [len(memberships{})]*set // emptied ones, since most sets live for one message or one call
	hot         []record
	fetched     []record
	changes     []record
	watched     bool // a Feed takes the changes
	rest        encodedRest
	headBytes   int
	scratch     []byte
	index
	err error
}

func newTable(archive Archive) table {
	return table{
		byKey: map[string]record{}, sets: map[group]*set{}, runtimeSets: map[group]struct{}{},
		index: index{archive: archive, trackedLoaded: true},
	}
}

// The first byte of each kind of record's key.
const (
	streamKey byte = iota + 'a'
	counterKey
	aliasKey
	sourceKey
	factKey
	threadKey
	partKey
	toolKey
	actionKey
	nodeKey
	taskKey
	artifactKey
	evidenceKey
	diagnosticKey
	cardKey
)

func appendKey(dst []byte, kind byte, parts ...string) []byte {
	dst = append(dst, kind)
	for _, part := range parts {
		dst = append(binary.AppendUvarint(dst, uint64(len(part))), part...)
	}
	return dst
}

func keyOf(kind byte, parts ...string) string {
	var buffer [128]byte
	return string(appendKey(buffer[:0], kind, parts...))
}

// find returns the record with a key, from memory or from its page, or nil.
func find[R record](t *table, kind byte, parts ...string) R {
	t.scratch = appendKey(t.scratch[:0], kind, parts...)
	found, ok := t.byKey[string(t.scratch)]
	if !ok {
		found = t.fetch(t.scratch)
	}
	r, _ := found.(R)
	return r
}

// members returns a copy of a set, so that the caller may change what is in it. The order means nothing.
func (t *table) members(g group) []record {
	if s := t.sets[g]; s != nil {
		return slices.Clone(s.records)
	}
	return nil
}

func (t *table) size(g group) int {
	if s := t.sets[g]; s != nil {
		return len(s.records)
	}
	return 0
}

// keep notes that a record's content has changed.
func (t *table) keep(r record) {
	b := r.book()
	if b.encoded = false; !b.hot {
		b.hot = true
		t.hot = append(t.hot, r)
		t.untrack(r)
	}
	if t.watched && !b.changed {
		b.changed = true
		t.changes = append(t.changes, r)
	}
}

// file is keep for a record that is new, or whose key or groups may have changed.
func (t *table) file(r record) {
	t.keep(r)
	t.setKey(r, r.key())
	t.setGroups(r, r.groups())
}

// drop forgets a record that no view shows and no key finds.
func (t *table) drop(r record) {
	t.untrack(r)
	t.setGroups(r, memberships{})
	r.book().dropped = true
}

func (t *table) setKey(r record, key string) {
	b := r.book()
	if b.filedAs == key {
		return
	}
	if t.byKey[b.filedAs] == r {
		delete(t.byKey, b.filedAs)
	}
	if b.filedAs = key; key != "" {
		t.byKey[key] = r
	}
}

func (t *table) setGroups(r record, groups memberships) {
	for place, g := range groups {
		m := &r.book().member[place]
		if m.set != nil && m.set.group == g {
			continue
		}
		if s := m.set; s != nil {
			last := len(s.records) - 1
			s.records[m.at] = s.records[last]
			s.records[m.at].book().member[place].at = m.at
			s.records[last] = nil
			if s.records = s.records[:last]; last == 0 {
				delete(t.sets, s.group)
				t.spare[place] = s
				if place == 0 {
					delete(t.runtimeSets, s.group)
				}
			}
			m.set = nil
		}
		if g.kind == 0 {
			continue
		}
		if m.set = t.sets[g]; m.set == nil {
			if m.set, t.spare[place] = t.spare[place], nil; m.set == nil {
				m.set = new(set)
			}
			m.set.group = g
			t.sets[g] = m.set
			if g.kind == byRuntime || g.kind == suspended {
				t.runtimeSets[g] = struct{}{}
			}
		}
		m.at = len(m.set.records)
		m.set.records = append(m.set.records, r)
	}
}

func tracked(r record) bool {
	for _, m := range r.book().member {
		if m.set != nil {
			return true
		}
	}
	return false
}
