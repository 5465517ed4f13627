// Package js holds the source of the browser client, so that the gateway's inspector runs the same files that
// "npm pack" ships.
package js

import "embed"

// Source has the client's modules, under src/.
//
//go:embed src/*.js
var Source embed.FS
