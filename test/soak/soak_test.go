//go:build unix

// Package soak creates, uses and expires sessions for a long time, and checks that nothing keeps growing.
//
//	go test ./test/soak -v -timeout 1h -length 30m
package soak

import (
	"flag"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

var length = flag.Duration("length", 0, "how long the soak lasts, at least 3m; without this it is skipped")

const mib = 1 << 20

// A gauge has levelled off if its peak in the last third of the run is within a tenth, plus its noise, of its peak in the
// middle third. Whatever grows steadily from the start is half as much again by then.
var gauges = []struct {
	name        string
	unit, noise float64
}{
	{"messages", 1, 100}, {"keys", 1, 50}, {"stored MiB", mib, 2 * mib},
	{"disk MiB", mib, 8 * mib}, // NATS does not compact the file that a stream is writing, of up to 8 MiB
	{"memory MiB", mib, 16 * mib}, {"goroutines", 1, 30}, {"consumers", 1, 3},
}

type soak struct {
	*testing.T
	http, dir string
	st        *store.Store
}

func TestEverythingLevelsOff(t *testing.T) {
	if *length == 0 {
		t.Skip("pass -length to run it")
	}
	if *length < 3*time.Minute {
		t.Fatal("-length must be at least 3m, or the first sessions have not expired when measuring starts")
	}
	retention, dir := max(*length/30, 10*time.Second), t.TempDir()
	served := testbed.Serve(t, []string{"AGENTFOLD_DATA_DIR=" + dir, "AGENTFOLD_RETENTION=" + retention.String(), "AGENTFOLD_LOG_LEVEL=warn"})
	s := &soak{t, served.HTTP, dir, testbed.StoreAt(t, served.NATS)}

	var peaks [3][7]float64
	start, sessions := time.Now(), 0
	for tick := time.Tick(time.Second); time.Since(start) < *length; <-tick {
		third := min(3*time.Since(start) / *length, 2)
		s.use(sessions)
		if sessions++; sessions%5 == 0 {
			for i, value := range s.sample() {
				peaks[third][i] = max(peaks[third][i], value)
			}
		}
	}
	t.Logf("%d sessions in %s, retention %s, %.0f s of CPU; the peaks of each third:", sessions, *length, retention, s.metric("process_cpu_seconds_total"))
	for i, g := range gauges {
		t.Logf("%-12s %8.0f %8.0f %8.0f", g.name, peaks[0][i]/g.unit, peaks[1][i]/g.unit, peaks[2][i]/g.unit)
		if peaks[2][i] > 1.1*peaks[1][i]+g.noise || peaks[2][i] == 0 {
			t.Errorf("%s did not level off", g.name)
		}
	}
	if code := served.Stop(); code != 0 || strings.Contains(served.Stderr(), `"ERROR"`) {
		t.Errorf("serve logged an error, or exited with %d", code)
	}
}

// use gives one session a prompt, a viewer, a streamed reply, an inbox reader and a read mark. Some also get pages, a
// stored payload, or an upload that is abandoned.
func (s *soak) use(n int) {
	path := fmt.Sprint("/v1/sessions/s", n)
	s.call(http.MethodPost, path+"/inbox", `{"kind":"prompt","text":"go on"}`)
	viewer, err := http.Get(s.http + path + "/stream")
	testbed.Check(s.T, err)
	defer viewer.Body.Close()
	s.call(http.MethodGet, path+"/inbox", "")
	events := []string{`{"eventId":"start","type":"turn.started"}`}
	words := 20
	if n%10 == 0 {
		words = 300
	}
	for i := range 40 {
		events = append(events, fmt.Sprintf(`{"eventId":"d#%d","type":"model.delta","payload":{"messageId":"m%d","delta":%q}}`, i+1, i/4, strings.Repeat("word ", words)))
	}
	if n%30 == 0 {
		events = append(events, fmt.Sprintf(`{"eventId":"big","type":"tool.result","toolCallId":"c","payload":{"output":%q}}`, strings.Repeat("x", 1100<<10)))
		_, err := s.st.JS.Publish(s.Context(), fmt.Sprint("$O.agent_objects.C.abandoned", n), make([]byte, 100<<10))
		testbed.Check(s.T, err)
	}
	for batch := range slices.Chunk(append(events, `{"eventId":"end","type":"turn.completed"}`), 15) {
		s.call(http.MethodPost, path+"/events", strings.Join(batch, "\n"))
	}
	s.call(http.MethodGet, path, "")
	testbed.Eventually(s.T, func() bool {
		return strings.Contains(s.call(http.MethodGet, "/v1/sessions?limit=5", ""), fmt.Sprintf(`"s%d"`, n))
	}, path, "to be listed")
	s.call(http.MethodPost, path+"/read", "{}")
}

func (s *soak) call(method, path, body string) string {
	request, err := http.NewRequestWithContext(s.Context(), method, s.http+path, strings.NewReader(body))
	testbed.Check(s.T, err)
	response, err := http.DefaultClient.Do(request)
	testbed.Check(s.T, err)
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode >= 300 {
		s.Fatalf("%s %s: %s %.200s %v", method, path, response.Status, reply, err)
	}
	return string(reply)
}

func (s *soak) metric(name string) float64 {
	match := regexp.MustCompile(`(?m)^` + name + ` (\S+)$`).FindStringSubmatch(s.call(http.MethodGet, "/metrics", ""))
	if match == nil {
		s.Fatal("there is no metric", name)
	}
	value, err := strconv.ParseFloat(match[1], 64)
	testbed.Check(s.T, err)
	return value
}

// sample returns the gauges' values, in their order.
func (s *soak) sample() []float64 {
	var messages, keys, stored, disk, consumers float64
	for _, stream := range s.st.Streams() {
		info, err := s.st.Info(s.Context(), stream)
		testbed.Check(s.T, err)
		messages, keys = messages+float64(info.State.Msgs), keys+float64(info.State.NumSubjects)
		stored, consumers = stored+float64(info.State.Bytes), consumers+float64(info.State.Consumers)
	}
	_ = filepath.Walk(s.dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() { // the server removes files meanwhile
			disk += float64(info.Size())
		}
		return nil
	})
	return []float64{messages, keys, stored, disk, s.metric("process_resident_memory_bytes"), s.metric("go_goroutines"), consumers}
}
