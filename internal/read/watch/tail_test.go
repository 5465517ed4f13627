package watch

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

// The comment on change says why this matters. A text's buffer still grows now and then, which the average rounds away.
func TestADeltaReachesItsViewerWithoutAllocating(t *testing.T) {
	const deltas = 500
	st := testbed.Store(t)
	tail := &tail{st: st, id: "s", viewers: map[*viewer]struct{}{}}
	tail.ctx, tail.end = context.WithCancelCause(t.Context())
	var err error
	tail.session, err = sessions.Load(tail.ctx, st, "s", nil)
	testbed.Check(t, err)
	testbed.Check(t, tail.caughtUp())
	v := newViewer(Options{OnlyJSON: true})
	testbed.Check(t, tail.attach(v, func(*sessions.Fold) error { return nil }))

	var last []byte
	w := &watcher{yield: func(u *Update, _ error) bool {
		last = append(last[:0], u.JSON()...)
		return true
	}}
	var messages []envelope.Message
	for n := 1; n <= deltas+1; n++ { // AllocsPerRun warms up with one
		messages = append(messages, envelope.Message{
			Seq: uint64(n), Time: time.Unix(int64(n), 0),
			Data: fmt.Appendf(nil, `{"eventId":"r#%d","sequence":%[1]d,"type":"model.delta","payload":{"delta":"word "}}`, n),
		})
	}
	var changes []change
	allocations := testing.AllocsPerRun(deltas, func() {
		if err = tail.apply(messages[0]); err == nil {
			changes, err = tail.take(tail.ctx, v, changes)
		}
		if messages = messages[1:]; err != nil || w.send(&changes[0], false) != nil {
			t.Fatal(err)
		}
	})
	if allocations > 0 || string(last) != `[2,"word ",1,"r#501",501]` {
		t.Errorf("%v allocations for each delta, and the last is %s", allocations, last)
	}
}
