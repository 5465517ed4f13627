package gateway

import (
	"errors"
	"net/http"
	"os"
	"sync"
	"time"
)

const (
	eventStreamType = "text/event-stream"
	// headerDelay is how long a stream with no frames waits before it sends its headers, so that an early failure can
	// still get an error status.
	headerDelay = 250 * time.Millisecond
	// maxUnsent is the most that waits for a viewer before send blocks.
	maxUnsent = 128 << 10
)

// stream writes Server-Sent Events. The handler appends frames and a goroutine of the stream writes them, so a lone frame
// leaves at once and all that gathered during one write leaves in the next. With sendAndFlush the handler writes them itself.
type stream struct {
	call *call
	wake chan struct{}
	done chan struct{} // closed when the writer has returned

	keepAlive time.Duration
	health    *natsHealth // what the viewer was last told; nil if it did not ask. Only the writer uses it.

	writing sync.Mutex  // guards these and the response, and is taken before mu
	gzip    *gzipStream // if the viewer accepts it
	frames  []byte
	wrote   bool // since the writer's timer last fired

	mu      sync.Mutex
	drained sync.Cond
	unsent  []byte
	closed  bool
	err     error
}

// stream counts a viewer and starts the response. Until the handler returns, only the stream may use c.w.
func (c *call) stream() (*stream, error) {
	s := c.server
	seconds, err := c.number("keepAlive", 1, 3600)
	if err != nil {
		return nil, err
	}
	if s.viewers.Add(1) > int64(s.config.MaxViewers) {
		s.viewers.Add(-1)
		return nil, errorf(http.StatusServiceUnavailable, "too_many_viewers", "this gateway has its limit of %d open streams; try again, or raise AGENTFOLD_MAX_VIEWERS", s.config.MaxViewers)
	}
	c.releases = append(c.releases, func() { s.viewers.Add(-1) })
	c.cancelOnStop()
	c.releases = append(c.releases, func() { c.out.close() }) // also if the handler panics
	c.out = &stream{call: c, wake: make(chan struct{}, 1), done: make(chan struct{}), keepAlive: s.config.KeepAlive}
	if seconds > 0 {
		c.out.keepAlive = min(s.config.KeepAlive, time.Duration(seconds)*time.Second)
	}
	if c.flag("health") {
		c.out.health = new(natsHealth)
	}
	c.out.drained.L = &c.out.mu
	if acceptsGzip(c.r) {
		c.out.gzip = new(gzipStream)
	}
	go c.out.run()
	return c.out, nil
}

// send queues one frame, whose data is one line. An empty event or id is left out.
func (s *stream) send(event string, id, data []byte) error {
	defer s.signal()
	return s.queue(event, id, data)
}

// sendAndFlush queues a frame and writes it, which saves waking the writer. It is for the last frame of a burst.
func (s *stream) sendAndFlush(event string, id, data []byte) error {
	if err := s.queue(event, id, data); err != nil {
		return err
	}
	return s.flush(false)
}

func (s *stream) queue(event string, id, data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.unsent) >= maxUnsent && s.err == nil {
		s.drained.Wait()
	}
	if s.err != nil {
		return s.err
	}
	s.appendFrame(event, id, data)
	return nil
}

// appendFrame needs mu.
func (s *stream) appendFrame(event string, id, data []byte) {
	if event != "" {
		s.unsent = append(append(append(s.unsent, "event: "...), event...), '\n')
	}
	if len(id) > 0 {
		s.unsent = append(append(append(s.unsent, "id: "...), id...), '\n')
	}
	s.unsent = append(append(append(s.unsent, "data: "...), data...), '\n', '\n')
}

// reportHealth queues a health event if NATS was lost or has come back, and returns a channel that signals the next change.
func (s *stream) reportHealth() <-chan struct{} {
	if s.health == nil {
		return nil
	}
	now := s.call.server.nats.Load()
	if now.fault != s.health.fault {
		s.mu.Lock()
		s.appendFrame("health", nil, now.frame())
		s.mu.Unlock()
	}
	s.health = now
	return now.replaced
}

func (s *stream) signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// close returns once what was queued has been written, or cannot be.
func (s *stream) close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.signal()
	<-s.done
}

func (s *stream) run() {
	defer close(s.done)
	quiet := time.NewTimer(headerDelay)
	defer quiet.Stop()
	var healthChanged <-chan struct{} // nil until the headers need no longer be held back
	for closed := false; !closed; {
		fired := false
		select {
		case <-s.wake:
		case <-quiet.C:
			fired = true
			quiet.Reset(s.keepAlive / 2)
			healthChanged = s.reportHealth()
		case <-healthChanged:
			healthChanged = s.reportHealth()
		}
		s.mu.Lock()
		closed = s.closed
		s.mu.Unlock()
		if s.flush(fired && !closed) != nil {
			return
		}
	}
	if s.gzip != nil {
		s.gzip.close(s.call.w)
	}
}

// flush writes what is queued. For a keep-alive it writes a comment, if nothing has been written since the last one.
func (s *stream) flush(keepAlive bool) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.mu.Lock()
	frames, err := s.unsent, s.err
	s.unsent, s.frames = s.frames[:0], frames
	s.drained.Broadcast()
	s.mu.Unlock()
	if cap(frames) > maxUnsent/4 { // an idle viewer does not keep the buffer that its snapshot needed
		s.frames = nil
	}

	idle := keepAlive && !s.wrote
	if s.wrote = len(frames) > 0 || s.wrote && !keepAlive; len(frames) == 0 && idle {
		frames = []byte(":\n\n")
	}
	if err != nil || len(frames) == 0 {
		return err
	}
	if err := s.write(frames); err != nil {
		s.fail(err)
		return errGone
	}
	return nil
}

func (s *stream) write(frames []byte) error {
	w := s.call.w
	if w.status == 0 {
		w.Header().Set("Content-Type", eventStreamType)
		w.Header().Set("Cache-Control", "no-store, no-transform")
		w.Header().Set("X-Accel-Buffering", "no")
		if s.gzip != nil {
			w.Header().Set("Content-Encoding", "gzip")
		}
	}
	var err error
	if s.gzip != nil {
		err = s.gzip.write(w, frames)
	} else {
		_, err = w.Write(frames)
	}
	if err != nil {
		return err
	}
	return w.control.Flush()
}

func (s *stream) fail(err error) {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		s.call.server.metrics.dropped.Inc()
	}
	s.mu.Lock()
	s.err = errGone
	s.drained.Broadcast()
	s.mu.Unlock()
	s.call.cancel(errGone)
}
