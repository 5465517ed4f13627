//go:build !(linux || darwin || freebsd)

package embedded

// freeBytes knows nothing on this system, so the limit is the configured one, or the server's own default.
func freeBytes(string) (free int64, known bool) { return 0, false }
