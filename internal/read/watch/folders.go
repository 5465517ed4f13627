package watch

import (
	"runtime"

	"github.com/agentfold/agentfold/envelope"
)

// folders are a few goroutines that fold the messages of all tails, so that few goroutines allocate.
//
// During a garbage collection, Go makes each goroutine that allocates scan at least 64 KiB first (gcOverAssistWork in
// runtime/mgcpacer.go). With a goroutine for each of thousands of sessions, that stops them all until the cycle is over.
type folders struct {
	work chan *tail
	stop chan struct{}
}

func startFolders() *folders {
	f := &folders{work: make(chan *tail), stop: make(chan struct{})}
	for range 2 * runtime.GOMAXPROCS(0) {
		go func() {
			for {
				select {
				case t := <-f.work:
					t.folded <- t.apply(t.message)
				case <-f.stop:
					return
				}
			}
		}()
	}
	return f
}

// fold applies a message on a folder, or on the caller's goroutine if none is free: one may be waiting for a page.
func (t *tail) fold(m envelope.Message) (err error) {
	t.message = m
	select {
	case t.folders.work <- t:
		err = <-t.folded
	default:
		err = t.apply(m)
	}
	t.message.Data = nil
	return err
}
