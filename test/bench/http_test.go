package bench

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

var web = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64, DisableCompression: true}}

func call(method, url string, body []byte) ([]byte, error) {
	request, err := http.NewRequest(method, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := web.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= 300 {
		err = fmt.Errorf("%s: %s: %.200s", url, response.Status, reply)
	}
	return reply, err
}

func awaitOK(b *testing.B, url string) {
	testbed.Eventually(b, func() bool {
		_, err := call(http.MethodGet, url, nil)
		return err == nil
	}, url)
}

const (
	batchEvents = 100
	connections = 20
)

// post sends a workload in batches of one session's events. Each connection serves its share of the sessions in turn.
func post(b *testing.B, w *workload, request func(session int, lines [][]byte) (url string, body []byte)) func() {
	type batch struct {
		url  string
		body []byte
	}
	lines := w.lines()
	var batches [connections][]batch
	for i := 0; i < len(w.events); i += batchEvents {
		for session := range w.sessions {
			url, body := request(session, lines[session%2][i:min(i+batchEvents, len(w.events))])
			batches[session%connections] = append(batches[session%connections], batch{url, body})
		}
	}
	return func() {
		var wg sync.WaitGroup
		for _, share := range batches {
			wg.Go(func() {
				for _, next := range share {
					if reply, err := call(http.MethodPost, next.url, next.body); err != nil || bytes.Contains(reply, []byte(`"error"`)) {
						b.Errorf("%.200s %v", reply, err)
						return
					}
				}
			})
		}
		wg.Wait()
	}
}

func BenchmarkPublishHTTP(b *testing.B) {
	w := newWorkload(500, tokenStream(scaled(3000)))
	baseline, against := centrifugo(b, w)
	d := withWorker(deploy(b, ""))
	defer d.stop()
	_, gateway := d.start("gateway")
	send := post(b, w, func(session int, lines [][]byte) (string, []byte) {
		return gateway + "/v1/sessions/" + sessionName(session) + "/events", bytes.Join(lines, []byte("\n"))
	})
	ours := d.toCommit(w, send)
	d.verify(w)
	report("Publish to snapshot, HTTP batches of 100", ours, "/s", against, baseline, ">= 1.5x")
}

// centrifugo publishes the same batches to Centrifugo.
func centrifugo(b *testing.B, w *workload) (float64, string) {
	process, base := startCentrifugo(b)
	if process == nil {
		return 0, "centrifugo is not installed"
	}
	defer process.Kill()
	return rate(w.total(), post(b, w, func(session int, lines [][]byte) (string, []byte) {
		body := []byte(`{"commands":[`)
		for _, line := range lines {
			body = fmt.Appendf(body, `{"publish":{"channel":%q,"data":%s}},`, sessionName(session), line)
		}
		return base + "/api/batch", append(body[:len(body)-1], "]}"...)
	})), "Centrifugo"
}

// openStream opens an event stream as a browser does, offering gzip, and counts the bytes of its body as they come.
func openStream(b *testing.B, request *http.Request, received *atomic.Int64) io.ReadCloser {
	request.Header.Set("Accept-Encoding", "gzip")
	response, err := web.Do(request) //nolint:bodyclose // the caller does
	testbed.Check(b, err)
	var body io.Reader = counting{response.Body, received}
	if response.Header.Get("Content-Encoding") == "gzip" {
		body, err = gzip.NewReader(body)
		testbed.Check(b, err)
	}
	return struct {
		io.Reader
		io.Closer
	}{body, response.Body}
}

type counting struct {
	io.Reader
	bytes *atomic.Int64
}

func (c counting) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.bytes.Add(int64(n))
	return n, err
}
