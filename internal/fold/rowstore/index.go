package rowstore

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

// Archive serves what earlier saves moved out of memory: pages, numbered from 1, and index blocks, oldest first.
type Archive interface {
	Page(number int64) ([]byte, error)
	Index() ([][]byte, error)
}

// Paging is the store's share of a head. Its size is bounded.
type Paging struct {
	Pages          int64      `json:"pages,omitzero"`
	Blocks         int64      `json:"blocks,omitzero"`
	TrackedInPages int        `json:"pagedOpen,omitzero"`
	Unsaved        indexBlock `json:"index,omitzero"` // what is in no index block yet
}

// indexBlock is a run of additions to the index. IDs holds the 8-byte hashes of seen names. Keys and Tracked hold
// locators: the 8-byte hash of a key, or the id of a tracked record, and a 4-byte page number. Page 0 cancels
// an earlier entry.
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

// index knows which names have been seen and which page holds each record. Its blocks are read when the first event
// needs them, so that a session can be shown without them.
type index struct {
	archive       Archive
	decode        func([]byte) ([]Record, error)
	seen          hashSet
	pageOfKey     map[uint64]uint32 // nil until the blocks are read
	pageOfTracked map[uint64]uint32 // only until those records are loaded
	loaded        bool              // every tracked record is in memory
	pageCache     map[uint32]map[string]Record
	newPages      []Page     // written by the save in progress
	newBlock      indexBlock // likewise
}

func (s *Store) needIndex() {
	if s.pageOfKey == nil {
		s.readIndex()
	}
}

func (s *Store) readIndex() {
	s.pageOfKey, s.pageOfTracked = map[uint64]uint32{}, map[uint64]uint32{}
	if s.Blocks > 0 {
		blocks, err := s.archive.Index()
		if err == nil && int64(len(blocks)) != s.Blocks {
			err = fmt.Errorf("%w: %d of %d index blocks are there", ErrCorrupt, len(blocks), s.Blocks)
		}
		s.Fail(err)
		for _, data := range blocks {
			var block indexBlock
			if err := jsonx.Unmarshal(data, &block); err != nil {
				s.Fail(fmt.Errorf("%w: an index block is not valid JSON", ErrCorrupt))
			}
			s.readBlock(block)
		}
	}
	s.readBlock(s.Unsaved)
}

func (s *Store) readBlock(b indexBlock) {
	if len(b.IDs)%hashBytes != 0 || len(b.Keys)%locatorBytes != 0 || len(b.Tracked)%locatorBytes != 0 {
		s.Fail(fmt.Errorf("%w: an index block is cut short", ErrCorrupt))
		return
	}
	for entry := range slices.Chunk(b.IDs, hashBytes) {
		s.seen.add(binary.BigEndian.Uint64(entry))
	}
	if readLocators(b.Keys, s.pageOfKey); !s.loaded {
		readLocators(b.Tracked, s.pageOfTracked)
	}
}

func readLocators(locators []byte, pages map[uint64]uint32) {
	for entry := range slices.Chunk(locators, locatorBytes) {
		if id, page := binary.BigEndian.Uint64(entry), binary.BigEndian.Uint32(entry[hashBytes:]); page == 0 {
			delete(pages, id)
		} else {
			pages[id] = page
		}
	}
}

func appendLocator(dst []byte, id uint64, page int64) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(dst, id), uint32(page))
}

// Seen reports whether See has been given a name of this kind.
func (s *Store) Seen(kind uint64, name string) bool {
	s.needIndex()
	return s.seen.has(xxh3.HashString(name) + kind)
}

// See remembers a name for good, in 8 bytes, and reports whether it is new.
func (s *Store) See(kind uint64, name string) bool {
	s.needIndex()
	hash := xxh3.HashString(name) + kind
	if !s.seen.add(hash) {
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
		if s.pageOfKey != nil {
			s.pageOfKey[hash] = uint32(s.Pages)
		}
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
	s.needIndex()
	if hash := xxh3.HashString(key); s.pageOfKey[hash] != 0 {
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
	s.needIndex()
	number := s.pageOfKey[xxh3.Hash(key)]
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
	s.needIndex()
	s.loaded = true
	found := 0
	for _, number := range slices.Compact(slices.Sorted(maps.Values(s.pageOfTracked))) {
		for _, r := range s.readPage(number) {
			var groups Groups
			if id := r.Groups(&groups); groups != (Groups{}) && s.pageOfTracked[id] == number {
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
