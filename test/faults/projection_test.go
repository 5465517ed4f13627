//go:build unix

package faults

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/consumer"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/state/projections"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/subjects"
)

// projectionVariable makes the test's own program a projection's worker, on the servers that it names.
const projectionVariable = "FAULTS_PROJECTION_URL"

// digest changes with any event that is lost, repeated, changed or out of order.
type digest struct {
	Events int64
	Sum    uint32
}

func (d *digest) add(id string, epoch int64, payload []byte) {
	d.Events, d.Sum = d.Events+1, crc32.Update(d.Sum, crc32.IEEETable, fmt.Appendf(nil, "%s %d %s", id, epoch, payload))
}

func runProjection(url string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	nc, err := nats.Connect(url, nats.MaxReconnects(-1), nats.ReconnectWait(100*time.Millisecond))
	if err != nil {
		return err
	}
	w, err := consumer.NewProjection(ctx, nc, consumer.Config{MemoryBytes: 1 << 20}, consumer.Projection[digest]{
		Name: "digest", Version: 1, Apply: func(d *digest, e consumer.Event) error {
			d.add(e.EventID, e.SessionEpoch, e.Payload)
			return nil
		},
	})
	if err != nil {
		return err
	}
	return w.Run(ctx)
}

// startProjection adds the workers of a user's projection, which get the same kinds of fault as the others.
func (s *system) startProjection() {
	for range 2 {
		w := &worker{link: s.newLink()}
		w.command = func() *exec.Cmd {
			cmd := exec.Command(os.Args[0])
			cmd.Env = testbed.Environ(s.t, projectionVariable+"="+w.link.url())
			return cmd
		}
		s.start(w)
		s.workers = append(s.workers, w)
	}
}

// checkProjection holds a session's state in the projection against a clean fold of its log.
func (r *trial) checkProjection(id string) {
	t, ctx := r.t, r.t.Context()
	var want, got digest
	testbed.Check(t, sessions.Blank(r.st, id, func(o *projection.Outcome) {
		if o.Verdict == projection.Applied {
			want.add(o.EventID, o.Epoch, o.Event.Payload)
		} else if o.Verdict == projection.Silent && o.Event.Type == envelope.SessionDeleted {
			want = digest{}
		}
	}).Advance(ctx, nil))
	var v projections.Value
	testbed.Eventually(t, func() bool {
		r.supervise()
		v, _, _ = projections.Read(ctx, r.st.Projection(subjects.Projection{Name: "digest", Version: 1}), id)
		return v.EventCount >= want.Events
	}, "the projection of", id, "to hold", want.Events, "events")
	if _ = json.Unmarshal(v.State, &got); got != want || v.Partial || v.Error != "" {
		t.Errorf("the projection of %s is %+v, and a clean fold gives %+v (partial: %v, error: %q)", id, got, want, v.Partial, v.Error)
	}
}
