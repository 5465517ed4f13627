package rowstore

// hashSet holds values that are hashes already. Nearly every event adds one, and a map would hash it again, take half as
// much memory again, and touch more of that for each look-up.
type hashSet struct {
	slots []uint64 // a power of two of them; 0 is a free one
	count int
}

// slot returns where a hash is or would go, and the value that stands for it.
func (s *hashSet) slot(hash uint64) (*uint64, uint64) {
	hash = max(hash, 1)
	mask := uint64(len(s.slots) - 1)
	at := hash & mask
	for s.slots[at] != 0 && s.slots[at] != hash {
		at = (at + 1) & mask
	}
	return &s.slots[at], hash
}

func (s *hashSet) has(hash uint64) bool {
	if s.count == 0 {
		return false
	}
	slot, _ := s.slot(hash)
	return *slot != 0
}

// reserve makes room for n more.
func (s *hashSet) reserve(n int) {
	size := len(s.slots)
	for 4*(s.count+n) > 3*size {
		size = max(2*size, 16)
	}
	if old := s.slots; size > len(old) {
		s.slots = make([]uint64, size)
		for _, known := range old {
			if known != 0 {
				slot, _ := s.slot(known)
				*slot = known
			}
		}
	}
}

// add reports whether the hash is new.
func (s *hashSet) add(hash uint64) bool {
	s.reserve(1)
	slot, hash := s.slot(hash)
	if *slot != 0 {
		return false
	}
	*slot = hash
	s.count++
	return true
}
