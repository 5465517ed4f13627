//go:build unix

package faults

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/agentfold/agentfold/internal/state/erase"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/internal/worker/ops"
)

// doomedPrefix starts the ids of the sessions that are made to be deleted.
const doomedPrefix = "doomed."

// doomed makes sessions with a text of their own in every stream, and deletes them.
type doomed struct {
	t      *testing.T
	st     *store.Store
	random *rand.Rand

	made    int
	live    []string
	deleted []string // the texts of the sessions whose deletion was recorded
}

func textOf(session string) string { return "<text of " + session + ">" }

// add makes a session, whose last upload through the server at url is cut short. A full store may refuse any part of it.
// After any other error a write may still be on its way, and could come after a deletion, so the session is left alone.
func (d *doomed) add(url string) error {
	d.made++
	ctx, id := d.t.Context(), fmt.Sprint(doomedPrefix, d.made)
	text := strings.Repeat(textOf(id), 4000)
	_, err := d.st.Append(ctx, id, "", fmt.Appendf(nil, `{"eventId":"p","type":"prompt.sent","payload":{"text":%q}}`, textOf(id)))
	if err != nil {
		return err
	}
	if err = d.st.PutObject(ctx, id, "big", fmt.Appendf(nil, `{"text":%q}`, text)); err == nil {
		_, err = d.st.Append(ctx, id, "", fmt.Appendf(nil, `{"eventId":"a","type":"model.completed","payloadRef":"big"}
			{"eventId":"b","type":"model.completed","payload":{"text":%q}}`, text))
	}
	if err == nil {
		err = testbed.InterruptUpload(d.t, url, id, []byte(text))
	}
	if err == nil || errors.Is(err, store.ErrFull) {
		d.live = append(d.live, id)
	}
	return err
}

// delete records the deletion of the oldest session. It then leaves the rest to the workers, or is cut short while it does that.
func (d *doomed) delete() {
	if len(d.live) == 0 || ops.RequestDelete(d.t.Context(), d.st, d.live[0]) != nil {
		return
	}
	if d.random.IntN(2) == 0 {
		ctx, cancel := context.WithTimeout(d.t.Context(), time.Duration(d.random.IntN(50))*time.Millisecond)
		_ = ops.Delete(ctx, d.st, d.live[0])
		cancel()
	}
	d.deleted, d.live = append(d.deleted, textOf(d.live[0])), d.live[1:]
}

// check searches every stream for the deleted sessions' texts.
func (d *doomed) check() {
	if len(d.deleted) == 0 {
		d.t.Fatal("no session was deleted")
	}
	found := map[string]int{}
	testbed.Eventually(d.t, func() bool {
		time.Sleep(200 * time.Millisecond)
		clear(found)
		maps.Copy(found, testbed.Search(d.t, d.st, d.deleted...))
		pending, err := erase.Unfinished(d.t.Context(), d.st)
		return len(found) == 0 && len(pending) == 0 && err == nil
	}, "the deleted texts to go from", found)
	d.t.Logf("%d sessions deleted, each with an interrupted upload unless the store was full", len(d.deleted))
}

// machine is one serve that is killed and started again, with a session that must keep all that was acknowledged.
type machine struct {
	doomed
	served *testbed.Served
	env    []string
	acked  int64
}

func startMachine(t *testing.T, env ...string) *machine {
	if testing.Short() {
		t.Skip("it fills a store several times")
	}
	m := &machine{env: append(env, "AGENTFOLD_NATS_LISTEN="+testbed.FreeAddr(t))}
	m.served = testbed.Serve(t, m.env)
	m.doomed = doomed{t: t, st: testbed.StoreAt(t, m.served.NATS), random: rand.New(rand.NewPCG(*seed, 3))}
	return m
}

func (m *machine) publish(ctx context.Context, bytes int) error {
	event := fmt.Appendf(nil, `{"eventId":"e%d","type":"model.completed","payload":{"text":%q}}`, m.acked, strings.Repeat("k", bytes))
	_, err := m.st.Append(ctx, "kept", "", event)
	if err == nil {
		m.acked++
	}
	return err
}

// fill publishes until not even a small event fits.
func (m *machine) fill() {
	var err error
	for err == nil {
		err = m.add(m.served.NATS)
	}
	for bytes := 64 << 10; errors.Is(err, store.ErrFull) && bytes > 0; bytes /= 4 {
		for err = nil; err == nil; {
			err = m.publish(m.t.Context(), bytes)
		}
	}
	if !errors.Is(err, store.ErrFull) {
		m.t.Fatal(err)
	}
}

// empty deletes some sessions, kills serve in the middle of that, and waits until publishing works again.
func (m *machine) empty(sessions int) {
	killAt := m.random.IntN(sessions)
	for i := range sessions {
		if m.delete(); i == killAt {
			m.served.Kill()
			m.served = testbed.Serve(m.t, m.env)
		}
	}
	testbed.Eventually(m.t, func() bool { return m.publish(m.t.Context(), 1000) == nil }, "publishing to resume")
}

func (m *machine) check() {
	m.doomed.check()
	testbed.Check(m.t, sessions.Await(m.t.Context(), m.st, "kept"))
	head, err := sessions.Read(m.t.Context(), m.st, "kept")
	if testbed.Check(m.t, err); head.State.Hydration.EventCount != m.acked || len(head.State.Diagnostics) > 0 {
		m.t.Errorf("%d events of %d, %+v", head.State.Hydration.EventCount, m.acked, head.State.Diagnostics)
	}
	testbed.Output(m.t, m.served.Env(), "", "verify", "kept")
}

func TestFaultsOfAFullStore(t *testing.T) {
	t.Parallel()
	m := startMachine(t, "AGENTFOLD_DATA_DIR="+t.TempDir(), "AGENTFOLD_MAX_STORE=6MiB")
	for range max(2, *faults/20) {
		m.fill()
		m.empty(len(m.live))
		m.check()
	}
}

func TestFaultsOfAFullDisk(t *testing.T) {
	testbed.Slow(t, "it fills a disk several times")
	t.Parallel()
	disk := testbed.SmallDisk(t, 64)
	m := startMachine(t, "AGENTFOLD_DATA_DIR="+filepath.Join(disk, "data"))
	// The default limit comes first, also when deletions have left holes in the files.
	m.fill()
	m.random.Shuffle(len(m.live), func(i, j int) { m.live[i], m.live[j] = m.live[j], m.live[i] })
	m.empty(len(m.live) * 2 / 3)
	m.fill()
	m.empty(len(m.live) - 3)
	m.check()

	// Another program fills the disk, with deletions under way.
	m.delete()
	other := filepath.Join(disk, "other")
	if os.WriteFile(other, make([]byte, 64<<20), 0o600) == nil {
		t.Fatal("the disk is not full")
	}
	testbed.Eventually(t, func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, _ = m.st.Append(ctx, "other", "", make([]byte, 64<<10))
		return m.served.Exited()
	}, "serve to exit")
	if code := m.served.Wait(); code != 1 || !strings.Contains(m.served.Stderr(), "free disk space") {
		t.Fatalf("exit code %d", code)
	}
	testbed.Check(t, os.Remove(other))
	m.served = testbed.Serve(t, m.env)
	m.empty(len(m.live))
	m.check()
}
