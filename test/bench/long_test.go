package bench

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
)

// eventsPerCommit is that of a session that streams for hours.
const eventsPerCommit = 100

// advance folds and commits some events as a worker does, and returns the time that each of the two took.
func (d *deployment) advance(s *sessions.Writer, lines [][]byte) (fold, commit time.Duration) {
	ctx, id := d.Context(), s.Head().SessionID
	for chunk := range slices.Chunk(lines, eventsPerCommit) {
		d.check(errorOf(d.st.Append(ctx, id, "", bytes.Join(chunk, []byte("\n")))))
	}
	d.check(eventlog.Read(ctx, d.st, id, s.Coverage().Seq, func(m envelope.Message) (err error) {
		if fold += timed(func() { err = s.Apply(ctx, m) }); err == nil {
			commit += timed(func() { err = s.Commit(ctx) })
		}
		return err
	}))
	return fold, commit
}

func (d *deployment) resume(id string) *sessions.Writer {
	s, err := sessions.Resume(d.Context(), d.st, id, sessions.Hooks{})
	d.check(err)
	return s
}

func BenchmarkLongSession(b *testing.B) {
	const measured, rounds = 1000, 40 // events, of each of several sessions' worth
	long := scaled(1_000_000)
	d := deploy(b, "")
	defer d.stop()
	lines := newWorkload(2, tokenStream(long+rounds*measured)).lines()[1] // UUIDs, which cost most
	grown := func(id string, events int) *sessions.Writer {
		s := d.resume(id)
		d.advance(s, lines[:events])
		return s
	}
	big := grown("long", long)
	var folds, commits [2][]float64
	for round := range rounds {
		for i, run := range []struct {
			s    *sessions.Writer
			from int
		}{{big, long + round*measured}, {grown(sessionName(round), 1000), 1000}} {
			fold, commit := d.advance(run.s, lines[run.from:run.from+measured])
			folds[i], commits[i] = append(folds[i], fold.Seconds()*1e6/measured), append(commits[i], commit.Seconds()*1e6/(measured/eventsPerCommit))
		}
	}
	report("Fold, per event, after 1,000,000", percentile(folds[0], 50), "µs", "after 1,000", percentile(folds[1], 50), "<= 1.5x")
	report("Commit, after 1,000,000 events", percentile(commits[0], 50), "µs", "after 1,000", percentile(commits[1], 50), "<= 1.5x")

	grown("short", 1000)
	lines = nil
	runtime.GC()
	d.restored()
}

// restored times what a process does first with a session that it does not have in memory.
func (d *deployment) restored() {
	ctx := d.Context()
	_, gateway := d.start("gateway")
	publish := func(id, rest string) {
		d.check(errorOf(d.st.Append(ctx, id, "", fmt.Appendf(nil, `{"eventId":%q,%s}`, rand.Text(), rest))))
	}
	commit := func(id string) {
		s := d.resume(id)
		d.check(s.Advance(ctx, nil))
		d.check(s.Commit(ctx))
	}
	view := func(id, until string) time.Duration {
		request, err := http.NewRequest(http.MethodGet, gateway+"/v1/sessions/"+id+"/stream", nil)
		d.check(err)
		start := time.Now()
		body := openStream(d.B, request, new(atomic.Int64))
		defer body.Close()
		for frames := bufio.NewReader(body); ; {
			line, err := frames.ReadString('\n')
			if d.check(err); strings.Contains(line, until) {
				return time.Since(start)
			}
		}
	}
	compare := func(what, target string, measure func(id string) time.Duration) {
		var long, short []float64
		for range 41 {
			long, short = append(long, milliseconds(measure("long"))), append(short, milliseconds(measure("short")))
		}
		report(what+", after 1,000,000 events", percentile(long, 50), "ms", "after 1,000", percentile(short, 50), target)
	}
	compare("First screen", "<= 2x", func(id string) time.Duration { return view(id, `"messages":[{`) })
	compare("Restore, fold an event and commit", "<= 3x", func(id string) time.Duration {
		publish(id, `"type":"model.delta","payload":{"delta":"more"}`)
		return timed(func() { commit(id) })
	})
	compare("A new viewer sees an event that no head has", "<= 3x", func(id string) time.Duration {
		text := rand.Text()
		publish(id, `"type":"model.delta","payload":{"delta":"`+text+`"}`)
		defer commit(id)
		return view(id, text)
	})
	compare("An answer", "<= 3x", func(id string) time.Duration {
		action := rand.Text()
		publish(id, `"type":"action.required","actionId":"`+action+`"`)
		commit(id)
		defer commit(id)
		return timed(func() { d.check(errorOf(d.client.Answer(ctx, id, action, client.Answer{Decision: client.Allow}))) })
	})
}
