package memory

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"time"
)

const mib = 1 << 20

func TestRequestsThatGrowWhileTheyWaitAllFinishWithinTheBound(t *testing.T) {
	b := &Budget{Limit: 40 * mib, MaxRequest: 60 * mib, Wait: time.Minute}
	var wg sync.WaitGroup
	for seed := range uint64(64) {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(seed, 1))
			for range 50 {
				ctx, release := b.Open(t.Context())
				for range 6 {
					p := Purpose(random.IntN(int(purposes)))
					if err := Reserve(ctx, p, random.IntN(15*mib)); err != nil || b.Used() > b.Limit+b.MaxRequest {
						t.Errorf("%v, with %d MiB in use", err, b.Used()>>20)
					}
					if random.IntN(3) == 0 {
						Release(ctx, p)
					}
				}
				release()
			}
		})
	}
	if wg.Wait(); b.Used() != 0 {
		t.Errorf("%d bytes are still held", b.Used())
	}
}

func TestLargeRequestsAreRefusedAndLeaveRoomForSmallOnes(t *testing.T) {
	b := &Budget{Limit: 40 * mib, MaxRequest: 60 * mib, Wait: time.Millisecond}
	for i, c := range []struct {
		bytes int
		want  error
	}{{61 * mib, ErrTooLarge}, {30 * mib, nil}, {60 * mib, nil}, {5 * mib, ErrBusy}, {4 * mib, nil}, {4 * mib, nil}, {4 * mib, ErrBusy}, {1 << 10, nil}} {
		ctx, _ := b.Open(t.Context())
		if err := Reserve(ctx, Input, c.bytes); !errors.Is(err, c.want) {
			t.Errorf("request %d: %v, want %v", i, err, c.want)
		}
	}
	if err := Reserve(context.Background(), Input, 1<<40); err != nil {
		t.Errorf("outside a request: %v", err)
	}
}
