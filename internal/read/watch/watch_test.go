package watch_test

import (
	"errors"
	"fmt"
	"iter"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/internal/read/watch"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

func TestTextForAPartThatTheViewerHasIsAShortArray(t *testing.T) {
	st := testbed.Store(t)
	var hub watch.Hub
	next, stop := iter.Pull2(hub.Watch(t.Context(), st, "s", watch.Options{OnlyJSON: true}))
	defer stop()
	updateAfter := func(sequences ...int) string {
		var message []byte
		for _, n := range sequences {
			message = fmt.Appendf(message, `{"eventId":"%d","sequence":%[1]d,"type":"model.delta","payload":{"delta":"%c"}}`, n, 'a'+n-1)
		}
		if message != nil {
			_, err := st.Append(t.Context(), "s", "", message)
			testbed.Check(t, err)
		}
		u, err, _ := next()
		testbed.Check(t, err)
		return string(u.JSON())
	}
	updateAfter()
	updateAfter(1)
	if got := updateAfter(2, 3); got != `[2,"bc",2,"3",3]` {
		t.Error(got)
	}
}

func TestAViewerGetsTheNewStateAfterARebuild(t *testing.T) {
	for name, afterRebuild := range map[string]string{
		"the session is idle":                "",
		"an event needs a page that is gone": `{"eventId":"late","type":"tool.result","toolCallId":"c0","payload":{"output":"late"}}`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, st := t.Context(), testbed.Store(t)
			publish := func(message string) {
				_, err := st.Append(ctx, "s", "", []byte(message))
				testbed.Check(t, err)
			}
			var calls strings.Builder
			for i := range 400 { // enough to move the first call to a page
				fmt.Fprintf(&calls, `{"eventId":"r%d","type":"tool.result","toolCallId":"c%[1]d","payload":{"output":"%01000[1]d"}}`+"\n", i)
			}
			publish(calls.String())
			_, err := sessions.Repair(ctx, st, "s", nil, 0, sessions.Hooks{})
			testbed.Check(t, err)
			repairs, err := st.Conn.SubscribeSync(st.NS.Workers("repair"))
			testbed.Check(t, err)

			var hub watch.Hub
			next, stop := iter.Pull2(hub.Watch(ctx, st, "s", watch.Options{Whole: true}))
			defer stop()
			before, err, _ := next()
			testbed.Check(t, err)
			generation := before.Snapshot.Generation
			_, err = sessions.Repair(ctx, st, "s", errors.New("a rebuild was asked for"), 0, sessions.Hooks{})
			testbed.Check(t, err)
			if removed, err := sessions.Collect(ctx, st, "s"); removed == 0 || err != nil {
				t.Fatalf("%d old pages were removed: %v", removed, err)
			}
			if afterRebuild != "" {
				publish(afterRebuild)
			}

			after, err, _ := next()
			testbed.Check(t, err)
			if after.Snapshot == nil || after.Snapshot.Generation <= generation || len(after.Snapshot.State.Tools) < 400 {
				t.Fatalf("the update is not the rebuilt state: %.300s", after.JSON())
			}
			testbed.Check(t, st.Conn.Flush())
			if asked, _, _ := repairs.Pending(); asked > 0 {
				t.Error("the removed page was taken for damage")
			}
		})
	}
}
