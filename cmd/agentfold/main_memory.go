package main

import (
	"os"
	"runtime/debug"
)

// collectLess lets the heap grow to four times what is live before the garbage collector runs, and not to twice, but
// never past limit while it can help it. Folding makes much garbage beside little that lives. Go's own settings win.
func collectLess(limit int64) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(300)
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(max(limit, 256<<20))
	}
}
