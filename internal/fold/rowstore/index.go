package rowstore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/zeebo/xxh3"
)

// ErrCorrupt says that what was saved cannot be restored.
var ErrCorrupt = errors.New("the saved projection is corrupt")

// Archive serves what earlier saves moved out of memory.
type Archive interface {
	// Page returns a page. They are numbered from 1.
	Page(number int64) ([]byte, error)
	// Index returns the index blocks, or the shards of merged ones, that may hold a hash and that it has not returned yet.
	// Each is under the number of the newest block in it. more is false once all have been returned.
	Index(hash uint64) (blocks map[int64][]byte, more bool, err error)
}

// Paging is the store's share of a head. Its size is bounded.
type Paging struct {
	Pages          int64      `json:"pages,omitzero"`
	Blocks         int64      `json:"blocks,omitzero"`
	TrackedInPages int        `json:"pagedOpen,omitzero"`
	Unsaved        indexBlock `json:"index,omitzero"` // what is in no index block yet
}

const cachedPages = 8

// index knows which names have been seen and which page holds each record. After a restore it reads only the blocks that
// a look-up needs, so the first event of a long session costs little more than that of a short one.
type index struct {
	archive       Archive
	decode        func([]byte) ([]Record, error)
	unread        bool  // the archive has blocks that are not in memory
	newestUnread  int64 // the newest block's number, which the first read must return; 0 after that
	seen          hashSet
	pageOfKey     locations
	pageOfTracked locations // only until those records are loaded
	loaded        bool      // every tracked record is in memory
	pageCache     map[uint32]map[string]Record
	newPages      []Page     // written by the save in progress
	newBlock      indexBlock // likewise
}

// locations says which page holds a record, going by the newest block that names it. Blocks are read in any order.
type locations map[uint64]struct{ page, block uint32 }

// newest stands for the number of a block that is not saved yet.
const newest = math.MaxUint32

func (l locations) set(id uint64, page, block uint32) {
	if at := l[id]; block >= at.block {
		at.page, at.block = page, block
		l[id] = at
	}
}

// need reads whatever the archive has about a hash.
func (s *Store) need(hash uint64) {
	if !s.unread {
		return
	}
	blocks, more, err := s.archive.Index(hash)
	if err == nil && s.newestUnread > 0 && blocks[s.newestUnread] == nil {
		err = fmt.Errorf("%w: its index block %d is not there", ErrCorrupt, s.newestUnread)
	}
	s.Fail(err)
	s.unread, s.newestUnread = more && err == nil, 0
	for number, data := range blocks {
		block, err := decodeBlock(data)
		s.Fail(err)
		s.readBlock(block, uint32(number))
	}
}

func (s *Store) readBlock(b indexBlock, number uint32) {
	s.seen.reserve(len(b.IDs) / hashBytes)
	for entry := range slices.Chunk(b.IDs, hashBytes) {
		s.seen.add(binary.BigEndian.Uint64(entry))
	}
	for id, page := range locators(b.Keys) {
		s.pageOfKey.set(id, page, number)
	}
	if !s.loaded {
		for id, page := range locators(b.Tracked) {
			s.pageOfTracked.set(id, page, number)
		}
	}
}

// Seen reports whether See has been given a name of this kind.
func (s *Store) Seen(kind uint64, name string) bool {
	hash := xxh3.HashString(name) + kind
	s.need(hash)
	return s.seen.has(hash)
}

// See remembers a name for good, in 8 bytes, and reports whether it is new.
func (s *Store) See(kind uint64, name string) bool {
	hash := xxh3.HashString(name) + kind
	if s.need(hash); !s.seen.add(hash) {
		return false
	}
	if ids := s.Unsaved.IDs; len(ids) == cap(ids) { // append would grow it in many small steps
		s.Unsaved.IDs = slices.Grow(ids, max(len(ids), 64))
	}
	s.Unsaved.IDs = binary.BigEndian.AppendUint64(s.Unsaved.IDs, hash)
	return true
}

// notePage records that a record's newest version is in the newest page, and lets go of it unless it is tracked.
func (s *Store) notePage(r Record) {
	m := r.meta()
	if m.hot = false; m.key != "" {
		hash := xxh3.HashString(m.key)
		s.Unsaved.Keys = appendLocator(s.Unsaved.Keys, hash, s.Pages)
		s.pageOfKey.set(hash, uint32(s.Pages), newest)
	}
	if !s.Tracked(r) {
		s.setKey(r, "")
		return
	}
	s.Unsaved.Tracked = appendLocator(s.Unsaved.Tracked, m.id, s.Pages)
	s.keepPaged(r)
	s.TrackedInPages++
}

// keepPaged counts a tracked record that is in a page.
func (s *Store) keepPaged(r Record) {
	r.meta().pagedBytes = max(r.Size(), 1)
	s.pagedBytes += r.meta().pagedBytes
}

// forgetPage cancels the index entry of a tracked record whose page no longer has its newest version.
func (s *Store) forgetPage(m *Meta) {
	if m.pagedBytes > 0 {
		s.Unsaved.Tracked = appendLocator(s.Unsaved.Tracked, m.id, 0)
		s.pagedBytes, m.pagedBytes = s.pagedBytes-m.pagedBytes, 0
		s.TrackedInPages--
	}
}

// forgetKey cancels the index entry of a key.
func (s *Store) forgetKey(key string) {
	if key == "" || s.Pages == 0 {
		return
	}
	hash := xxh3.HashString(key)
	if s.need(hash); s.pageOfKey[hash].page != 0 {
		delete(s.pageOfKey, hash)
		s.Unsaved.Keys = appendLocator(s.Unsaved.Keys, hash, 0)
	}
}

func (s *Store) readPage(number uint32) (records []Record) {
	var data []byte
	var err error
	if unsaved := int(number) - 1 - (int(s.Pages) - len(s.newPages)); unsaved >= 0 && unsaved < len(s.newPages) {
		data = s.newPages[unsaved].Data
	} else {
		data, err = s.archive.Page(int64(number))
	}
	if err != nil {
		s.Fail(err)
	} else if records, err = s.decode(data); err != nil {
		s.Fail(fmt.Errorf("%w: page %d is not valid JSON", ErrCorrupt, number))
	}
	return records
}

// ReadPages calls visit with the records of the pages from first on, until it returns false. The caller looks for
// something that was saved, so the store fails if the pages run out.
func (s *Store) ReadPages(first int64, visit func(Record) (more bool)) {
	for number := first; number <= s.Pages && s.err == nil; number++ {
		for _, r := range s.readPage(uint32(number)) {
			if !visit(r) {
				return
			}
		}
	}
	s.Fail(fmt.Errorf("%w: its pages lack a part of a text", ErrCorrupt))
}

// fetch brings the record with a key back from its page.
func (s *Store) fetch(key []byte) Record {
	if s.Pages == 0 {
		return nil
	}
	hash := xxh3.Hash(key)
	s.need(hash)
	number := s.pageOfKey[hash].page
	if number == 0 {
		return nil
	}
	if s.pageCache[number] == nil {
		if len(s.pageCache) == cachedPages || s.pageCache == nil {
			s.pageCache = map[uint32]map[string]Record{}
		}
		s.pageCache[number] = map[string]Record{}
		var buffer []byte
		for _, r := range s.readPage(number) {
			buffer = r.AppendKey(buffer[:0])
			s.pageCache[number][string(buffer)] = r
		}
	}
	r := s.pageCache[number][string(key)]
	if r != nil {
		s.Adopt(r)
	}
	return r
}

// Load readies the store for look-ups, each of which calls it. After a restore it reads the tracked records' pages.
func (s *Store) Load() {
	if s.reindex(); !s.loaded {
		s.loadTracked()
	}
}

func (s *Store) loadTracked() {
	s.need(trackedHash)
	s.loaded = true
	found, pages := 0, map[uint32]bool{}
	for _, at := range s.pageOfTracked {
		pages[at.page] = true
	}
	delete(pages, 0)
	for _, number := range slices.Sorted(maps.Keys(pages)) {
		for _, r := range s.readPage(number) {
			var groups Groups
			if id := r.Groups(&groups); groups != (Groups{}) && s.pageOfTracked[id].page == number {
				s.indexRecord(r)
				s.keepPaged(r)
				found++
			}
		}
	}
	if s.pageOfTracked = nil; found != s.TrackedInPages {
		s.Fail(fmt.Errorf("%w: its pages hold %d of %d open rows", ErrCorrupt, found, s.TrackedInPages))
	}
}

// Bytes estimates the memory of the records and of the index, right after a save.
func (s *Store) Bytes() (records, index int) {
	const perRecord, perKey = 1 << 10, 36
	return (len(s.hot)+s.TrackedInPages+len(s.fetched))*perRecord + s.pagedBytes, len(s.seen.slots)*hashBytes + len(s.pageOfKey)*perKey
}
