package main

import (
	"os"
	"runtime/debug"
)

// tuneGC makes the garbage collector run when the heap is four times its live size, not twice, with limit as the soft
// memory limit. Folding allocates much and keeps little. GOGC and GOMEMLIMIT override this.
func tuneGC(limit int64) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(300)
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(max(limit, 256<<20))
	}
}
