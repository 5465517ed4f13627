package gateway

import (
	"bufio"
	"compress/gzip"
	"fmt"
	"net/http"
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

func TestCompressedStreamDeliversEachFrameAsItComes(t *testing.T) {
	r := newRig(t)
	g := r.gateway(Config{})
	compressed := g.viewAs("br, gzip;q=0.5", "gzip")
	compressed.until(t, `"state"`)

	// The sizes lie on both sides of a short write's, of the history's and of a deflate block's, and together they fill the history often.
	sizes := []int{0, 1, shortWrite / 2, shortWrite, 3000, patchHistory, 2, 5 * patchHistory, 3, 100 << 10}
	for i := range 4 * len(sizes) {
		var text strings.Builder
		for n := i; text.Len() < sizes[i%len(sizes)]; n++ {
			fmt.Fprint(&text, "wörd ", n%500)
		}
		fmt.Fprintf(&text, "(%d)", i)
		r.publish("s", deltaLine(i, text.String()))
		// Nothing more is published until the frame is here, so one that the compressor held back would never come.
		compressed.until(t, text.String())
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
