package gateway

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/agentfold/agentfold/internal/web/auth"
)

// guard decides who may talk to the gateway. With a key that is whoever has a token, which no browser sends by itself.
// Without one it is programs on this machine, so the guard must keep out the web pages that its user visits.
type guard struct {
	key     *auth.Key
	origins []string
	hosts   []string
	// linkSecret signs links to files. Without a key they last as long as the process.
	linkSecret []byte
}

func newGuard(cfg Config) (*guard, error) {
	g := &guard{linkSecret: []byte(cmp.Or(cfg.Secret, rand.Text()))}
	if cfg.Secret != "" {
		var err error
		if g.key, err = auth.NewKey(cfg.Secret); err != nil {
			return nil, err
		}
	}
	for _, origin := range cfg.Origins {
		origin = strings.ToLower(strings.TrimSuffix(strings.TrimSpace(origin), "/"))
		u, err := url.Parse(origin)
		switch {
		case origin == "*" && g.key == nil:
			return nil, errors.New(`the origin "*" would open every session to every web page; name the origins, or set AGENTFOLD_AUTH_SECRET`)
		case origin == "*":
		case err != nil || u.Host == "" || origin != u.Scheme+"://"+u.Host || strings.Contains(origin, "*"):
			return nil, fmt.Errorf("%q is not an origin; write it as https://app.example.com or http://localhost:5173", origin)
		case u.Scheme == "http" && u.Port() == "80" || u.Scheme == "https" && u.Port() == "443":
			origin = strings.TrimSuffix(origin, ":"+u.Port()) // as browsers write it
		}
		g.origins = append(g.origins, origin)
	}
	for _, host := range cfg.Hosts {
		name := hostname(strings.TrimSpace(host))
		if name == "" || strings.ContainsAny(host, "/*") {
			return nil, fmt.Errorf("%q is not a host name; write it as agents.example.com", host)
		}
		g.hosts = append(g.hosts, name)
	}
	return g, nil
}

func hostname(hostport string) string {
	if host, _, err := net.SplitHostPort(hostport); err == nil {
		hostport = host
	}
	return strings.ToLower(strings.TrimSuffix(strings.Trim(hostport, "[]"), "."))
}

func isLoopback(name string) bool {
	addr, err := netip.ParseAddr(name)
	return name == "localhost" || err == nil && addr.IsLoopback()
}

// admit checks where a request comes from, and sets the CORS headers of an allowed origin.
func (g *guard) admit(w http.ResponseWriter, r *http.Request) error {
	origin := strings.ToLower(r.Header.Get("Origin"))
	listed := origin != "" && (slices.Contains(g.origins, origin) || slices.Contains(g.origins, "*"))
	if len(g.origins) > 0 {
		w.Header().Add("Vary", "Origin")
	}
	if listed {
		w.Header().Set("Access-Control-Allow-Origin", r.Header.Get("Origin"))
		w.Header().Set("Access-Control-Expose-Headers", "*")
	}
	switch host := hostname(r.Host); {
	case g.key != nil:
		if listed || !isPreflight(r) {
			return nil
		}
	case !isLoopback(hostname(r.RemoteAddr)):
		return errorf(http.StatusForbidden, "forbidden", "without AGENTFOLD_AUTH_SECRET the gateway serves only its own machine")
	case !isLoopback(host) && !slices.Contains(g.hosts, host):
		return errorf(http.StatusForbidden, "forbidden_host", "the Host header names no loopback address; behind a proxy, add its name to AGENTFOLD_ALLOWED_HOSTS")
	case listed || g.sameOrigin(r, origin) || r.Method == http.MethodGet && strings.HasPrefix(r.URL.EscapedPath(), fileLinkPath):
		return nil
	}
	return errorf(http.StatusForbidden, "forbidden_origin", "the request comes from another site; to allow it, add its origin to AGENTFOLD_ALLOWED_ORIGINS")
}

func (g *guard) sameOrigin(r *http.Request, origin string) bool {
	site := r.Header.Get("Sec-Fetch-Site")
	if origin == "" { // no browser, the gateway's own page, a followed link, or another page's <img> or <script>
		return site != "cross-site" && site != "same-site" || r.Header.Get("Sec-Fetch-Mode") == "navigate" && r.Method == http.MethodGet
	}
	_, host, _ := strings.Cut(origin, "://")
	if strings.EqualFold(host, r.Host) {
		return true
	}
	// A default nginx sends the upstream's address as Host, so the page's own origin differs from it. A name that was
	// rebound to this machine is the same origin to a browser too, which is why the name must be known.
	name := hostname(host)
	return isLoopback(name) && site == "same-origin" || slices.Contains(g.hosts, name) && (site == "" || site == "same-origin")
}

func isPreflight(r *http.Request) bool {
	return r.Method == http.MethodOptions && r.Header.Get("Access-Control-Request-Method") != ""
}

func answerPreflight(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Access-Control-Allow-Methods", "GET, POST, PATCH, DELETE")
	w.Header().Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
	w.Header().Set("Access-Control-Max-Age", "7200")
	w.WriteHeader(http.StatusNoContent)
}

// authenticate returns what the caller may do.
func (g *guard) authenticate(c *call, rt *route) (*auth.Grant, error) {
	if g.key == nil {
		return auth.Local(), nil
	}
	scheme, token, _ := strings.Cut(c.r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		token = ""
	}
	if token == "" && rt.eventSource && c.wantsStream() {
		token = c.query.Get("token")
	}
	if token == "" {
		return nil, errorf(http.StatusUnauthorized, "unauthorized", `send a token as "Authorization: Bearer TOKEN"; "agentfold token" makes one`)
	}
	grant, err := g.key.Verify(strings.TrimSpace(token))
	if err != nil && !errors.Is(err, auth.ErrExpired) {
		return nil, errorf(http.StatusUnauthorized, "unauthorized", "%v", err)
	}
	return grant, err
}

func (g *guard) checkAddress(addr string) error {
	if g.key == nil && !isLoopback(hostname(addr)) {
		return fmt.Errorf(`other machines can reach %s, so the gateway needs authentication; set AGENTFOLD_AUTH_SECRET (from "openssl rand -hex 32"), or listen on 127.0.0.1`, addr)
	}
	return nil
}
