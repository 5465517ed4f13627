package rowstore

import (
	"cmp"
	"slices"

	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// The sizes that decide what leaves a head. Those of records are estimates.
const (
	smallestPage   = 4 << 10 // less than this stays in the head
	largestPage    = 64 << 10
	longText       = 2 << 10 // of a text longer than this, only the last textTail bytes stay in the head
	textTail       = 256
	indexBlockSize = 1 << 10 // additions to the index leave the head at this size
)

// Page is a page that a save wrote.
type Page struct {
	Number int64
	Rev    int64 // the highest of its records'
	Data   []byte
}

// A splitter is a record with a text that can be paged in pieces while it grows.
type splitter interface {
	TextLen() int
	// Split moves about n bytes from the start of the text into a new record that has no key and no group.
	Split(n int) Record
}

func textLen(r Record) int {
	if text, ok := r.(splitter); ok {
		return text.TextLen()
	}
	return 0
}

// Spill starts or continues a save: it moves hot records to new pages, which encode writes. budget returns the bytes
// that the head has left for a record's class, or nil if the record must stay. The newest records draw on it first.
// Records that are over budget wait until they fill a page, unless the budget is negative. With no budget function, every record leaves.
func (s *Store) Spill(budget func(Record) *int, encode func([]Record) []byte) {
	s.Load() // or a tracked record that it pages now would be loaded a second time
	leaving := s.Hot()
	if budget == nil {
		s.hot = nil
	} else {
		leaving = s.takeOverflow(budget)
	}
	s.writePages(leaving, encode)
	if b, add := &s.newBlock, s.Unsaved; add.size() >= indexBlockSize {
		if b.size() == 0 { // one save makes at most one block
			s.Blocks++
		}
		b.IDs, b.Keys, b.Tracked = append(b.IDs, add.IDs...), append(b.Keys, add.Keys...), append(b.Tracked, add.Tracked...)
		s.Unsaved = indexBlock{}
	}
}

// EndSave returns the pages and the index block, if any, that Spill made. The archive must serve them from now on.
// Pointers to records are invalid afterwards: look the records up again.
func (s *Store) EndSave() (pages []Page, block []byte) {
	if pages = s.newPages; s.newBlock.size() > 0 {
		block = jsonx.Must(&s.newBlock)
	}
	for _, r := range s.fetched {
		if !r.meta().hot && !s.Tracked(r) {
			s.setKey(r, "")
		}
	}
	s.fetched, s.pageCache, s.newPages, s.newBlock = nil, nil, nil, indexBlock{}
	return pages, block
}

// takeOverflow takes from the hot records those that the head has no room for, oldest first.
func (s *Store) takeOverflow(budget func(Record) *int) (out []Record) {
	slices.SortStableFunc(s.hot, func(a, b Record) int { return cmp.Compare(a.Revision(), b.Revision()) })
	leaves := make([]bool, len(s.hot))
	var long []splitter
	leaving := 0
	for i, r := range slices.Backward(s.hot) {
		left := budget(r)
		if left == nil {
			continue
		}
		size := r.Size()
		if text := textLen(r); text > longText && size-text+textTail <= *left {
			long = append(long, r.(splitter))
			leaving += text - textTail
			size -= text - textTail
		}
		if leaves[i] = size > *left; leaves[i] {
			if leaving += size; *left < 0 {
				leaving += smallestPage
			}
		} else {
			*left -= size
		}
	}
	if leaving < smallestPage {
		return nil
	}
	kept := s.hot[:0]
	for i, r := range s.hot {
		if leaves[i] {
			out = append(out, r)
		} else {
			kept = append(kept, r)
		}
	}
	clear(s.hot[len(kept):])
	s.hot = kept
	for _, r := range long {
		out = append(out, r.Split(r.TextLen()-textTail))
	}
	return out
}

func (s *Store) writePages(records []Record, encode func([]Record) []byte) {
	var page []Record
	size := 0
	flush := func() {
		s.Pages++
		written := Page{Number: s.Pages, Data: encode(page)}
		for _, r := range page {
			written.Rev = max(written.Rev, r.Revision())
			if s.notePage(r); s.Tracked(r) && textLen(r) > longText {
				r.(splitter).Split(textLen(r)) // a later version need not repeat what this page holds
			}
		}
		s.newPages, page, size = append(s.newPages, written), page[:0], 0
	}
	for _, r := range records {
		if size > 0 && size+r.Size() > largestPage {
			flush()
		}
		for textLen(r) > largestPage {
			page = append(page, r.(splitter).Split(largestPage))
			flush()
		}
		page, size = append(page, r), size+r.Size()
	}
	if len(page) > 0 {
		flush()
	}
}
