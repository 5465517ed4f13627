package rowstore

import "iter"

// PagesBackward yields the records of each page, the newest page first. They are copies that the store does not know,
// and may be outdated. The pages of a save in progress are included. It stops when a page cannot be read.
func (s *Store) PagesBackward() iter.Seq[[]Record] {
	return func(yield func([]Record) bool) {
		for number := s.Pages; number > 0; number-- {
			if records := s.readPage(uint32(number)); s.err != nil || !yield(records) {
				return
			}
		}
	}
}

// InMemory yields the records that are hot, tracked or were brought back, some more than once. Each is the newest
// version of itself.
func (s *Store) InMemory() iter.Seq[Record] {
	return func(yield func(Record) bool) {
		s.Load()
		lists := [][]Record{s.Hot(), s.fetched}
		for _, set := range s.sets {
			lists = append(lists, set.records)
		}
		for _, list := range lists {
			for _, r := range list {
				if !r.meta().deleted && !yield(r) {
					return
				}
			}
		}
	}
}

// Adopt makes a record from a page the one that Find returns until the next save. It must be the newest version of a
// record that is not in memory.
func (s *Store) Adopt(r Record) {
	s.scratch = r.AppendKey(s.scratch[:0])
	s.setKey(r, string(s.scratch))
	r.meta().id = r.Groups(&s.groups)
	s.fetched = append(s.fetched, r)
}
