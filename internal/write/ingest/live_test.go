package ingest_test

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/testkit/ingesttest"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/internal/write/ingest"
	"github.com/agentfold/agentfold/projection"
)

// liveLog stamps the log's time on events, and folds them as of now.
type liveLog struct {
	mu  sync.Mutex
	log ingesttest.Log
}

func (l *liveLog) Publish(ctx context.Context, events ...*envelope.Event) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range events {
		stored := e.Clone()
		stored.LoggedAt = time.Now()
		l.log.Events = append(l.log.Events, stored)
	}
	return ctx.Err()
}

func (l *liveLog) state() projection.State {
	_ = l.Publish(context.Background(), &envelope.Event{Type: envelope.ClockTick, EventID: "tick"})
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.log.State()
}

func TestTheLease(t *testing.T) {
	sample := lines(samples["claude"])
	half, rest := strings.Join(sample[:2], ""), strings.Join(sample[2:], "")
	const background = `{"type":"assistant","message":{"content":[{"type":"tool_use","id":"t","name":"Agent"}]}}
{"type":"system","subtype":"task_started","task_id":"a","tool_use_id":"t","is_backgrounded":true}
`
	options := claudeOptions(projection.DefaultLease)
	bubble := func(name string, test func(t *testing.T, log *liveLog, status func(projection.Status))) {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var log liveLog
				test(t, &log, func(want projection.Status) {
					t.Helper()
					synctest.Wait()
					same(t, "status", log.state().Runtime.Status, want)
				})
			})
		})
	}
	run := func(t *testing.T, log *liveLog, options ingest.Options, input io.Reader) {
		if _, err := ingest.Run(t.Context(), input, log, options); err != nil {
			t.Error(err)
		}
	}
	bubble("is renewed while a pipe is quiet, and lost when it ends in mid-turn", func(t *testing.T, log *liveLog, status func(projection.Status)) {
		reader, writer := io.Pipe()
		go run(t, log, options, reader)
		_, _ = io.WriteString(writer, half)
		for range 9 {
			time.Sleep(projection.DefaultLease / 2)
			status(projection.Running)
		}
		writer.Close()
		status(projection.Stale)
	})
	bubble("lapses for a file, which can grow and go on", func(t *testing.T, log *liveLog, status func(projection.Status)) {
		options := options
		options.Growing = true
		run(t, log, options, strings.NewReader(half))
		status(projection.Running)
		time.Sleep(projection.DefaultLease)
		status(projection.Stale)
		run(t, log, options, strings.NewReader(half+rest))
		ingesttest.Expect(t, log.state(), "turn completed\nassistant final \"REPLY <é>\"\nstatus completed")
	})
	bubble("is released by a clean end, and the next process's loss is its own", func(t *testing.T, log *liveLog, status func(projection.Status)) {
		run(t, log, options, strings.NewReader(half+background+rest))
		time.Sleep(3 * projection.DefaultLease)
		status(projection.Completed)
		run(t, log, options, strings.NewReader(strings.ReplaceAll(half, "REPLY", "NEXT")))
		status(projection.Stale)
		same(t, "the subagent runs", strings.Contains(ingesttest.Outline(log.state()), "subagent t running"), true)
	})
	bubble("is lost by a process that dies before its first line", func(t *testing.T, log *liveLog, _ func(projection.Status)) {
		options := options
		options.Prompt = "Hi"
		run(t, log, options, strings.NewReader(""))
		ingesttest.Expect(t, log.state(), "turn interrupted\nuser final \"Hi\"\nstatus stale")
	})
}

func TestFollow(t *testing.T) {
	path := filepath.Join(t.TempDir(), "run.jsonl")
	run := func(reply string) string { return strings.ReplaceAll(samples["claude"], "REPLY", reply) }
	write := func(path, text string) { testbed.Check(t, os.WriteFile(path, []byte(text), 0o600)) }
	var log liveLog
	shows := func(want ...string) {
		t.Helper()
		testbed.Eventually(t, func() bool {
			state := log.state()
			var got []string
			for _, part := range state.Messages {
				got = append(got, strings.TrimSuffix(part.Text, " <é>"))
			}
			return strings.Join(append(got, string(state.Runtime.Status)), " ") == strings.Join(want, " ")
		}, want)
	}
	first := run("one")
	cut := strings.LastIndex(first, "é") + 1 // in the middle of a line, and of a character
	write(path, first[:cut])
	ctx, cancel := context.WithCancel(t.Context())
	var following sync.WaitGroup
	defer following.Wait()
	defer cancel()
	following.Go(func() {
		result, err := ingest.Follow(ctx, path, &log, claudeOptions(time.Hour))
		if err != nil || result.BadLines > 0 {
			t.Errorf("%+v, %v", result, err)
		}
	})
	shows("one", "running")

	file, err := os.OpenFile(path, os.O_APPEND|os.O_WRONLY, 0)
	testbed.Check(t, err)
	_, err = file.WriteString(first[cut:] + `{"type":"half`)
	testbed.Check(t, err)
	file.Close()
	shows("one", "completed")

	write(path, run("two"))
	shows("one", "two", "completed")

	write(path, run("three and longer"))
	shows("one", "two", "three and longer", "completed")

	testbed.Check(t, os.Remove(path))
	write(path+".new", run("three and longer")+run("four")+`{"type":"half`)
	testbed.Check(t, os.Rename(path+".new", path))
	shows("one", "two", "three and longer", "four", "completed")
}
