package gateway

import (
	"net/http"
	"net/url"
	"strings"
)

// findRoute returns the request's route and sets its path values. http.ServeMux would not do: it cannot match the segment
// "%2F", and it redirects paths that name sessions such as "..".
func findRoute(w http.ResponseWriter, r *http.Request) (*route, error) {
	path := r.URL.RawPath // set whenever the request's spelling is not the default one
	if path == "" {
		path = r.URL.EscapedPath()
	}
	var allowed []string
	for i := range routes {
		switch rt := &routes[i]; {
		case !rt.match(path, func(_, _ string) {}):
		case rt.method == r.Method || r.Method == http.MethodHead && rt.method == http.MethodGet && rt.right == "":
			rt.match(path, func(name, escaped string) {
				value, _ := url.PathUnescape(escaped) // net/http has refused a path that does not unescape
				r.SetPathValue(name, value)
			})
			return rt, nil
		default:
			allowed = append(allowed, rt.method)
		}
	}
	if allowed == nil {
		return nil, errorf(http.StatusNotFound, "not_found", `no such route; a "/" in a session id is written %%2F`)
	}
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	return nil, errorf(http.StatusMethodNotAllowed, "method_not_allowed", "this route takes %s", strings.Join(allowed, " or "))
}

func (rt *route) match(path string, capture func(name, escaped string)) bool {
	for pattern := rt.path; ; {
		want, patternRest, patternMore := strings.Cut(pattern, "/")
		got, pathRest, pathMore := strings.Cut(path, "/")
		switch {
		case strings.HasSuffix(want, "...}"):
			capture(want[1:len(want)-len("...}")], path)
			return true
		case strings.HasPrefix(want, "{") && got != "":
			capture(want[1:len(want)-1], got)
		case want != got:
			return false
		}
		if !patternMore || !pathMore {
			return patternMore == pathMore
		}
		pattern, path = patternRest, pathRest
	}
}

// pathSession returns the session that {id} names. Browsers fold the segments "." and ".." however they are escaped, so
// those two ids may also be given as the segment "-" and a query parameter.
func (c *call) pathSession() string {
	id := c.r.PathValue("id")
	if dots := c.query.Get("session"); id == "-" && (dots == "." || dots == "..") {
		return dots
	}
	return id
}
