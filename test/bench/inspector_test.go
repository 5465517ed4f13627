package bench

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"

	"testing"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

// BenchmarkInspector opens a session of a million events in Chromium, and streams 50 tokens a second into it.
func BenchmarkInspector(b *testing.B) {
	node, chromium := testbed.Need(b, "node"), testbed.Need(b, "chromium")
	testbed.NodeModules(b, "playwright-core")
	d := withWorker(deploy(b, ""))
	defer d.stop()
	_, gateway := d.start("gateway")
	w := newWorkload(1, tokenStream(scaled(1_000_000)))
	d.publish(w, d.open(w))
	d.await(w)

	cmd := exec.CommandContext(b.Context(), node, "inspector.js", chromium, gateway, sessionName(0), fmt.Sprint(scaled(20)))
	cmd.Stderr = os.Stderr
	output, err := cmd.Output()
	d.check(err)
	var figures struct {
		OpenMs    float64 `json:"openMs"`
		LongTasks float64 `json:"longTasks"`
		LongestMs float64 `json:"longestMs"`
	}
	d.check(jsonx.Unmarshal(output, &figures))
	search := timed(func() {
		_, err = call(http.MethodGet, gateway+"/v1/sessions/"+sessionName(0)+"/search?q=nowhere-to-be-found", nil)
	})
	d.check(err)
	report(fmt.Sprintf("Inspector: open a session of %d events", w.total()), figures.OpenMs, "ms", "", 0, "<= 1000 ms")
	report("Inspector: tasks over 50 ms at 50 tokens a second", figures.LongTasks, "tasks", fmt.Sprintf("the longest: %.0f ms", figures.LongestMs), 0, "0")
	report("Inspector: search all of that session", milliseconds(search), "ms", "", 0, "")
}
