package consumer

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

func TestRetentionEmptiesAStoreThatFilledBeforeAnyCommit(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for markers to expire")
	}
	t.Parallel()
	srv := testbed.Server(t, func(o *server.Options) { o.JetStreamMaxStore = 100 << 10 })
	st := srv.Store()
	event := fmt.Appendf(nil, `{"eventId":"e","type":"model.completed","payload":{"text":%q}}`, strings.Repeat("old ", 5000))
	var err error
	for i := 0; err == nil; i++ {
		_, err = st.Append(t.Context(), fmt.Sprint("s", i), "", event)
	}
	if !errors.Is(err, store.ErrFull) {
		t.Fatal(err)
	}
	testbed.Start(t, srv.Env("AGENTFOLD_RETENTION=1s"), "worker")
	testbed.Eventually(t, func() bool { return len(testbed.Search(t, st, "old old")) == 0 }, "the sessions to go")
	_, err = st.Append(t.Context(), "new", "", event)
	testbed.Check(t, err)
	testbed.Eventually(t, func() bool {
		time.Sleep(200 * time.Millisecond)
		log, err := st.Info(t.Context(), st.NS.LogStream())
		summaries, _ := st.Sessions.Keys(t.Context(), ">")
		heads, _ := st.Snapshots.Keys(t.Context(), "session.>")
		return err == nil && log.State.Msgs == 0 && len(summaries)+len(heads) == 0
	}, "the markers to expire")
}
