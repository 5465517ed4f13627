package watch_test

import (
	"fmt"
	"iter"
	"testing"

	"github.com/agentfold/agentfold/internal/read/watch"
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
