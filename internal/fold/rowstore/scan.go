package rowstore

import (
	"maps"
	"slices"
)

// WrittenSince returns the newest version of every record that is in memory or in a page after the given number, in the
// order of their ids. It leaves out the records that have no id. The cost is that of reading those pages.
func (s *Store) WrittenSince(page int64) []Record {
	s.Load()
	newest := map[uint64]Record{}
	note := func(records []Record) {
		for _, r := range records {
			if id := r.Groups(new(Groups)); id != 0 && !r.meta().deleted {
				newest[id] = r
			}
		}
	}
	for page++; page <= s.Pages && s.err == nil; page++ {
		note(s.readPage(uint32(page)))
	}
	note(s.fetched)
	for _, set := range s.sets {
		note(set.records)
	}
	note(s.hot)
	records := make([]Record, 0, len(newest))
	for _, id := range slices.Sorted(maps.Keys(newest)) {
		records = append(records, newest[id])
	}
	return records
}
