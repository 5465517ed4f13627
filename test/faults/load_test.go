//go:build unix

package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

const publishers = 18

// session is what was acknowledged of one session.
type session struct {
	id      string
	events  int64
	text    strings.Builder
	prompts []string
	// abandoned means that its runtime went silent with a lease and an open turn, so it has to turn stale.
	abandoned bool
}

// load publishes to many sessions, one after another on each of its publishers.
type load struct {
	stop func()

	mu       sync.Mutex
	sessions []*session
	current  [publishers]*session
}

func startLoad(s *system, seed uint64) *load {
	c, err := client.New(testbed.Connect(s.t, s.publishers.url()), client.Config{})
	testbed.Check(s.t, err)
	l := &load{}
	going, stop := context.WithCancel(s.t.Context())
	var wg sync.WaitGroup
	for i := range publishers {
		random := rand.New(rand.NewPCG(seed, uint64(100+i)))
		wg.Go(func() {
			for n := 0; going.Err() == nil; n++ {
				acked := &session{id: fmt.Sprintf("p%d.s%d", i, n)}
				l.mu.Lock()
				l.sessions, l.current[i] = append(l.sessions, acked), acked
				l.mu.Unlock()
				if err := l.run(s.t.Context(), going, c, acked, random); err != nil && s.t.Context().Err() == nil {
					s.t.Errorf("publishing to %s: %v", acked.id, err)
					return
				}
			}
		})
	}
	l.stop = func() {
		stop()
		wg.Wait()
	}
	s.t.Cleanup(l.stop)
	return l
}

// run publishes one session. Half of them have no sequences, so that nothing but the worker keeps their text in order.
func (l *load) run(ctx, going context.Context, c *client.Client, acked *session, random *rand.Rand) error {
	p, err := c.Publisher(acked.id)
	if err != nil {
		return err
	}
	sequenced, sequence := random.IntN(2) == 0, int64(0)
	event := func(eventType string, payload any) *envelope.Event {
		e := &envelope.Event{Type: eventType, EventID: fmt.Sprintf("%016x", random.Uint64()), Payload: jsonx.Must(payload)}
		if sequenced && !envelope.IsControl(eventType) {
			sequence++
			e.Sequence = sequence
		}
		return e
	}
	send := func(events ...*envelope.Event) error {
		if err := p.Publish(ctx, events...); err != nil {
			return err
		}
		return p.Flush(ctx)
	}
	for n, length := 0, 50+random.IntN(400); n < length && (n == 0 || going.Err() == nil); n++ {
		var events []*envelope.Event
		var text string
		var prompts []string
		for i := range 1 + random.IntN(4) {
			delta := fmt.Sprintf("%d.%d ", n, i)
			if random.IntN(40) == 0 { // enough for pages
				delta = strings.Repeat(delta, 1000)
			}
			text += delta
			events = append(events, event(envelope.ModelDelta, map[string]string{"messageId": fmt.Sprint("m", n/50), "delta": delta}))
		}
		if random.IntN(30) == 0 {
			prompt := event(envelope.PromptSent, map[string]string{"text": "go on"})
			events, prompts = append(events, prompt), []string{prompt.EventID}
		}
		if err := send(events...); err != nil {
			return err
		}
		l.mu.Lock()
		acked.events, acked.prompts = acked.events+int64(len(events)), append(acked.prompts, prompts...)
		acked.text.WriteString(text)
		l.mu.Unlock()
		_ = retry.Sleep(going, time.Duration(random.IntN(200))*time.Millisecond)
	}
	if random.IntN(2) == 0 {
		if err := send(event(envelope.LeaseRenewed, map[string]int{"ttlMs": 3000}), event(envelope.TurnStarted, map[string]int{})); err != nil {
			return err
		}
		l.mu.Lock()
		acked.events, acked.abandoned = acked.events+1, true
		l.mu.Unlock()
	}
	return p.Close(ctx)
}

// acknowledged returns how many events each publisher's current session has.
func (l *load) acknowledged() map[string]int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	counts := map[string]int64{}
	for _, s := range l.current {
		if s != nil && s.events > 0 {
			counts[s.id] = s.events
		}
	}
	return counts
}
