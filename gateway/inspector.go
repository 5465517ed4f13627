package gateway

import (
	"bytes"
	"embed"
	"fmt"
	"io/fs"
	"net/http"
	"path"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/agentfold/agentfold/js"
)

//go:embed inspector
var inspectorFiles embed.FS

func (*Server) inspectorPage(c *call) error {
	return sendAsset(c, inspectorFiles, "inspector/index.html")
}

// Assets are served under their paths in the repository, so that a browser follows the same imports that tsc checks.
func (*Server) inspectorAsset(c *call) error {
	return sendAsset(c, inspectorFiles, c.r.PathValue("file"))
}

func (*Server) clientAsset(c *call) error { return sendAsset(c, js.Source, c.r.PathValue("file")) }

// inspectorPolicy lets the page load only its own files and talk only to its own gateway. Trusted Types make the
// browser refuse text as markup, and no other page may frame the approval buttons. Attachments are read from the
// gateway or from data: URLs, and shown from blobs.
const inspectorPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self' data:; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// assetTypes stands in for the host's table, which on some systems gives modules a type that browsers refuse.
var assetTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

func sendAsset(c *call, files fs.FS, name string) error {
	data, err := fs.ReadFile(files, name)
	if err != nil {
		return errorf(http.StatusNotFound, "not_found", "the inspector has no such file")
	}
	header := c.w.Header()
	header.Set("Content-Type", assetTypes[path.Ext(name)])
	header.Set("Content-Security-Policy", inspectorPolicy)
	header.Set("Referrer-Policy", "no-referrer")
	// A browser asks each time, so an upgrade never leaves it with modules of two versions.
	header.Set("Cache-Control", "no-cache")
	header.Set("ETag", fmt.Sprintf(`"%x"`, xxh3.Hash(data)))
	http.ServeContent(c.w, c.r, "", time.Time{}, bytes.NewReader(data))
	return nil
}
