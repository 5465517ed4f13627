package projection

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// ErrCorrupt says that what was saved cannot be restored.
var ErrCorrupt = errors.New("the saved projection is corrupt")

// Archive gives a restored projector what earlier saves moved out of memory.
type Archive interface {
	// Page returns the Data of a saved page. They are numbered from 1.
	Page(number int64) ([]byte, error)
	// Index returns every saved index block, oldest first.
	Index() ([][]byte, error)
}

// indexBlock is a run of additions to the index. IDs holds 8-byte hashes. Keys and Tracked hold 8 bytes of hash or
// identity and a 4-byte page number each; in Tracked, page 0 takes an earlier entry back.
type indexBlock struct {
	IDs     []byte `json:"ids,omitempty"`
	Keys    []byte `json:"keys,omitempty"`
	Tracked []byte `json:"tracked,omitempty"`
}

const (
	hashBytes    = 8
	locatorBytes = 12
	cachedPages  = 8
)

func (b *indexBlock) size() int { return len(b.IDs) + len(b.Keys) + len(b.Tracked) }

// paging is the stored part of the index.
type paging struct {
	Pages      int64      `json:"pages,omitzero"`
	Blocks     int64      `json:"blocks,omitzero"`
	PagedOpen  int        `json:"pagedOpen,omitzero"`
	Incomplete bool       `json:"incomplete,omitzero"` // a page holds rows of the state
	Unsaved    indexBlock `json:"index,omitzero"`
}

// index knows which ids have been seen and which page holds each record. Its blocks are read when the first event needs
// them, so that a session can be shown, and stream on, without them.
type index struct {
	archive Archive
	paging
	seen          hashSet
	pageOfKey     map[uint64]uint32 // nil until the blocks are read
	pageOfTracked map[uint64]uint32 // only until they are loaded
	trackedLoaded bool
	pages         map[uint32]map[string]record
}

func (t *table) fail(err error) {
	if t.err == nil {
		t.err = err
	}
}

func (t *table) needIndex() {
	if t.pageOfKey == nil {
		t.loadIndex()
	}
}

func (t *table) loadIndex() {
	t.pageOfKey, t.pageOfTracked = map[uint64]uint32{}, map[uint64]uint32{}
	if t.Blocks > 0 {
		blocks, err := t.archive.Index()
		if err == nil && int64(len(blocks)) != t.Blocks {
			err = fmt.Errorf("%w: %d of %d index blocks are there", ErrCorrupt, len(blocks), t.Blocks)
		}
		t.fail(err)
		for _, data := range blocks {
			var block indexBlock
			if err := jsonx.Unmarshal(data, &block); err != nil {
				t.fail(fmt.Errorf("%w: an index block is not valid JSON", ErrCorrupt))
			}
			t.readBlock(block)
		}
	}
	t.readBlock(t.Unsaved)
}

func (t *table) readBlock(b indexBlock) {
	if len(b.IDs)%hashBytes != 0 || len(b.Keys)%locatorBytes != 0 || len(b.Tracked)%locatorBytes != 0 {
		t.fail(fmt.Errorf("%w: an index block is cut short", ErrCorrupt))
		return
	}
	for entry := range slices.Chunk(b.IDs, hashBytes) {
		t.seen.add(binary.BigEndian.Uint64(entry))
	}
	for entry := range slices.Chunk(b.Keys, locatorBytes) {
		t.pageOfKey[binary.BigEndian.Uint64(entry)] = binary.BigEndian.Uint32(entry[hashBytes:])
	}
	if t.trackedLoaded {
		return
	}
	for entry := range slices.Chunk(b.Tracked, locatorBytes) {
		if id, page := binary.BigEndian.Uint64(entry), binary.BigEndian.Uint32(entry[hashBytes:]); page == 0 {
			delete(t.pageOfTracked, id)
		} else {
			t.pageOfTracked[id] = page
		}
	}
}

// The kinds of name that the set of seen ids holds.
const (
	seenEvent uint64 = iota
	seenEpoch
	seenRuntime
	seenMessage
)

func (t *table) hasSeen(kind uint64, name string) bool {
	t.needIndex()
	return t.seen.has(xxh3.HashString(name) + kind)
}

// see adds a name to the set, and reports whether it is new.
func (t *table) see(kind uint64, name string) bool {
	t.needIndex()
	hash := xxh3.HashString(name) + kind
	if !t.seen.add(hash) {
		return false
	}
	if ids := t.Unsaved.IDs; len(ids) == cap(ids) { // append would grow it in many small steps
		t.Unsaved.IDs = slices.Grow(ids, max(len(ids), 64))
	}
	t.Unsaved.IDs = binary.BigEndian.AppendUint64(t.Unsaved.IDs, hash)
	return true
}

func appendLocator(dst []byte, id uint64, page int64) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(dst, id), uint32(page))
}

// paged notes that a record's newest version is now in a page, and lets go of it unless it is tracked.
func (t *table) paged(r record, page int64) {
	b := r.book()
	b.hot = false
	t.forget(r)
	if b.filedAs != "" {
		hash := xxh3.HashString(b.filedAs)
		t.Unsaved.Keys = appendLocator(t.Unsaved.Keys, hash, page)
		if t.pageOfKey != nil {
			t.pageOfKey[hash] = uint32(page)
		}
	}
	if !tracked(r) {
		t.setKey(r, "")
		return
	}
	t.Unsaved.Tracked = appendLocator(t.Unsaved.Tracked, r.identity(), page)
	b.pagedOpen = true
	t.PagedOpen++
}

// untrack takes back the index's word that a page has the newest version of a tracked record.
func (t *table) untrack(r record) {
	if b := r.book(); b.pagedOpen {
		t.Unsaved.Tracked = appendLocator(t.Unsaved.Tracked, r.identity(), 0)
		b.pagedOpen = false
		t.PagedOpen--
	}
}

func (t *table) readPage(number uint32) []record {
	data, err := t.archive.Page(int64(number))
	if err != nil {
		t.fail(err)
		return nil
	}
	var d document
	if err := jsonx.Unmarshal(data, &d); err != nil {
		t.fail(fmt.Errorf("%w: page %d is not valid JSON", ErrCorrupt, number))
		return nil
	}
	return d.records()
}

// fetch brings the record with a key back from its page.
func (t *table) fetch(key []byte) record {
	if t.Pages == 0 {
		return nil
	}
	if t.loadTracked(); t.byKey[string(key)] != nil {
		return t.byKey[string(key)]
	}
	t.needIndex()
	number := t.pageOfKey[xxh3.Hash(key)]
	if number == 0 {
		return nil
	}
	if t.pages[number] == nil {
		if len(t.pages) == cachedPages || t.pages == nil {
			t.pages = map[uint32]map[string]record{}
		}
		t.pages[number] = map[string]record{}
		for _, r := range t.readPage(number) {
			t.pages[number][r.key()] = r
		}
	}
	r := t.pages[number][string(key)]
	if r != nil {
		t.setKey(r, string(key))
		t.fetched = append(t.fetched, r)
	}
	return r
}

// loadTracked brings back the tracked records that were in pages when the projector was restored.
func (t *table) loadTracked() {
	if t.trackedLoaded {
		return
	}
	t.needIndex()
	t.trackedLoaded = true
	found := 0
	for _, number := range slices.Compact(slices.Sorted(maps.Values(t.pageOfTracked))) {
		for _, r := range t.readPage(number) {
			if groups := r.groups(); groups != (memberships{}) && t.pageOfTracked[r.identity()] == number {
				t.setKey(r, r.key())
				t.setGroups(r, groups)
				r.book().pagedOpen = true
				found++
			}
		}
	}
	if t.pageOfTracked = nil; found != t.PagedOpen {
		t.fail(fmt.Errorf("%w: its pages hold %d of %d open rows", ErrCorrupt, found, t.PagedOpen))
	}
}
