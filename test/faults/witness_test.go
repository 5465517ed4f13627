//go:build unix

package faults

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/snapshot"
)

// witness sees the heads as they are stored. A watcher would miss one that is overwritten at once, which is just what
// happens to a head that went backwards; so the bucket republishes its writes, and the witness listens on every server.
type witness struct {
	mu        sync.Mutex
	heads     map[string][]sighting // by revision
	seen      int
	violation string
}

type sighting struct {
	revision, seq uint64
	events        int64
}

func startWitness(s *system) *witness {
	w := &witness{heads: map[string][]sighting{}}
	info, err := s.st.Info(s.t.Context(), s.st.Snapshots.Stream)
	testbed.Check(s.t, err)
	info.Config.RePublish = &jetstream.RePublish{Source: "$KV." + s.st.Snapshots.Name + ".session.>", Destination: "witness.>"}
	testbed.Eventually(s.t, func() bool {
		_, err := s.st.JS.UpdateStream(s.t.Context(), info.Config)
		return err == nil
	}, "the bucket to republish")
	for _, node := range s.servers {
		_, err := testbed.Connect(s.t, node.URL).Subscribe("witness.>", w.see)
		testbed.Check(s.t, err)
	}
	return w
}

func (w *witness) see(msg *nats.Msg) {
	if strings.Contains(msg.Subject, doomedPrefix) { // a deletion is the one thing that may take a head back
		return
	}
	r, _, _ := store.Stamped(msg)
	w.mu.Lock()
	defer w.mu.Unlock()
	heads := w.heads[msg.Subject]
	i, known := slices.BinarySearchFunc(heads, r.Seq, func(s sighting, revision uint64) int { return cmp.Compare(s.revision, revision) })
	if known {
		return
	}
	var head snapshot.Head
	if err := jsonx.Unmarshal(msg.Data, &head); err != nil || head.Generation != 1 {
		// A worker mends a missing page by rebuilding, which would hide the loss from every other check.
		w.violation = cmp.Or(w.violation, fmt.Sprintf("%s was rebuilt, or lost a part of its log: generation %d, %v", msg.Subject, head.Generation, err))
	}
	heads = slices.Insert(heads, i, sighting{r.Seq, head.Log.Seq, head.State.Hydration.EventCount})
	w.heads[msg.Subject] = heads
	w.seen++
	for i := max(i, 1); i < len(heads); i++ {
		if a, b := heads[i-1], heads[i]; b.seq < a.seq || b.events < a.events {
			w.violation = cmp.Or(w.violation, fmt.Sprintf("%s went backwards: %d events at revision %d, then %d at revision %d",
				head.SessionID, a.events, a.revision, b.events, b.revision))
		}
	}
}

func (w *witness) report() (seen int, violation string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.seen, w.violation
}
