package consumer

import (
	"context"
	"sync/atomic"
	"testing"
)

func TestPurgesAndReportsDoNotWaitForScans(t *testing.T) {
	r := newRig(t)
	r.furnish("deleted", "old")
	seq := r.publish("deleted", deletion("d"))
	w := r.start()
	r.await("deleted")
	w.stop()
	r.count("reported", 1, 1)

	idle, err := New(r.ctx, r.st.Conn, Config{})
	r.check(err)
	run := newRun(idle, r.st, r.st.Snapshots, true)
	run.ctx, run.end = context.WithCancelCause(r.ctx)
	defer run.wg.Wait()
	defer run.end(nil)
	run.assign([]int{r.st.Log.Partition("reported")}, map[int]*partition{r.st.Log.Partition("reported"): {}})
	run.wg.Go(run.runTimer)

	var steps atomic.Int64
	endless := func() (scanStep, error) { return func() (bool, error) { steps.Add(1); return false, nil }, nil }
	neverListed := func() (scanStep, error) { <-run.ctx.Done(); return nil, run.ctx.Err() }
	b := run.projector.(*builtin)
	run.wg.Go(func() { _ = b.maintain([]*scan{{list: neverListed}, {list: endless}}) })
	r.eventually("the scan to start", func() bool { return steps.Load() > 0 })

	r.check(b.requestPurge("deleted", seq))
	equal(t, "what is left", r.has("deleted", "old"), nothing)
	b.reported <- "reported"
	r.expect("reported", counting(1, 1))
}
