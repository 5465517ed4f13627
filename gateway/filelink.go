package gateway

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// A stock client puts a file's address into an <img> or a link, which cannot send a token. So it gets a signed link, which
// opens that one file for as long as its token lasts.
const fileLinkPath = "/v1/files/"

func (g *guard) signLink(session, fileID, expires string) string {
	mac := hmac.New(sha256.New, g.linkSecret)
	mac.Write(jsonx.Must([]string{"file link", session, fileID, expires})) // no token's signed text starts like this
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

// fileLink is absolute, since the page is seldom on the gateway's origin. It may trust the X-Forwarded headers, because
// the link goes only to the caller who sent them.
func (c *call) fileLink(fileID string) string {
	query := url.Values{"session": {c.session}}
	if !c.grant.Expires.IsZero() {
		query.Set("expires", strconv.FormatInt(c.grant.Expires.Unix(), 10))
	}
	query.Set("signature", c.server.guard.signLink(c.session, fileID, query.Get("expires")))
	forwarded := func(name string) string {
		first, _, _ := strings.Cut(c.r.Header.Get("X-Forwarded-"+name), ",")
		return strings.TrimSpace(first)
	}
	link := url.URL{
		Scheme: "http", Host: cmp.Or(forwarded("Host"), c.r.Host),
		Path: strings.TrimSuffix(forwarded("Prefix"), "/") + fileLinkPath + fileID, RawQuery: query.Encode(),
	}
	if c.r.TLS != nil || forwarded("Proto") == "https" {
		link.Scheme = "https"
	}
	return link.String()
}

// resolveLinks turns the links to the session's own files, which a client sends back with an edit, into their ids.
func (c *call) resolveLinks(files []envelope.Attachment) []envelope.Attachment {
	files = slices.Clone(files)
	for i, file := range files {
		if strings.HasPrefix(file.URL, "data:") {
			continue
		}
		if link, err := url.Parse(file.URL); err == nil && link.Query().Get("session") == c.session {
			if _, id, ours := strings.Cut(link.Path, fileLinkPath); ours {
				files[i].FileID, files[i].URL = id, ""
			}
		}
	}
	return files
}

func (s *Server) followFileLink(c *call) error {
	session, expires := c.query.Get("session"), c.query.Get("expires")
	if !hmac.Equal([]byte(c.query.Get("signature")), []byte(s.guard.signLink(session, c.r.PathValue("fileId"), expires))) {
		return errorf(http.StatusForbidden, "forbidden", "the link is not valid; load the chat again for a new one")
	}
	if at, err := strconv.ParseInt(expires, 10, 64); err == nil && time.Now().Unix() >= at {
		return errorf(http.StatusForbidden, "forbidden", "the link has expired; load the chat again for a new one")
	}
	c.session = session
	return s.serveFile(c)
}
