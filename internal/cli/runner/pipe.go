package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/write/lease"
	"github.com/agentfold/agentfold/internal/write/pool"
	"github.com/agentfold/agentfold/projection"
)

// The two ends of "inbox | claude | publish" are one runtime, but have only Claude Code between them. So inbox opens an
// epoch under a label that is also the runtime's id, and puts the label's tag into every frame. publish finds the tag in
// Claude Code's output, or else asks the session.

const (
	pipePrefix = "pipe-"
	// pipeStartWindow is how far apart the two ends of one pipe may start.
	pipeStartWindow = 10 * time.Second
	stampMask       = 1<<24 - 1
)

// pipeStamp returns the first half of a tag, made of the session and the time. It distinguishes a pipe that has just
// started for this session from one whose tag appears in a recording.
func pipeStamp(session string, at time.Time) uint64 {
	return (uint64(at.Unix()) + xxh3.HashString(session)) & stampMask
}

// startedWith reports whether a label belongs to a pipe of the session that started within pipeStartWindow of at.
func startedWith(label, session string, at time.Time) bool {
	tag, isPipe := strings.CutPrefix(label, pipePrefix)
	number, err := strconv.ParseUint(tag, 16, 48)
	since := (number>>24 - pipeStamp(session, at.Add(-pipeStartWindow))) & stampMask
	return isPipe && err == nil && since <= uint64(2*pipeStartWindow/time.Second)
}

func newPipeFrames(session string) *claudeFrames {
	return &claudeFrames{tag: fmt.Sprintf("%06x%06x", pipeStamp(session, time.Now()), rand.Uint32()&stampMask)}
}

// ClaudeLines returns a function that shows an item as Claude Code's input, without its files, or gives nil if there is no
// such input. It claims nothing.
func ClaudeLines() func(*envelope.InboxItem) []byte {
	frames := &claudeFrames{tag: strings.Repeat("0", 12)}
	return func(item *envelope.InboxItem) []byte {
		if frame, _ := frames.encode(input{InboxItem: item}, nil); frame != nil { // only a file can be refused
			return jsonLine(frame)
		}
		return nil
	}
}

// pipe is the end of a pipe that feeds Claude Code.
type pipe struct {
	backend Backend
	session string
	runtime pool.Runtime
	frames  *claudeFrames
	pub     Publisher
	to      io.Writer
}

// FeedPipe replaces a session's runtime, and writes Claude Code's input: each prompt once its claim has won, and the
// answers and cancels. It returns pool.ErrFenced when it is replaced in turn, after it has told Claude Code to stop.
func FeedPipe(ctx context.Context, backend Backend, session string, options envelope.InboxOptions, to io.Writer) (err error) {
	p := &pipe{backend: backend, session: session, frames: newPipeFrames(session), to: to}
	label := pipePrefix + p.frames.tag
	p.runtime = pool.Runtime{ID: label, Epoch: envelope.EpochLabel(label)}
	if p.pub, err = backend.Publisher(session); err != nil {
		return err
	}
	if err = p.run(ctx, options); errors.Is(err, pool.ErrFenced) {
		_ = p.write(input{InboxItem: &envelope.InboxItem{Kind: envelope.InboxCancel}}) // Claude Code may have exited
	} else if errors.Is(err, errRewound) {
		err = fmt.Errorf(`%w; start the pipe again, or use "agentfold run", which goes on from the rewind`, err)
		_ = p.publish(ctx, &envelope.Event{Type: envelope.RuntimeWarning, Payload: jsonx.Must(object{"message": err.Error()})}) // if this fails, the command still prints the error
	}
	return err
}

func (p *pipe) run(ctx context.Context, options envelope.InboxOptions) error {
	if err := p.publish(ctx, lease.Renewal(projection.DefaultLease)); err != nil {
		return err
	}
	opened, err := p.backend.Epoch(ctx, p.session)
	if err != nil {
		return err
	} else if opened.Epoch != p.runtime.Epoch {
		return pool.Fenced(p.session)
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	f := newFeed(p.backend, p.session, p.runtime, func(item *envelope.InboxItem) {
		if err := p.deliver(ctx, item); err != nil {
			stop(err)
		}
	})
	listened := make(chan struct{})
	go func() {
		defer close(listened)
		stop(f.listen(ctx, opened.Seq))
	}()
	err = f.claimPrompts(ctx, options, func(*envelope.InboxItem) error { return nil })
	err = cmp.Or(context.Cause(ctx), err)
	stop(nil)
	<-listened
	return err
}

// deliver writes an item, or fails the turn of a prompt that Claude Code cannot be given.
func (p *pipe) deliver(ctx context.Context, item *envelope.InboxItem) error {
	prompt, refusal := readInput(ctx, p.backend, item)
	if refusal == nil {
		_, refusal = promptBlocks(prompt, nil, claudeBlock)
	}
	if refusal != nil {
		return p.publish(ctx, &envelope.Event{Type: envelope.TurnFailed, TurnID: item.TurnID, Payload: jsonx.Must(object{"message": refusal.Error()})})
	}
	return p.write(prompt)
}

func (p *pipe) write(item input) error {
	frame, err := p.frames.encode(item, nil)
	if frame != nil {
		_, err = p.to.Write(append(jsonLine(frame), '\n'))
	}
	return err
}

func (p *pipe) publish(ctx context.Context, e *envelope.Event) error {
	e.EventID, e.Epoch, e.RuntimeID = p.frames.nextID(), p.runtime.Epoch, p.runtime.ID
	return cmp.Or(p.pub.Publish(ctx, e), p.pub.Flush(ctx))
}
