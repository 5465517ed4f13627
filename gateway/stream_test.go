package gateway

import (
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/internal/web/auth"
	"github.com/agentfold/agentfold/subjects"
)

func TestViewersShareATailAndDeltasAreShort(t *testing.T) {
	r := newRig(t)
	g := r.gateway(Config{MaxViewers: 20})
	viewers := make([]*viewer, 20)
	for i := range viewers {
		viewers[i] = g.view(pathOf("s", "/stream"))
		viewers[i].until(t, `"state"`)
	}
	g.get(pathOf("s", "/stream")).is(503, "too_many_viewers")
	g.get("/metrics").is(200, "agentfold_gateway_viewers 20")
	for i, text := range []string{"Hel", "lo"} {
		r.publish("s", deltaLine(i, text))
		for _, v := range viewers {
			if f := v.until(t, `"`+text+`"`); i > 0 && len(f.data)+len(f.id) > 40 {
				t.Fatalf("a delta of two bytes takes %s %s", f.id, f.data)
			}
		}
	}
	if info, err := r.store.Info(t.Context(), r.store.NS.LogStream()); err != nil || info.State.Consumers > 0 {
		t.Errorf("the log has consumers: %+v, %v", info, err)
	}
	g.stop()
	for _, v := range viewers {
		v.ends(t)
	}
}

func TestStreamSurvivesAServerRestart(t *testing.T) {
	r := newRig(t)
	g := r.gateway(Config{})
	b := &tab{session: "s"}
	v := b.connect(g)
	r.publish("s", deltaLine(1, "before "))
	b.read(g, v, 1)
	r.nats.Restart()
	r.publish("s", deltaLine(2, "after"))
	if b.read(g, v, 2); b.view.State().Messages[0].Text != "before after" {
		t.Errorf("got %+v", b.view.State().Messages)
	}
}

func TestBackgroundViewHasNoTextAndCatchesUp(t *testing.T) {
	r := newRig(t).work()
	g := r.gateway(Config{})
	r.publish("s", deltaLine(1, "seen "))
	b := &tab{session: "s"}
	b.read(g, b.connect(g), 1)
	background := g.with("Last-Event-ID", b.cursor).view(pathOf("s", "/stream?view=background"))
	r.publish("s", deltaLine(2, "unseen"))
	r.publish("s", `{"eventId":"q","type":"action.required","actionId":"may-i"}`)
	for asked := false; !asked; {
		f, err := background.next()
		testbed.Check(t, err)
		if strings.Contains(string(f.data), "unseen") || f.id != b.cursor {
			t.Fatalf("the background view got %s %s", f.id, f.data)
		}
		b.apply(g, f)
		asked = strings.Contains(string(f.data), "may-i") && b.view.Runtime().Status == "waiting"
	}
	b.read(g, b.connect(g), 3)
	sameState(t, b.view.State(), r.stored("s").State)
	g.get(pathOf("s", "/stream?view=sideways")).is(400, "background")
}

func TestExpiryEndsOpenStreams(t *testing.T) {
	g := newRig(t).gateway(Config{Secret: rigSecret})
	var token string
	var viewers []*viewer
	paths := []string{pathOf("s", "/stream"), pathOf("s", "/inbox"), "/v1/sessions"}
	for life := 2 * time.Second; len(viewers) < len(paths); life *= 2 { // on a loaded machine, the first may be too short
		token, viewers = signed(t, auth.Grant{Scope: subjects.Scope{Sessions: []string{"s"}}, Expires: time.Now().Add(life)}), nil
		for _, path := range paths {
			response := g.with("Accept", eventStreamType).open(http.MethodGet, path+"?token="+token, nil)
			defer response.Body.Close()
			if response.StatusCode == http.StatusOK {
				viewers = append(viewers, newViewer(response))
			} else if life > testbed.Patience {
				t.Fatalf("%s: %s", path, response.Status)
			}
		}
	}
	for _, v := range viewers {
		v.ends(t)
	}
	g.with("Accept", eventStreamType).get(paths[0]+"?token="+token).is(401, "token_expired")
	metrics := g.as(auth.Grant{Scope: subjects.Scope{All: true}}).get("/metrics").is(200).body
	if strings.Contains(g.log.String()+string(metrics), token[len(token)-20:]) {
		t.Error("the token was logged")
	}
}

func TestStalledViewerIsDroppedAndResumes(t *testing.T) {
	r := newRig(t).work()
	g := r.gateway(Config{StallTimeout: 3 * time.Second})
	stalled := g.dial("GET /v1/sessions/s/stream HTTP/1.1\r\nHost: localhost\r\n\r\n")
	testbed.Check(t, stalled.(*net.TCPConn).SetReadBuffer(4<<10))
	asleep, awake := &tab{session: "s"}, &tab{session: "s"}
	r.publish("s", deltaLine("first", "."))
	asleep.read(g, asleep.connect(g), 1) // and its connection is never read again
	v := awake.connect(g)
	const messages, each = 100, 500
	for m := range messages {
		lines := make([]string, each)
		for i := range lines {
			lines[i] = fmt.Sprintf(`{"eventId":"r#%d","type":"model.delta","payload":{"messageId":"m%d","delta":"%s"}}`, 1+m*each+i, m, strings.Repeat("text ", 40))
		}
		r.publish("s", lines...)
		awake.read(g, v, int64(1+(m+1)*each))
	}
	testbed.Eventually(t, func() bool { return !strings.Contains(string(g.get("/metrics").body), "dropped_viewers_total 0") }, "a viewer is dropped")
	want := r.stored("s").State
	sameState(t, awake.view.State(), want)
	patient := r.gateway(Config{})
	asleep.read(patient, asleep.connect(patient), 1+messages*each)
	sameState(t, asleep.view.State(), want)
}

// behindNginx returns the gateway as it is met through an nginx that is given nothing but its address, and a read timeout
// that is short enough for a test.
func behindNginx(t *testing.T, g door, readTimeout time.Duration) door {
	dir, addr := t.TempDir(), testbed.FreeAddr(t)
	config := fmt.Sprintf(`daemon off; master_process off; pid nginx.pid; events {}
		http {
			access_log off;
			client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
			server { listen %s; location / { proxy_pass %s; proxy_read_timeout %dms; } }
		}`, addr, g.url, readTimeout.Milliseconds())
	testbed.Check(t, os.WriteFile(filepath.Join(dir, "nginx.conf"), []byte(config), 0o600))
	testbed.StartCmd(t, exec.Command(testbed.Need(t, "nginx"), "-p", dir, "-c", "nginx.conf", "-e", "stderr"))
	testbed.Eventually(t, func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	}, "nginx listens")
	g.url = "http://" + addr
	return g
}

func TestStreamThroughNginx(t *testing.T) {
	const readTimeout, keepAlive = 3 * time.Second, 200 * time.Millisecond
	r := newRig(t)
	g := behindNginx(t, r.gateway(Config{KeepAlive: keepAlive}), readTimeout)
	const session = "acme/a b"
	v := g.view(pathOf(session, "/stream"))
	g.post(pathOf(session, "/events"), deltaLine(1, "first")).is(200)
	v.until(t, "first")
	for start := time.Now(); time.Since(start) < readTimeout+keepAlive; {
		if line, err := v.lines.ReadString('\n'); err != nil || line != ":\n" && line != "\n" {
			t.Fatalf("during the silence: %q, %v", line, err)
		}
	}
	g.post(pathOf(session, "/events"), deltaLine(2, "second")).is(200)
	v.until(t, "second")

	page, _ := url.Parse(g.url)
	g.with("Origin", "http://"+page.Host, "Sec-Fetch-Site", "same-origin").get("/v1/me").is(200)
	g.with("Origin", "http://other.example", "Sec-Fetch-Site", "cross-site").get("/v1/me").is(403)
}
