package replay

import (
	"fmt"
	"testing"

	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/snapshot"
)

// Two callers share a cursor. While one is being served, the log grows and the other pauses a fold there.
func TestAPageTakesNoEventsFromBeyondItsCursor(t *testing.T) {
	ctx, st := t.Context(), testbed.Store(t)
	var pager Pager
	publish := func(id int) {
		_, err := st.Append(ctx, "s", "", fmt.Appendf(nil, `{"eventId":"%d","type":"model.delta","payload":{"delta":"a"}}`, id))
		testbed.Check(t, err)
	}
	publish(1)
	now, err := sessions.Current(ctx, st, "s", nil)
	testbed.Check(t, err)
	publish(2)
	other, err := pager.Page(ctx, st, "s", snapshot.ReplayRequest{Limit: 1})
	testbed.Check(t, err)

	page, err := pager.pageThrough(ctx, st, now, snapshot.ReplayRequest{Cursor: other.Cursor})
	testbed.Check(t, err)
	if page.Cursor != other.Cursor || len(page.Events) > 0 {
		t.Errorf("from %s to %s it has %s", other.Cursor, page.Cursor, page.Events)
	}
}
