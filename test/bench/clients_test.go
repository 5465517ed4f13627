package bench

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/testkit/packages"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

// BenchmarkClients has one process carry 200 sessions at 50 tokens a second, each with a viewer. A token's delay counts from
// when it was due, so a runtime that falls behind cannot hide that.
func BenchmarkClients(b *testing.B) {
	carry(b, "Python", packages.Python(b, "test/bench/tokens.py"))
	carry(b, "Node", packages.Node(b, "test/bench/tokens.js"))
}

func carry(b *testing.B, name string, program packages.Program) {
	const sessions = 200
	tokens := scaled(1000)
	d := withWorker(deploy(b, ""))
	defer d.stop()
	_, gateway := d.start("gateway")
	d.processes = append(d.processes, testbed.StartCmd(b, program.Command(testbed.Environ(b, "AGENTFOLD_GATEWAY_URL="+gateway))))

	ctx, cancel := context.WithTimeout(b.Context(), time.Duration(tokens)*20*time.Millisecond+testbed.Patience)
	defer cancel()
	dueTime := regexp.MustCompile(`\d{13};`)
	delays := make([][]float64, sessions)
	var viewers sync.WaitGroup
	for i := range sessions {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, gateway+"/v1/sessions/"+sessionName(i)+"/stream", nil)
		d.check(err)
		body := openStream(b, request, new(atomic.Int64))
		viewers.Go(func() {
			defer body.Close()
			lines, last := bufio.NewScanner(body), int64(0)
			for lines.Buffer(nil, 1<<20); len(delays[i]) < tokens && lines.Scan(); {
				for _, token := range dueTime.FindAll(lines.Bytes(), -1) {
					if due, _ := strconv.ParseInt(string(token[:13]), 10, 64); due > last { // a frame may repeat text
						delays[i], last = append(delays[i], milliseconds(time.Since(time.UnixMilli(due)))), due
					}
				}
			}
		})
	}
	for i := range sessions {
		_, err := d.client.Prompt(ctx, sessionName(i), client.Prompt{Text: strconv.Itoa(tokens)})
		d.check(err)
	}
	viewers.Wait()
	all := slices.Concat(delays...)
	if len(all) != sessions*tokens {
		b.Fatalf("%s: viewers got %d of %d tokens", name, len(all), sessions*tokens)
	}
	what := fmt.Sprintf("%s, %d sessions at 50 tokens/s: token to viewer", name, sessions)
	report(what+", p50", percentile(all, 50), "ms", "", 0, "")
	report(what+", p99", percentile(all, 99), "ms", "", 0, "< 250 ms")
}
