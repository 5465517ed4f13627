package ops_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/internal/worker/ops"
	"github.com/agentfold/agentfold/projection"
)

func TestLagIsRightWithNoWorker(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	b.publish("a", say(1, "x"), say(1, "x"), "not json")
	b.fold("a")
	b.publish("a", say(2, "x"), say(3, "x"), say(4, "x"))
	b.publish("b", say(1, "x"))
	check := func() {
		t.Helper()
		s := must(ops.ReadStatus(b.ctx, b.st))(t)
		if len(s.Workers) != 0 || len(s.Unowned) != 32 || s.Lag.Messages != 2 || s.Lag.Events != 4 || s.Lag.Seconds <= 0 || s.Lag.Estimated ||
			s.Sessions != 1 || s.Events != 1 || s.Invalid != 1 || s.Fenced != 0 || s.Duplicates != 1 || s.Streams[0].Messages != 3 {
			t.Fatalf("%+v", s)
		}
	}
	check()
	// A worker that is killed leaves heads that are ahead of its checkpoints.
	testbed.Check(t, b.st.Purge(b.ctx, b.st.Snapshots.Stream, "$KV."+b.st.Snapshots.Name+".checkpoint.*", 0))
	check()
	if s := must(ops.ReadSession(b.ctx, b.st, "a"))(t); s.Worker != "" || s.Lag.Events != 3 {
		t.Fatalf("%+v", s)
	}

	b.worker()
	b.worker()
	testbed.Eventually(t, func() bool {
		s := must(ops.ReadStatus(b.ctx, b.st))(t)
		return len(s.Workers) == 2 && len(s.Workers[0].Partitions) == 16 && len(s.Unowned) == 0 && s.Lag == ops.Lag{} && s.Events == 5
	})
}

func TestALongBacklogIsEstimated(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	for i := range 80 {
		b.publish("a", say(i, strings.Repeat("x", 100<<10)), say(-i-1, "x"))
	}
	if lag := must(ops.ReadStatus(b.ctx, b.st))(t).Lag; lag.Messages != 80 || lag.Events != 160 || !lag.Estimated {
		t.Fatalf("%+v", lag)
	}
}

func TestASessionIsExplained(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	b.worker()
	b.publish("s", `{"type":"turn.started","epoch":"one","sequence":1,"turnId":"t1"}`, `{"eventId":"no type"}`)
	b.publish("s", `{"type":"turn.started","epoch":"two","sequence":1,"turnId":"t2","runtimeId":"r2"}`,
		`{"type":"lease.renewed","epoch":"two","sequence":2,"runtimeId":"r2"}`, `{"type":"turn.completed","epoch":"one","sequence":2}`)
	b.publish("s", slices.Repeat([]string{say(1, "x")}, 100)...)
	var s *ops.SessionStatus
	testbed.Eventually(t, func() bool {
		s = must(ops.ReadSession(b.ctx, b.st, "s"))(t)
		return s.Worker != "" && s.Lag.Messages == 0
	})
	var epochs []string
	for _, e := range s.Epochs {
		epochs = append(epochs, fmt.Sprint(e.Number, " ", e.Label, " ", e.Events))
	}
	if !slices.Equal(epochs, []string{"1 one 1", "2 two 2"}) || len(s.Leases) != 1 || s.Leases[0].RuntimeID != "r2" || s.Trimmed || s.Hydration.Duplicates != 99 {
		t.Fatalf("%+v", s)
	}
	invalid, fenced, last := s.Rejections[0], s.Rejections[1], s.Rejections[len(s.Rejections)-1]
	if len(s.Rejections) != 22 || s.OmittedRejections != 79 || invalid.Verdict != projection.Invalid || !strings.Contains(invalid.Reason, "type") || invalid.Seq != 1 || invalid.Index != 1 ||
		fenced.Verdict != projection.Fenced || fenced.Reason == "" || last.Verdict != projection.Duplicate || last.Index != 99 || last.Reason == "" {
		t.Fatalf("%+v", s.Rejections)
	}
}
