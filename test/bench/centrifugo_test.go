package bench

import (
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

// startCentrifugo starts Centrifugo with history in memory, or returns nil if it is not on the PATH.
func startCentrifugo(b *testing.B) (*testbed.Process, string) {
	program, err := exec.LookPath("centrifugo")
	if err != nil {
		return nil, ""
	}
	address := testbed.FreeAddr(b)
	host, port, _ := net.SplitHostPort(address)
	config := filepath.Join(b.TempDir(), "config.json")
	testbed.Check(b, os.WriteFile(config, fmt.Appendf(nil, `{"http_server":{"address":%q,"port":%s},"http_api":{"insecure":true},
		"health":{"enabled":true},"usage_stats":{"disabled":true},"log":{"level":"error"},"uni_sse":{"enabled":true},"client":{"insecure":true},
		"channel":{"without_namespace":{"history_size":2000,"history_ttl":"600s"}}}`, host, port), 0o600))
	process := testbed.StartCmd(b, exec.Command(program, "--config", config))
	awaitOK(b, "http://"+address+"/health")
	return process, "http://" + address
}

// centrifugoSystem takes the live load through Centrifugo's batch API.
func centrifugoSystem(b *testing.B, _ int) *liveSystem {
	process, base := startCentrifugo(b)
	post, stop := postInBatches(base+"/api/batch", "commands", 2000)
	send := func(session int, kind, text string) {
		post(session, fmt.Appendf(nil, `{"publish":{"channel":"s%d","data":{%q:%q}}}`, session, kind, text))
	}
	return &liveSystem{
		processes: []*testbed.Process{process},
		streamURL: func(session int) string {
			return base + "/connection/uni_sse?cf_connect=" + url.QueryEscape(fmt.Sprintf(`{"subs":{"s%d":{}}}`, session))
		},
		token: func(session int, text string) { send(session, "delta", text) },
		tool:  func(session int) { send(session, "tool", "search"); send(session, "result", "found") },
		turn:  func(session int) { send(session, "status", "running") },
		stop:  func() { process.Kill(); stop() },
	}
}
