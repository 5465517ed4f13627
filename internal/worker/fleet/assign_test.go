package fleet

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

func someWorkers(random *rand.Rand, n int) (ids []string) {
	for range n {
		ids = append(ids, fmt.Sprintf("host-%08x", random.Uint32()))
	}
	return ids
}

func TestAssignIsEvenAndAgreed(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, partitions := range []int{1, 7, 32, 256} {
		for n := 1; n <= 40; n++ {
			workers := someWorkers(random, n)
			owners := assign(workers, partitions)
			total := 0
			for _, worker := range workers {
				held := len(slices.DeleteFunc(slices.Clone(owners), func(owner string) bool { return owner != worker }))
				if total += held; held != partitions/n && held != (partitions+n-1)/n {
					t.Fatalf("one of %d workers has %d of %d partitions", n, held, partitions)
				}
			}
			if total != partitions {
				t.Fatalf("%d workers own %d of %d partitions", n, total, partitions)
			}
			slices.Reverse(workers)
			if !slices.Equal(owners, assign(workers, partitions)) {
				t.Fatal("the order of the workers changes the assignment")
			}
		}
	}
}

func TestAssignMovesFewPartitions(t *testing.T) {
	const partitions, trials = 32, 100
	random := rand.New(rand.NewPCG(2, 2))
	for n := 1; n <= 8; n++ {
		moved := 0
		for range trials {
			workers := someWorkers(random, n+1)
			before, after := assign(workers[:n], partitions), assign(workers, partitions)
			for p := range partitions {
				if before[p] != after[p] {
					moved++
				}
			}
		}
		mean, least := float64(moved)/trials, float64(partitions)/float64(n+1)
		t.Logf("%d to %d workers: %.1f moves; the newcomer's share is %.1f", n, n+1, mean, least)
		if mean > 2*least {
			t.Error("too many partitions move")
		}
	}
}

func TestRosterForgetsTheSilentAndTheLeaving(t *testing.T) {
	r := roster{}
	if !r.hear(Heartbeat{ID: "a"}) || !r.hear(Heartbeat{ID: "b"}) || r.hear(Heartbeat{ID: "a"}) {
		t.Fatal("only a newcomer is a change")
	}
	for range missedBeats {
		if r.hear(Heartbeat{ID: "a"}); r.age() {
			t.Fatal("a worker was given up early")
		}
	}
	if !r.age() || len(r) != 1 {
		t.Fatalf("the silent worker is still there: %v", r)
	}
	if !r.hear(Heartbeat{ID: "a", Leaving: true}) || len(r) != 0 {
		t.Fatalf("the goodbye was missed: %v", r)
	}
}
