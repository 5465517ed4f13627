package embedded

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

func TestOnlyLoopbackAndNamedOriginsAreAllowed(t *testing.T) {
	const local = "127.0.0.1:0"
	for _, c := range []struct {
		Config
		words string
	}{
		{Config{Listen: "0.0.0.0:4222"}, "only on loopback"},
		{Config{Listen: ":4222"}, "only on loopback"},
		{Config{Listen: "example.test:4222"}, "only on loopback"},
		{Config{Listen: local, WebSocket: "[::]:9222", Origins: []string{"http://localhost"}}, "only on loopback"},
		{Config{Listen: local, WebSocket: local}, "needs AGENTFOLD_NATS_WS_ORIGINS"},
		{Config{Listen: local, WebSocket: local, Origins: []string{"*"}}, "whole origins"},
	} {
		if _, err := c.options(); err == nil || !strings.Contains(err.Error(), c.words) {
			t.Errorf("%+v: %v", c.Config, err)
		}
	}
}

func TestEveryWriteIsSyncedUnlessAnIntervalIsSet(t *testing.T) {
	for _, interval := range []time.Duration{0, time.Second} {
		s, err := Start(Config{Dir: t.TempDir(), Listen: "localhost:0", Sync: interval})
		testbed.Check(t, err)
		config := s.server.JetStreamConfig()
		s.Stop()
		if config.SyncAlways != (interval == 0) || interval != 0 && config.SyncInterval != interval {
			t.Errorf("%v gives %+v", interval, config)
		}
	}
}

func TestTheWebSocketLetsInOnlyItsOrigins(t *testing.T) {
	s, err := Start(Config{Dir: t.TempDir(), Listen: "127.0.0.1:0", WebSocket: "127.0.0.1:0", Origins: []string{"http://localhost:5173"}})
	testbed.Check(t, err)
	defer s.Stop()
	for origin, want := range map[string]int{
		"http://localhost:5173": http.StatusSwitchingProtocols, "http://localhost:5174": http.StatusForbidden, "null": http.StatusForbidden,
	} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, strings.Replace(s.WebSocketURL, "ws", "http", 1), nil)
		testbed.Check(t, err)
		request.Header = http.Header{
			"Origin": {origin}, "Connection": {"Upgrade"}, "Upgrade": {"websocket"},
			"Sec-Websocket-Version": {"13"}, "Sec-Websocket-Key": {"AAAAAAAAAAAAAAAAAAAAAA=="},
		}
		response, err := http.DefaultClient.Do(request)
		testbed.Check(t, err)
		if response.Body.Close(); response.StatusCode != want {
			t.Errorf("%s: %s", origin, response.Status)
		}
	}
}
