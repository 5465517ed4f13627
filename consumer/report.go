package consumer

import (
	"time"

	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/worker/fleet"
)

// keepReporting refreshes what the heartbeat, the readiness and the gauges say. It does no I/O, so it tells the truth
// also while everything else waits for the server.
func (t *term) keepReporting() {
	for retry.Sleep(t.ctx, 500*time.Millisecond) == nil {
		t.report()
	}
}

func (t *term) report() {
	now := t.now()
	t.mu.Lock()
	r := t.reader
	lag, oldest := r.pending, now
	if r.stalled && r.logEnd > r.at.seq {
		lag = r.logEnd - r.at.seq // at most: this counts other workers' partitions too
	}
	if lag > 0 && !r.at.time.IsZero() {
		oldest = r.at.time
	}
	var resident, aside int
	for _, s := range t.slots {
		if lag += uint64(len(s.mail)); len(s.mail) > 0 && s.mail[0].Time.Before(oldest) {
			oldest = s.mail[0].Time
		}
		if s.state != nil {
			resident++
		}
		if s.behind {
			aside++
		}
	}
	problem := t.problem()
	if r.outage != nil {
		problem = "it cannot read the log: " + r.outage.Error()
	}
	t.metrics.aside.Set(float64(aside))
	t.metrics.memory.Set(float64(t.stateBytes + t.mailBytes))
	t.mu.Unlock()
	t.update(func(self *fleet.Heartbeat) {
		self.Sessions, self.Lag, self.LagSeconds, self.Problem = resident, lag, max(now.Sub(oldest).Seconds(), 0), problem
	})
}
