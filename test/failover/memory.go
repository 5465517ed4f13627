//go:build linux

package main

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

const turnEvents = 25

// turn is one message with a turn that stays open under a lease, so that the worker must also remember a deadline.
func turn(n int) (message []byte) {
	count := 0
	add := func(eventType, members string) {
		count++
		message = fmt.Appendf(message, `{"eventId":"t%d#%d","type":%q,"turnId":"t%[1]d",%[4]s}`+"\n", n, count, eventType, members)
	}
	add("lease.renewed", `"payload":{"ttlMs":3600000}`)
	add("turn.submitted", `"payload":{"text":"Find out why the build fails, and fix it."}`)
	add("turn.started", `"payload":{}`)
	add("tool.started", fmt.Sprintf(`"toolCallId":"c%d","payload":{"name":"bash","input":{"command":"make test"}}`, n))
	add("tool.result", fmt.Sprintf(`"toolCallId":"c%d","payload":{"output":%q}`, n, strings.Repeat("a line of output\n", 50)))
	for range turnEvents - 4 {
		add("model.delta", `"payload":{"delta":"a token "}`)
	}
	return message
}

func memory(t testing.TB) {
	node := testbed.Standalone(t, "")
	st := node.Store()
	worker := testbed.Start(t, node.Env(), "worker")
	fmt.Printf("\nOne worker with default settings, %d sessions, each with a turn of %d events and a lease\n", *stored, turnEvents)
	for n, name := range []string{"after their first turn", "after a second turn, from snapshots"} {
		start, message := time.Now(), turn(n)
		g, ctx := errgroup.WithContext(t.Context())
		g.SetLimit(64)
		for i := range *stored {
			g.Go(func() error {
				_, err := st.Append(ctx, fmt.Sprint("tenant.session-", i), "", message)
				return err
			})
		}
		testbed.Check(t, g.Wait())
		for i := range *stored {
			testbed.Eventually(t, func() bool {
				var summary snapshot.Summary
				value, _, _ := st.Sessions.Get(t.Context(), subjects.SessionKey(fmt.Sprint("tenant.session-", i)))
				return jsonx.Unmarshal(value, &summary) == nil && summary.EventCount == int64(n+1)*turnEvents
			}, "session", i, "to be listed with its events")
		}
		fmt.Printf("%-36s peak resident memory %d MiB (target 512), in %s\n", name, peakMiB(t, worker), time.Since(start).Round(time.Second))
	}
}

func peakMiB(t testing.TB, p *testbed.Process) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Cmd.Process.Pid))
	testbed.Check(t, err)
	kib, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	testbed.Check(t, err)
	return kib >> 10
}
