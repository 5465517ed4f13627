//go:build unix

package testbed

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/internal/storage/store"
)

// Search counts, by stream, the messages on the server that hold one of some texts.
func Search(t testing.TB, st *store.Store, texts ...string) map[string]int {
	t.Helper()
	var streams []string
	Eventually(t, func() bool { // a cluster that is electing its leader leaves the request unanswered
		names := st.JS.StreamNames(t.Context())
		streams = nil
		for name := range names.Name() {
			streams = append(streams, name)
		}
		return names.Err() == nil
	}, "the names of the streams")
	found := map[string]int{}
	for _, stream := range streams {
		Check(t, st.Scan(t.Context(), store.Reader{Stream: stream, Handle: func(r *store.Record) error {
			for _, text := range texts {
				if bytes.Contains(r.Data, []byte(text)) {
					found[stream]++
					break
				}
			}
			return nil
		}}))
	}
	return found
}

// InterruptUpload stores a payload's chunks through one server, and hangs up before the upload can finish or clean up.
func InterruptUpload(t testing.TB, url, session string, data []byte) error {
	proxy := NewProxy(t, url)
	proxy.HoldAt("HPUB $O.agent_objects.M.")
	nc, err := nats.Connect(proxy.URL, nats.NoReconnect())
	if err != nil {
		return err
	}
	defer nc.Close()
	defer proxy.Cut()
	st, err := store.Bind(nc, "", "")
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	failed := make(chan error, 1)
	go func() { failed <- st.PutObject(ctx, session, "interrupted", data) }()
	Eventually(t, func() bool { return proxy.Held() || len(failed) > 0 }, "the upload")
	if len(failed) > 0 {
		return <-failed
	}
	return nil
}

// SmallDisk returns a directory on a tmpfs of a size, or skips the test if it cannot mount one. The mount is private to a
// process of its own, and so ends with the test, however that ends.
func SmallDisk(t testing.TB, mib int) string {
	t.Helper()
	dir := t.TempDir()
	script := fmt.Sprintf(`mount -t tmpfs -o size=%dm tmpfs "$0" && echo mounted && exec sleep 86400`, mib)
	if _, err := exec.LookPath("unshare"); err != nil {
		t.Skip("cannot mount a tmpfs:", err)
	}
	holder := StartCmd(t, exec.Command("unshare", "--mount", "sh", "-c", script, dir))
	Eventually(t, func() bool { return holder.Exited() || strings.Contains(holder.Stdout(), "mounted") }, "the mount")
	if holder.Exited() {
		t.Skip("cannot mount a tmpfs:", holder.Stderr())
	}
	return fmt.Sprintf("/proc/%d/root%s", holder.Cmd.Process.Pid, dir)
}
