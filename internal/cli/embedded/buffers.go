package embedded

import (
	"context"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/agentfold/agentfold/internal/base/retry"
)

func freeBuffersEveryMinute(ctx context.Context) {
	for retry.Sleep(ctx, time.Minute) == nil {
		freeBuffers()
	}
}

// freeBuffers empties the server's pools of buffers.
//
// The server sends messages from pooled buffers, and each keeps the size of the largest message that it has carried. The
// garbage collector frees only those that go unused for two cycles. Regular scans of small messages use them all more often
// than that, so each large message would leave one more large buffer behind. Two cycles in a row give no time for such use.
func freeBuffers() {
	runtime.GC()
	debug.FreeOSMemory() // this runs the second cycle
}
