package client_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/testkit/eventgen"
)

func TestTheNextPageOfAReplayIsWhatAnotherClientWouldGive(t *testing.T) {
	r := newReading(t)
	for seed := range uint64(3) {
		r.id = fmt.Sprint("s", seed)
		random := rand.New(rand.NewPCG(seed, 9))
		cursor, pages := "", 0
		for messages := range slices.Chunk(eventgen.Messages(seed, eventgen.Session(seed, 600, eventgen.Options{Control: true}), true), 12) {
			var lines []string
			for _, m := range messages {
				lines = append(lines, string(m.Data))
			}
			if r.append(lines...); random.IntN(3) == 0 {
				r.commit()
			}
			for range 2 {
				request := client.ReplayRequest{Cursor: cursor, Limit: 1 + random.IntN(9)}
				other, err := client.New(r.st.Conn, client.Config{})
				r.check(err)
				want, err := other.Replay(r.ctx, r.id, request)
				r.check(err)
				got, _ := r.replay(request)
				if string(jsonx.Must(got)) != string(jsonx.Must(want)) {
					t.Fatalf("seed %d, after %q:\n got %s\nwant %s", seed, cursor, jsonx.Must(got), jsonx.Must(want))
				}
				if cursor = got.Cursor; got.More {
					pages++
				}
			}
		}
		if pages < 10 {
			t.Errorf("seed %d had only %d full pages", seed, pages)
		}
	}
}

// appendDeltas appends messages of 100 deltas, and returns the sequence of the last.
func (r *reading) appendDeltas(messages int) (seq uint64) {
	for m := range messages {
		var lines []string
		for i := range 100 {
			lines = append(lines, textDelta(100*m+i+1, "x"))
		}
		if seq = r.append(lines...); m%10 == 9 {
			r.commit()
		}
	}
	return seq
}

func TestPagingThroughAReplayReadsTheIndexOnce(t *testing.T) {
	r := newReading(t)
	r.appendDeltas(300)
	page, _ := r.replay(client.ReplayRequest{LastSeq: 22_000, Limit: 5})
	before := r.Conn().Stats().InMsgs
	if _, ids := r.replay(client.ReplayRequest{Cursor: page.Cursor, Limit: 3}); !slices.Equal(ids, []string{"22006", "22007", "22008"}) {
		t.Errorf("got %v", ids)
	}
	// The head and a few looks at the log; the index has a block for each commit.
	if read := r.Conn().Stats().InMsgs - before; read > 10 {
		t.Errorf("it read %d messages", read)
	}
}

func TestAReplayWhoseNextPageWasTrimmedSaysSo(t *testing.T) {
	r := newReading(t)
	last := r.appendDeltas(10)
	page, _ := r.replay(client.ReplayRequest{Limit: 150})
	r.check(r.st.Purge(r.ctx, r.st.NS.LogStream(), ">", last))
	if page, ids := r.replay(client.ReplayRequest{Cursor: page.Cursor}); !page.Gap || len(ids) != 100 {
		t.Errorf("%d events, and gap is %t", len(ids), page.Gap)
	}
}
