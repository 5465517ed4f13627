package embedded

import (
	"sync"
	"testing"
	"weak"
)

func TestPooledBuffersAreFreed(t *testing.T) {
	pool, buffer := new(sync.Pool), new([512 << 10]byte)
	held := weak.Make(buffer)
	pool.Put(buffer)
	if freeBuffers(); held.Value() != nil {
		t.Error("the pool still holds its buffer")
	}
}
