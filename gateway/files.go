package gateway

import (
	"bytes"
	"mime"
	"net/http"
	"strings"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/web/auth"
)

const maxFileName = 255

// allowEither lets a token pass that has one of two rights: a person's, or a runtime's.
func (c *call) allowEither(right, other auth.Right) error {
	if c.grant.Allows(other) {
		return nil
	}
	return c.allow(right)
}

func (s *Server) putFile(c *call) error {
	if err := c.allowEither(auth.Answer, auth.Publish); err != nil {
		return err
	}
	name := c.query.Get("name")
	if len(name) > maxFileName {
		return badRequest(`"name" has %d bytes; the limit is %d`, len(name), maxFileName)
	}
	data, err := c.readBody(envelope.MaxFileBytes)
	if err != nil {
		return err
	}
	file, err := s.client.PutFile(c.ctx, c.session, c.r.Header.Get("Content-Type"), data)
	if err != nil {
		return err
	}
	file.Name = name
	return c.json(http.StatusCreated, file)
}

func (s *Server) getFile(c *call) error {
	if err := c.allowEither(auth.View, auth.Publish); err != nil {
		return err
	}
	return s.serveFile(c)
}

// serveFile sends a file in such a way that no browser makes it a page of the gateway's origin, whatever its type.
func (s *Server) serveFile(c *call) error {
	mediaType, data, err := s.client.File(c.ctx, c.session, c.r.PathValue("fileId"))
	if err != nil {
		return err
	}
	header := c.w.Header()
	header.Set("Content-Type", mediaType)
	header.Set("Content-Security-Policy", "sandbox; default-src 'none'")
	if !isMedia(mediaType) {
		disposition := "attachment"
		if name := c.query.Get("name"); name != "" {
			disposition = mime.FormatMediaType(disposition, map[string]string{"filename": name})
		}
		header.Set("Content-Disposition", disposition)
	}
	http.ServeContent(c.w, c.r, "", time.Time{}, bytes.NewReader(data))
	return nil
}

// isMedia reports whether a type is that of a picture, a sound or a film that cannot hold a script, as SVG can.
func isMedia(mediaType string) bool {
	kind, _, _ := strings.Cut(mediaType, "/")
	return (kind == "image" || kind == "audio" || kind == "video") && !strings.Contains(mediaType, "xml")
}
