//go:build linux

package operator

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

// The gateway has the settings of deploy/kubernetes/gateway.yaml, and must stay under that container's limit.
func TestAGatewayStaysWithinItsMemoryOnEveryRoute(t *testing.T) {
	testbed.Slow(t, "it takes minutes")
	const limit, callers, events = 1 << 30, 32, 1_000_000
	server := testbed.Standalone(t, "")
	testbed.Start(t, server.Env(), "worker")
	gateway := testbed.Start(t, server.Env("AGENTFOLD_HTTP_ADDR=127.0.0.1:0", "GOMEMLIMIT=800MiB"), "gateway")
	base := gateway.Await(`(http://127\.0\.0\.1:\d+)\D`)
	call := func(method, path string, body io.Reader) int {
		request, _ := http.NewRequestWithContext(t.Context(), method, base+path, body)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return http.StatusServiceUnavailable // a refusal can close the connection under an upload
		}
		defer response.Body.Close()
		if _, err := io.Copy(io.Discard, response.Body); err != nil {
			t.Errorf("%s: %v", path, err)
		}
		return response.StatusCode
	}

	var batch strings.Builder
	for i := range events {
		fmt.Fprintf(&batch, `{"eventId":"%s",`, rand.Text())
		switch i % 20 {
		case 18:
			fmt.Fprintf(&batch, `"type":"tool.started","toolCallId":"c%d","payload":{"name":"Read","input":{"p":"a"}}}`, i/20)
		case 19:
			fmt.Fprintf(&batch, `"type":"tool.result","toolCallId":"c%d","payload":{"output":"ok"}}`, i/20)
		default:
			fmt.Fprintf(&batch, `"type":"model.delta","payload":{"delta":"word ","messageId":"m%d"}}`, i/20)
		}
		if batch.WriteByte('\n'); i%5000 == 4999 {
			call("POST", "/v1/sessions/long/events", strings.NewReader(batch.String()))
			batch.Reset()
		}
	}
	testbed.Eventually(t, func() bool {
		return strings.Contains(testbed.Run(t, server.Env(), "", "sessions", "--json").Stdout, fmt.Sprint(`"eventCount": `, events))
	}, "the long session is folded")

	text := strings.Repeat("x", 64<<20-1000)
	largest := func(int) io.Reader {
		return io.MultiReader(strings.NewReader(`{"eventId":"1","type":"tool.result","toolCallId":"c","payload":{"output":"`), strings.NewReader(text), strings.NewReader(`"}}`))
	}
	chat := func(i int) io.Reader { // a long history, and nothing new
		return io.MultiReader(strings.NewReader(fmt.Sprintf(`{"id":"chat%d","messages":[{"id":"m","role":"assistant","parts":[{"type":"text","text":"`, i)),
			strings.NewReader(text[:32<<20-1000]), strings.NewReader(`"}]}]}`))
	}
	cancel := func(int) io.Reader { return strings.NewReader(`{"kind":"cancel"}`) }
	for _, route := range []struct {
		method, path string
		body         func(i int) io.Reader
	}{
		{"GET", "/v1/sessions/long", nil},
		{"GET", "/v1/chat/long/messages", nil},
		{"GET", "/v1/sessions/long/events?limit=1&lastSeq=0", nil},
		{"POST", "/v1/sessions/long/inbox", cancel},
		{"POST", "/v1/sessions/large/events", largest},
		{"POST", "/v1/sessions/large/events?format=events", largest},
		{"GET", "/v1/sessions/large/events", nil},
		{"POST", "/v1/chat", chat},
		{"POST", "/v1/sessions/chat/agui?wait=0", chat},
	} {
		var wg sync.WaitGroup
		statuses := make([]int, callers)
		for i := range callers {
			wg.Go(func() {
				var body io.Reader
				if route.body != nil {
					body = route.body(i)
				}
				statuses[i] = call(route.method, route.path, body)
			})
		}
		wg.Wait()
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", gateway.Cmd.Process.Pid))
		peak, _ := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
		t.Logf("%s %s: a peak of %d MiB so far; %v", route.method, route.path, peak>>10, statuses)
		if peak<<10 > limit || slices.Min(statuses) >= 500 || slices.Contains(statuses, 500) || slices.Contains(statuses, 413) {
			t.Fatal("the gateway took too much memory, failed, or served nobody")
		}
	}
}
