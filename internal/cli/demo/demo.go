// Package demo plays a few scripted sessions through the real client, at the pace of a real agent. No model is behind
// them, and their tools touch nothing.
package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
)

// Options are for tests. The zero value is what people see.
type Options struct {
	// Speed multiplies the pace.
	Speed float64
	// LiveEvents is how many events the live session gathers before it is deleted and starts again.
	LiveEvents int64
}

// scene is the script of one session.
type scene struct {
	session, title string
	// play runs the script. again is true if an earlier run was interrupted.
	play func(s *stage, again bool)
	// reply answers a prompt.
	reply func(a actor, prompt string)
}

// playedKey is set in a session's metadata once its script has finished, so that a later run does not repeat it.
const playedKey = "demoPlayed"

// Run plays the sessions and then answers prompts in them, until ctx ends. It leaves a session alone once that has been
// deleted, or opened by another runtime.
func Run(ctx context.Context, c *client.Client, options Options) error {
	options.Speed, options.LiveEvents = cmp.Or(options.Speed, 1), cmp.Or(options.LiveEvents, 20_000)
	g, ctx := errgroup.WithContext(ctx)
	run := func(session, title string, play func(*stage) error) {
		g.Go(func() error {
			s := &stage{ctx: ctx, client: c, options: options, id: session, title: title}
			err := play(s)
			s.closeSession()
			if ctx.Err() != nil || errors.Is(err, client.ErrFenced) {
				return nil
			}
			return fmt.Errorf("the demo session %s: %w", session, err)
		})
	}
	for _, sc := range []scene{
		{"demo.bugfix", "Fix the double charge on retry", bugfix, chat},
		{"demo.approval", "Drop the old orders table", approval, approvalReply},
		{"demo.team", "Add rate limits to the public API", team, chat},
		{"demo.restart", "Rebuild the search index", restart, chat},
	} {
		run(sc.session, sc.title, sc.run)
	}
	run("demo.live", "A tour of agentfold", live)
	return g.Wait()
}

func (sc scene) run(s *stage) error {
	past, err := s.state()
	if err != nil {
		return err
	}
	if err := s.openSession(); err != nil {
		return err
	}
	if past.Session[playedKey] == nil {
		if past.Session["title"] == nil {
			s.publishCreated()
		}
		sc.play(s, len(past.Tools) > 0)
		s.do(func() error { return s.session.Emit(s.ctx, envelope.SessionUpdated, object{playedKey: true}) })
	}
	if err := s.err(); err != nil {
		return err
	}
	return s.serve(s.ctx, sc.reply)
}
