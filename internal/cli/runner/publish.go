package runner

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/agentfold/agentfold/adapter"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/write/ingest"
	"github.com/agentfold/agentfold/internal/write/pool"
	"github.com/agentfold/agentfold/projection"
)

// settleWait is how long it takes to tell a live runtime's stream from a recording. A recording is never silent for so long
// at its start, and never stays for so long in an epoch that has been replaced.
const settleWait = time.Second

// Stream is the publication of an input that is still being written.
type Stream struct {
	backend Backend
	session string
	pub     Publisher
	ctx     context.Context
	stop    context.CancelCauseFunc
	started time.Time

	mu        sync.Mutex
	sender    pool.Sender
	stopWatch context.CancelFunc
}

// NewStream returns a stream that publishes through pub until ctx ends. Once the stream's epoch has been replaced, it calls
// stop, which must end ctx, with pool.ErrFenced.
func NewStream(ctx context.Context, stop context.CancelCauseFunc, backend Backend, session string, pub Publisher) *Stream {
	return &Stream{backend: backend, session: session, pub: pub, ctx: ctx, stop: stop, started: time.Now(), stopWatch: func() {}}
}

// Publish makes Stream an adapter.Sink.
func (s *Stream) Publish(ctx context.Context, events ...*envelope.Event) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.sender.Epoch
	for _, e := range events {
		s.sender.Note(e)
	}
	err := s.pub.Publish(ctx, events...)
	if s.sender.Epoch != before {
		s.stopWatch()
		var watching context.Context
		watching, s.stopWatch = context.WithCancel(s.ctx)
		go s.watch(watching, s.sender.Epoch)
	}
	return err
}

// watch stops the stream when an epoch is replaced. A user who may only publish cannot learn that, and goes on.
func (s *Stream) watch(ctx context.Context, epoch envelope.Epoch) {
	if retry.Sleep(ctx, settleWait/10) != nil { // a short input needs no watching
		return
	}
	err := s.pub.Flush(ctx)
	if err == nil {
		var now envelope.EpochState
		if now, err = s.backend.Epoch(ctx, s.session); err == nil && now.Epoch != epoch {
			err = pool.Fenced(s.session)
		} else if err == nil {
			err = s.backend.Listen(ctx, s.session, epoch, now.Seq, func(envelope.InboxItem) {})
		}
	}
	if errors.Is(err, pool.ErrFenced) && retry.Sleep(ctx, settleWait) == nil {
		s.stop(err)
	}
}

// Run publishes an input to its end. If that is the output of a pipe's Claude Code, it joins the pipe's runtime.
func (s *Stream) Run(input io.Reader, options ingest.Options) (adapter.Result, error) {
	if !options.NewEpoch && options.Format != formatClaude {
		return ingest.Run(s.ctx, input, s, options)
	}
	options.Label = rand.Text()[:16]
	var opening sync.WaitGroup
	silent, spoke := context.WithCancel(s.ctx)
	opening.Go(func() {
		if options.NewEpoch && retry.Sleep(silent, settleWait) == nil && !startedWith(s.current(options.Format).Epoch.String(), s.session, s.started) {
			opener := &envelope.Event{Type: envelope.LeaseReleased, EventID: options.Label, Epoch: envelope.EpochLabel(options.Label)}
			if options.Format == formatClaude {
				_ = s.pub.Publish(s.ctx, opener) // unwatched, since the epoch of an inbox that starts late is no cause to stop
			} else {
				_ = s.Publish(s.ctx, opener) // Close has any error
			}
		}
	})
	buffered := bufio.NewReaderSize(input, 64<<10)
	_, _ = buffered.Peek(1) // the read after this one has the error again
	spoke()
	opening.Wait()
	if options.Format == formatClaude {
		first, _ := buffered.Peek(buffered.Buffered())
		s.findPipe(first, &options)
	}
	return ingest.Run(s.ctx, buffered, s, options)
}

// current returns the session's epoch, or the zero value if the format has no pipe or the look-up fails.
func (s *Stream) current(format string) (now envelope.EpochState) {
	if format == formatClaude {
		ctx, cancel := context.WithTimeout(s.ctx, lookupWait)
		defer cancel()
		now, _ = s.backend.Epoch(ctx, s.session)
	}
	return now
}

// findPipe looks at Claude Code's first output. If "agentfold inbox" feeds that Claude Code, it sets the options to join
// the runtime of that inbox.
func (s *Stream) findPipe(output []byte, options *ingest.Options) {
	var label string
	if tag := claudeTag.FindSubmatch(output); tag != nil {
		label = pipePrefix + string(tag[1])
	}
	if !startedWith(label, s.session, s.started) {
		now := s.current(formatClaude)
		current := now.Epoch.String()
		if len(output) == 0 { // a pipe that never had work must not replace its successor
			options.NewEpoch = options.NewEpoch && !strings.HasPrefix(current, pipePrefix)
			return
		}
		if now.Sequence > 0 || label != current && (label != "" || !startedWith(current, s.session, s.started)) {
			return
		}
		label = cmp.Or(label, current)
	}
	if label != "" {
		options.Label, options.Join, options.Lease = label, true, cmp.Or(options.Lease, projection.DefaultLease)
	}
}
