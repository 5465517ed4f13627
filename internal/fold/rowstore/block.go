package rowstore

import (
	"encoding/binary"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/agentfold/agentfold/internal/base/jsonx"
)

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
	// trackedHash picks the shard that has all locators of tracked records, since a restore needs them all.
	trackedHash = 0
)

func (b *indexBlock) size() int { return len(b.IDs) + len(b.Keys) + len(b.Tracked) }

func (b *indexBlock) check() error {
	if len(b.IDs)%hashBytes != 0 || len(b.Keys)%locatorBytes != 0 || len(b.Tracked)%locatorBytes != 0 {
		return fmt.Errorf("%w: an index block is cut short", ErrCorrupt)
	}
	return nil
}

func decodeBlock(data []byte) (b indexBlock, err error) {
	if jsonx.Unmarshal(data, &b) != nil {
		return indexBlock{}, fmt.Errorf("%w: an index block is not valid JSON", ErrCorrupt)
	}
	if err := b.check(); err != nil {
		return indexBlock{}, err
	}
	return b, nil
}

func appendLocator(dst []byte, id uint64, page int64) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(dst, id), uint32(page))
}

// locators yields the id and the page of each locator.
func locators(entries []byte) iter.Seq2[uint64, uint32] {
	return func(yield func(uint64, uint32) bool) {
		for entry := range slices.Chunk(entries, locatorBytes) {
			if !yield(binary.BigEndian.Uint64(entry), binary.BigEndian.Uint32(entry[hashBytes:])) {
				return
			}
		}
	}
}

// ShardOf returns which of some shards holds a hash. It goes by the high bits, since hashSet goes by the low ones.
func ShardOf(hash uint64, shards int) int { return int((hash >> 32) * uint64(shards) >> 32) }

// Merge joins index blocks, oldest first, and splits the result by ShardOf. Each shard is an index block too.
func Merge(blocks [][]byte, shards int) ([][]byte, error) {
	merged := make([]indexBlock, shards)
	tracked, addedHere := map[uint64]uint32{}, map[uint64]bool{}
	for _, data := range blocks {
		b, err := decodeBlock(data)
		if err != nil {
			return nil, err
		}
		for entry := range slices.Chunk(b.IDs, hashBytes) {
			to := &merged[ShardOf(binary.BigEndian.Uint64(entry), shards)]
			to.IDs = append(to.IDs, entry...)
		}
		for hash, page := range locators(b.Keys) {
			to := &merged[ShardOf(hash, shards)]
			to.Keys = appendLocator(to.Keys, hash, int64(page))
		}
		for id, page := range locators(b.Tracked) {
			if _, named := tracked[id]; !named {
				addedHere[id] = page != 0
			}
			tracked[id] = page
		}
	}
	// A record is cancelled before it is added again. So one that was added first here is in no older block, and its
	// cancellation can go. One that was cancelled first keeps that entry, or the next merge would take it for new.
	to := &merged[ShardOf(trackedHash, shards)]
	for _, id := range slices.Sorted(maps.Keys(tracked)) {
		if !addedHere[id] {
			to.Tracked = appendLocator(to.Tracked, id, 0)
		}
		if page := tracked[id]; page != 0 {
			to.Tracked = appendLocator(to.Tracked, id, int64(page))
		}
	}
	encoded := make([][]byte, shards)
	for i := range merged {
		encoded[i] = jsonx.Must(&merged[i])
	}
	return encoded, nil
}
