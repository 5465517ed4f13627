package fleet

import (
	"cmp"
	"slices"

	"github.com/zeebo/xxh3"
)

// assign returns the owner of each partition. Everyone who knows the same workers computes the same answer, no worker
// has more than one partition above another, and few partitions move when a worker joins or leaves.
//
// It is rendezvous hashing with a cap: the pairs of a worker and a partition are taken in the order of their hashes,
// skipping those whose partition is taken or whose worker is full.
func assign(workers []string, partitions int) []string {
	owners := make([]string, partitions)
	if len(workers) == 0 {
		return owners
	}
	type pair struct {
		score     uint64
		worker    string
		partition int
	}
	pairs := make([]pair, 0, len(workers)*partitions)
	for _, worker := range workers {
		for p := range partitions {
			pairs = append(pairs, pair{xxh3.HashStringSeed(worker, uint64(p)), worker, p})
		}
	}
	slices.SortFunc(pairs, func(a, b pair) int {
		return cmp.Or(cmp.Compare(a.score, b.score), cmp.Compare(a.worker, b.worker), cmp.Compare(a.partition, b.partition))
	})
	share, spare := partitions/len(workers), partitions%len(workers)
	held := map[string]int{}
	for _, c := range pairs {
		n := held[c.worker]
		if owners[c.partition] != "" || n > share || n == share && spare == 0 {
			continue
		}
		if n == share {
			spare--
		}
		owners[c.partition] = c.worker
		held[c.worker]++
	}
	return owners
}

// Share returns the partitions that assign gives to one of the workers, in order.
func Share(worker string, workers []string, partitions int) []int {
	share := []int{}
	for p, owner := range assign(workers, partitions) {
		if owner == worker {
			share = append(share, p)
		}
	}
	return share
}
