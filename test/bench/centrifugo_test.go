package bench

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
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

// centrifugoSystem takes the live load through Centrifugo's batch API. Each of its senders has one request in flight, which
// keeps its sessions' order, and whatever comes meanwhile goes into its next.
func centrifugoSystem(b *testing.B, _ int) *liveSystem {
	process, base := startCentrifugo(b)
	commands := make([]chan []byte, 4)
	var senders sync.WaitGroup
	for i := range commands {
		commands[i] = make(chan []byte, 1<<16)
		senders.Go(func() {
			for first := range commands[i] {
				body := append([]byte(`{"commands":[`), first...)
				for range min(len(commands[i]), 2000) {
					body = append(append(body, ','), <-commands[i]...)
				}
				if response, err := web.Post(base+"/api/batch", "application/json", bytes.NewReader(append(body, "]}"...))); err == nil {
					_, _ = io.Copy(io.Discard, response.Body) // the viewers notice what is lost
					response.Body.Close()
				}
			}
		})
	}
	send := func(session int, kind, text string) {
		commands[session%len(commands)] <- fmt.Appendf(nil, `{"publish":{"channel":"s%d","data":{%q:%q}}}`, session, kind, text)
	}
	return &liveSystem{
		processes: []*testbed.Process{process},
		streamURL: func(session int) string {
			return base + "/connection/uni_sse?cf_connect=" + url.QueryEscape(fmt.Sprintf(`{"subs":{"s%d":{}}}`, session))
		},
		token: func(session int, text string) { send(session, "delta", text) },
		tool:  func(session int) { send(session, "tool", "search"); send(session, "result", "found") },
		turn:  func(session int) { send(session, "status", "running") },
		stop: func() {
			process.Kill()
			for _, queue := range commands {
				close(queue)
			}
			senders.Wait()
		},
	}
}
