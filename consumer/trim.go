package consumer

import (
	"context"
	"time"

	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/worker/fleet"
)

// trimmed handles the news that the log's messages through a sequence went before the reader had passed them all.
func (t *term) trimmed(ctx context.Context, through uint64) error {
	t.mu.Lock()
	r := t.reader
	t.mu.Unlock()
	// A reader that is level with the log gets its messages as they are stored, so what it has not passed was others'.
	if !r.stalled && r.pending == 0 && (time.Since(r.idleAt) < time.Second || t.now().Sub(r.at.time) < time.Second) {
		return nil
	}
	info, err := t.st.Info(ctx, t.st.NS.LogStream())
	if err != nil {
		return err
	}
	lost := map[*partition]uint64{} // from which sequence
	earliest := through
	for _, p := range t.owned() {
		from := later(p.read, r.at).seq + 1 // read changes only while there is no reader
		if from > through {
			continue
		}
		if onPurpose, err := eventlog.WasPurged(ctx, t.st, from, through); err != nil {
			return err
		} else if !onPurpose {
			lost[p], earliest = from, min(earliest, from)
		}
	}
	if len(lost) > 0 {
		t.metrics.trims.Inc()
		t.log.Error("the log was trimmed past what had been read, so sessions may lack events; raise the stream's limits, or keep a worker running",
			"from", earliest, "through", through)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for p, from := range lost {
		p.trimmed = &fleet.Trimmed{From: from, Through: through}
	}
	t.reader.at = later(t.reader.at, position{through, info.State.LastTime})
	return nil
}
