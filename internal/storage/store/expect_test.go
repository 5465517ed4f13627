package store_test

import (
	"errors"
	"sync"
	"testing"

	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

// A cluster checks an expected sequence before it stores the message, and releases differ in which subject they check.
func TestAClusterHoldsAnAppendToTheSessionsLastMessage(t *testing.T) {
	testbed.Slow(t, "it starts two clusters")
	for _, which := range []string{"oldest", "newest"} {
		t.Run(which, func(t *testing.T) {
			t.Parallel()
			ctx, st := t.Context(), testbed.ReleaseCluster(t, which).Store()
			last, err := st.Append(ctx, "s", "", []byte("first"))
			testbed.Check(t, err)
			if err := st.NewAtomicAppend("s", 0).Commit(ctx, []byte("copy")); !errors.Is(err, store.ErrConflict) {
				t.Errorf("an append to what should be an empty session returned %v", err)
			}
			testbed.Check(t, st.NewAtomicAppend("s", last).Commit(ctx, []byte("copy")))

			stored := 0
			for round := range 200 {
				last, err = st.Append(ctx, "s", "", []byte("prompt"))
				testbed.Check(t, err)
				var rival sync.WaitGroup
				if round > 0 {
					rival.Go(func() { _, _ = st.Append(ctx, "s", "", []byte("cancel")) })
				}
				_, err := st.AppendAfter(ctx, "s", last, []byte("claim"))
				if rival.Wait(); errors.Is(err, store.ErrConflict) {
					continue
				}
				testbed.Check(t, err)
				if next, err := eventlog.Next(ctx, st, "s", last); err != nil || string(next.Data) != "claim" {
					t.Fatalf("a claim was stored, but the message after its prompt is %q (%v)", next.Data, err)
				}
				stored++
			}
			if stored == 0 && which == "newest" {
				t.Error("no claim was stored")
			}
		})
	}
}
