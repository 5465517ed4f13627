package gateway

import (
	"bufio"
	"compress/gzip"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

// viewAs names its encodings, which keeps net/http from asking for gzip and decoding it unseen.
func (d door) viewAs(accepted, want string) *viewer {
	d.t.Helper()
	response := d.with("Accept-Encoding", accepted).open(http.MethodGet, pathOf("s", "/stream"), nil)
	d.t.Cleanup(func() { _ = response.Body.Close() })
	if got := response.Header.Get("Content-Encoding"); response.StatusCode != http.StatusOK || got != want {
		d.t.Fatalf("accepting %q gave %s with the encoding %q", accepted, response.Status, got)
	}
	if want == "" {
		return newViewer(response)
	}
	text, err := gzip.NewReader(response.Body)
	testbed.Check(d.t, err)
	return &viewer{response.Body, bufio.NewReader(text)}
}

func TestCompressedStreamHasThePlainOnesFramesAsTheyCome(t *testing.T) {
	r := newRig(t)
	// When a fold is replaced, each viewer resumes from its own cursor and may get other frames. That happens only once
	// the fold has doubled, so the session starts out larger than all that follows.
	for i := range 4 {
		r.publish("s", deltaLine(fmt.Sprint("start", i), strings.Repeat("a", 400<<10)))
	}
	g := r.gateway(Config{})
	plain, compressed := g.viewAs("identity", ""), g.viewAs("br, gzip;q=0.5", "gzip")
	// Nothing more is published until both have the frame, so one that the compressor held back would never come.
	sameUntil := func(text string) {
		t.Helper()
		for seen := false; !seen; {
			want, err := plain.next()
			testbed.Check(t, err)
			if got, err := compressed.next(); err != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("got %.300q, %v\nwant %.300q", got, err, want)
			}
			seen = strings.Contains(string(want.data), text)
		}
	}
	sameUntil(`"state"`)

	// The sizes lie on both sides of a short write's, of the history's and of a deflate block's, and together they fill the history often.
	sizes := []int{0, 1, shortWrite / 2, shortWrite, 3000, patchHistory, 2, 5 * patchHistory, 3, 100 << 10}
	for i := range 4 * len(sizes) {
		var text strings.Builder
		for n := i; text.Len() < sizes[i%len(sizes)]; n++ {
			fmt.Fprint(&text, "wörd ", n%500)
		}
		end := fmt.Sprintf("(%d)", i)
		r.publish("s", deltaLine(i, text.String()+end))
		sameUntil(end)
	}

	g.stop()
	compressed.ends(t) // which checks the length and the checksum
}

func TestStreamIsPlainUnlessGzipIsAccepted(t *testing.T) {
	g := newRig(t).gateway(Config{})
	for accepted, want := range map[string]string{"gzip": "gzip", "deflate, gzip; q=1.0": "gzip", "br": "", "gzip;q=0": "", "gzip; q=0.0, br": ""} {
		g.viewAs(accepted, want).until(t, `"state"`)
	}
}
