package gateway

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/internal/web/auth"
	"github.com/agentfold/agentfold/subjects"
)

// exampleRequest names the session "s1" in whichever way the route takes it.
func exampleRequest(rt route) (path, body string) {
	path = regexp.MustCompile(`\{.*?\}`).ReplaceAllString(rt.path, "s1")
	if rt.method == http.MethodPost {
		body = `{"id":"s1","sessions":["s1"],"messages":[{"id":"m","role":"user","parts":[{"type":"text","text":"Hi"}]}]}`
	}
	return path, body
}

func TestEveryRouteObeysItsToken(t *testing.T) {
	g := newRig(t).gateway(Config{Secret: rigSecret})
	own := subjects.Scope{Sessions: []string{"s1"}}
	for _, rt := range routes {
		if rt.right == "" {
			if path, _ := exampleRequest(rt); strings.HasPrefix(path, fileLinkPath) { // a signature stands in for the token
				g.as(auth.Grant{Scope: own}).get(path+"?session=s1").is(403, "not valid")
			} else if strings.HasPrefix(path, "/v1") {
				t.Errorf("%s is public", rt.path)
			}
			continue
		}
		t.Run(rt.method+" "+rt.path, func(t *testing.T) {
			g := g
			g.t = t
			path, body := exampleRequest(rt)
			g.do(rt.method, path, body).is(401, "unauthorized")
			g.with("Authorization", "Bearer "+signed(t, auth.Grant{Scope: own})+"x").do(rt.method, path, body).is(401)
			g.as(auth.Grant{Scope: own, Expires: time.Now().Add(-time.Second)}).do(rt.method, path, body).is(401, "token_expired")
			g.do(rt.method, path+"?token="+signed(t, auth.Grant{Scope: own}), body).is(401)
			if rt.right == anyRight {
				return
			}
			var others []auth.Right
			for _, right := range auth.Local().Rights {
				if !(&auth.Grant{Rights: []auth.Right{right}}).Allows(rt.right) {
					others = append(others, right)
				}
			}
			g.as(auth.Grant{Scope: subjects.Scope{All: true}, Rights: others}).do(rt.method, path, body).is(403, "lacks the right")
			if rt.path != "/v1/sessions" && rt.path != "/v1/events" { // these judge each session by itself
				for _, foreign := range []subjects.Scope{{Sessions: []string{"s2"}}, {Prefix: "s"}, {Prefix: "s1."}} {
					g.as(auth.Grant{Scope: foreign}).do(rt.method, path, body).is(403, "forbidden")
				}
			}
		})
	}
}

func TestWithoutASecretOtherSitesAreKeptOut(t *testing.T) {
	r := newRig(t)
	g := r.gateway(Config{Origins: []string{"https://App.example:443/"}, Hosts: []string{"agents.example"}})
	for _, c := range []struct {
		status  int
		headers []string
	}{
		{200, nil},
		{200, []string{"Host", "localhost:9", "Origin", "http://localhost:9"}},
		{200, []string{"Host", "[::1]:9"}},
		{200, []string{"Origin", g.url}},
		{200, []string{"Origin", "https://app.example", "Sec-Fetch-Site", "cross-site"}},
		{200, []string{"Host", "agents.example", "Origin", "https://agents.example"}},
		{200, []string{"Origin", "https://agents.example", "Sec-Fetch-Site", "same-origin"}}, // a proxy that rewrites Host
		{200, []string{"Origin", "http://localhost:9", "Sec-Fetch-Site", "same-origin"}},
		{403, []string{"Host", "rebound.example"}},
		{403, []string{"Host", "127.0.0.1.rebound.example"}},
		{403, []string{"Origin", "http://rebound.example", "Sec-Fetch-Site", "same-origin"}},
		{403, []string{"Origin", "https://other.example", "Content-Type", "text/plain"}},
		{403, []string{"Origin", "http://localhost:9", "Sec-Fetch-Site", "same-site"}},
		{403, []string{"Origin", "null"}},
		{403, []string{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Mode", "navigate"}},
	} {
		session := fmt.Sprint(c.headers)
		got := g.with(c.headers...).post(pathOf(session, "/events"), deltaLine(1, "x"))
		if stored := len(r.logged(session)) > 0; got.status != c.status || stored != (c.status == 200) {
			t.Errorf("%v: %d %s; stored: %v", c.headers, got.status, got.body, stored)
		}
	}
}

func TestOnlyNamedOriginsGetCORS(t *testing.T) {
	g := newRig(t).gateway(Config{Secret: rigSecret, Origins: []string{"https://app.example"}})
	preflight := g.with("Access-Control-Request-Method", "GET", "Access-Control-Request-Headers", "authorization,last-event-id")
	allowed := preflight.with("Origin", "https://app.example").do(http.MethodOptions, "/v1/me", "").is(204).header
	if allowed.Get("Access-Control-Allow-Origin") != "https://app.example" || !strings.Contains(allowed.Get("Access-Control-Allow-Headers"), "last-event-id") {
		t.Errorf("preflight: %v", allowed)
	}
	preflight.with("Origin", "https://other.example").do(http.MethodOptions, "/v1/me", "").is(403)
	if h := g.with("Origin", "https://app.example").get("/v1/me").is(401).header; h.Get("Access-Control-Allow-Origin") == "" {
		t.Error("an allowed page cannot read a refusal")
	}
	other := g.as(auth.Grant{Scope: subjects.Scope{Prefix: "a."}}).with("Origin", "https://other.example", "Host", "agents.example")
	if h := other.get("/v1/me").is(200, `"prefix":"a."`).header; h.Get("Access-Control-Allow-Origin") != "" {
		t.Error("another page can read the answer")
	}
}

// publicListener is a loopback listener that claims another address.
type publicListener struct{ net.Listener }

func (publicListener) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4zero, Port: 8080} }

func TestUnsafeSettingsAreRefused(t *testing.T) {
	for _, c := range []struct {
		cfg        Config
		addr, want string
	}{
		{Config{}, "127.0.0.1:80", ""},
		{Config{}, "[::1]:80", ""},
		{Config{Secret: rigSecret, Origins: []string{"*"}}, ":80", ""},
		{Config{}, ":80", "AUTH_SECRET"},
		{Config{}, "0.0.0.0:80", "AUTH_SECRET"},
		{Config{Secret: "short"}, "127.0.0.1:80", "at least 32"},
		{Config{Origins: []string{"*"}}, "127.0.0.1:80", "every web page"},
		{Config{Origins: []string{"app.example"}}, "127.0.0.1:80", "not an origin"},
		{Config{Hosts: []string{"https://a.example"}}, "127.0.0.1:80", "not a host name"},
	} {
		if err := c.cfg.Check(c.addr); (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%+v on %s: %v", c.cfg, c.addr, err)
		}
	}
	server, err := New(t.Context(), newRig(t).client, Config{})
	testbed.Check(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testbed.Check(t, err)
	if err := server.Serve(t.Context(), publicListener{listener}); err == nil {
		t.Error("it served a public address without a secret")
	}
}

func (d door) dial(request string) net.Conn {
	conn, err := net.Dial("tcp", strings.TrimPrefix(d.url, "http://"))
	testbed.Check(d.t, err)
	d.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(testbed.Patience))
	_, err = conn.Write([]byte(request))
	testbed.Check(d.t, err)
	return conn
}

func statusOn(t *testing.T, conn net.Conn) int {
	response, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // the connection is
	testbed.Check(t, err)
	return response.StatusCode
}

func TestLimitsRefuseAtOnce(t *testing.T) {
	r := newRig(t)
	g := r.gateway(Config{StallTimeout: 300 * time.Millisecond})
	const post = "POST /v1/sessions/s/events HTTP/1.1\r\nHost: localhost\r\n"
	for request, want := range map[string]int{
		post + "Content-Length: 999999999\r\n\r\n":                       413,
		post + "Content-Length: 500\r\n\r\n" + deltaLine(1, "stalls"):    400,
		post + "Content-Encoding: gzip\r\nContent-Length: 1\r\n\r\nx":    415,
		post + "X: " + strings.Repeat("x", maxHeaderBytes+5000) + "\r\n": 431,
	} {
		if got := statusOn(t, g.dial(request)); got != want {
			t.Errorf("%.90q: got %d, want %d", request, got, want)
		}
	}
	if types := r.loggedTypes("s"); types != "" {
		t.Errorf("stored %s", types)
	}
	g.get("/v1/nothing").is(404, "not_found")
	g.do(http.MethodDelete, "/v1/me", "").is(405)
	g.post(pathOf(strings.Repeat("x", 257), "/events"), "{}").is(400, "the limit is 256")

	g = r.gateway(Config{MaxConnections: 1})
	const health = "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
	first := g.dial(health)
	if a, b := statusOn(t, first), statusOn(t, g.dial("")); a != 200 || b != 503 {
		t.Errorf("got %d and %d", a, b)
	}
	_ = first.Close()
	testbed.Eventually(t, func() bool { return g.server.connections.Load() == 0 })
	g.get("/healthz").is(200)
}

func TestTrickleDoesNotHoldABody(t *testing.T) {
	g := newRig(t).gateway(Config{StallTimeout: 500 * time.Millisecond})
	conn := g.dial("POST /v1/sessions/s/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100000\r\n\r\n")
	go func() {
		for range time.Tick(50 * time.Millisecond) {
			if _, err := conn.Write([]byte(" ")); err != nil {
				return
			}
		}
	}()
	if status := statusOn(t, conn); status != 400 {
		t.Errorf("got %d", status)
	}
}

func TestReadinessFollowsNATS(t *testing.T) {
	r := newRig(t)
	g := r.gateway(Config{})
	ready := func(status int) {
		testbed.Eventually(t, func() bool { return g.get("/readyz").status == status }, status)
	}
	ready(200)
	r.nats.Stop()
	ready(503)
	g.get("/healthz").is(200)
	r.nats.Start()
	ready(200)
	g.server.client.Conn().Close()
	g.get("/healthz").is(503)
}
