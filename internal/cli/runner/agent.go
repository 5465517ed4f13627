package runner

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentfold/agentfold/adapter"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/cli/transcript"
)

type object = map[string]any

// protocol is the part of a format that talks to a command. Its methods are never called concurrently.
type protocol interface {
	// args returns what to add to the command line.
	args() []string
	// send writes a prompt, an answer or a cancel.
	send(item input) error
	// receive sees each line of output, and reports whether the adapter is to read it. An error stops the command.
	receive(line jsonx.Object) (keep bool, err error)
}

var protocols = map[string]func(*agent) protocol{formatEvents: newEvents, formatClaude: newClaude, "acp": newACP, "pi": newPi}

// errCannotResume means that the command does not know the session that it was asked to resume, and has run nothing.
var errCannotResume = errors.New("the agent cannot resume its session")

// agent is a running command, with the protocol that writes to it and the adapter that reads it.
type agent struct {
	format, session string
	past            *past
	out             *output
	child           *child
	ended           chan struct{} // closed when the command has exited and all its output is published

	mu          sync.Mutex
	protocol    protocol
	toAdapter   *io.PipeWriter
	ownID       string // the command's id for its session
	turn        string
	prompts     int
	promptStart int64     // how many bytes had been written before the last prompt
	printedAt   time.Time // of its last line; zero if that was before the last prompt
	fault       error     // why the command was stopped
}

func (s *session) startAgent(past *past) (_ *agent, err error) {
	a := &agent{format: s.Format, session: s.id, past: past, out: s.out, ended: make(chan struct{})}
	a.protocol = protocols[s.Format](a)
	if a.child, err = startChild(slices.Concat(s.Command, a.protocol.args()), s.watchdog, s.log); err != nil {
		return nil, err
	}
	var fromAgent *io.PipeReader
	fromAgent, a.toAdapter = io.Pipe()
	var reading sync.WaitGroup
	reading.Go(func() { a.readOutput(&s.servesMany) })
	reading.Go(func() {
		err := s.convert(s.out.ctx, fromAgent, s.out)
		fromAgent.Close()
		a.mu.Lock()
		defer a.mu.Unlock()
		a.abort(err)
	})
	go func() {
		reading.Wait()
		<-a.child.exited
		close(a.ended)
	}()
	return a, nil
}

// convert reads an agent's output to its end.
func (s *session) convert(ctx context.Context, output io.Reader, sink adapter.Sink) error {
	options := adapter.Options{Format: s.Format, OnBadLine: func(bad adapter.BadLine) { s.log.Warn("the agent printed a bad line", "cause", bad) }}
	if s.Format == formatEvents {
		options.Format, options.Adapter = "run", new(bareEvents)
	}
	_, err := adapter.Convert(ctx, output, sink, options)
	return err
}

// abort stops the command if err is not nil. It needs the lock.
func (a *agent) abort(err error) {
	if err != nil {
		a.fault = cmp.Or(a.fault, err)
		go a.child.stop(false)
	}
}

func (a *agent) readOutput(servesMany *atomic.Bool) {
	defer a.child.stdout.Close()
	lines := bufio.NewScanner(a.child)
	lines.Buffer(nil, envelope.MaxEventBytes)
	for lines.Scan() {
		a.mu.Lock()
		if a.printedAt = time.Now(); a.prompts > 1 {
			servesMany.Store(true)
		}
		keep, err := a.protocol.receive(jsonx.Value(bytes.TrimSpace(lines.Bytes())).Object())
		if a.abort(err); keep && a.fault == nil {
			a.record(lines.Bytes())
		}
		a.mu.Unlock()
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if lines.Err() != nil {
		a.abort(fmt.Errorf("the agent printed a line of more than %d MiB", envelope.MaxEventBytes>>20))
	}
	a.toAdapter.Close()
}

// record gives a line to the adapter. The write fails only if the adapter has ended, and that reports its own error.
func (a *agent) record(line []byte) {
	_, _ = a.toAdapter.Write(append(slices.Clip(line), '\n'))
}

func jsonLine(message any) []byte { return transcript.CleanJSON(jsonx.Must(message)) }

// write sends a message to the command, and returns its text.
func (a *agent) write(message any) []byte {
	line := jsonLine(message)
	a.child.write(append(line, '\n'))
	return line
}

func (a *agent) send(item input) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if item.Kind == envelope.InboxAnswer && a.prompts == 0 && a.format != formatEvents {
		a.abort(errors.New("the request was made by another kind of runtime, so this agent cannot take its answer"))
		return
	}
	claimed, before := item.Kind == envelope.InboxPrompt || a.prompts == 0, a.child.written
	if claimed {
		a.turn, a.printedAt = item.TurnID, time.Time{}
		a.prompts++
	}
	if a.abort(a.protocol.send(item)); claimed {
		a.promptStart = before
		a.setOwnID(a.ownID)
	}
}

// exitsAfterTurn reports whether a command that has ended its turn exits within exitWait of its last line.
func (a *agent) exitsAfterTurn(ctx context.Context) bool {
	a.mu.Lock()
	deadline := a.printedAt.Add(exitWait)
	a.mu.Unlock()
	select {
	case <-a.ended:
		return true
	case <-time.After(time.Until(deadline)):
	case <-ctx.Done():
	}
	return false
}

// ignoredPrompt reports whether a command that had served earlier turns has exited with no output for the last prompt.
func (a *agent) ignoredPrompt() bool { return a.prompts > 1 && a.printedAt.IsZero() }

// missedPrompt reports whether a command that had served earlier turns has exited without reading any of the last prompt.
func (a *agent) missedPrompt() bool { return a.prompts > 1 && a.child.consumed <= a.promptStart }

// setOwnID publishes the command's own id for its session, and the last turn that it was given, so that a later command can
// resume that session.
func (a *agent) setOwnID(id string) {
	if a.ownID = id; id != "" {
		a.out.emit(envelope.Event{Type: envelope.SessionUpdated}, object{factAgentSession: agentSession{Format: a.format, SessionID: a.session, ID: id, TurnID: a.turn}})
	}
}

// catchUp returns the conversation so far, for the first prompt of a command that has not resumed its session.
func (a *agent) catchUp() []file {
	if a.prompts > 1 || len(a.past.history) == 0 {
		return nil
	}
	a.out.emit(envelope.Event{Type: envelope.RuntimeNotice}, object{"message": "The agent has started anew, and was given a transcript of the conversation."})
	return a.past.transcript()
}
