package consumer

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/projection"
)

// counted lists the verdicts that have a series, with their labels. Ticks and renewals are no events.
var counted = [...]struct {
	verdict projection.Verdict
	label   string
}{
	{projection.Applied, "applied"}, {projection.Duplicate, "duplicate"}, {projection.Fenced, "fenced"},
	{projection.Invalid, "invalid"}, {projection.Refused, "refused"},
}

// verdicts counts one session's events until they are committed, so that those applied again count once.
type verdicts [len(counted)]int

func (v *verdicts) count(verdict projection.Verdict) {
	for i := range counted {
		if counted[i].verdict == verdict {
			v[i]++
			return
		}
	}
}

type metrics struct {
	events                                            [len(counted)]prometheus.Counter
	commits, conflicts, failures, restores, evictions prometheus.Counter
	rebalances, restarts, rewinds, trims, rebuilds    prometheus.Counter
	unroutable, ticks, forwarded, erased, orphans     prometheus.Counter
	replays, delivered                                prometheus.Counter
	workers, quarantined, memory                      prometheus.Gauge
	delay                                             prometheus.Histogram

	logged atomic.Int64 // see mayLog
}

func newMetrics(w *Worker, registerer prometheus.Registerer) (*metrics, error) {
	var all []prometheus.Collector
	subsystem, labels := "worker", prometheus.Labels(nil)
	if w.definition != nil {
		subsystem, labels = "projection", prometheus.Labels{"projection": w.definition.id.String()}
	}
	options := func(name, help string) prometheus.Opts {
		return prometheus.Opts{Namespace: "agentfold", Subsystem: subsystem, Name: name, Help: help, ConstLabels: labels}
	}
	counter := func(name, help string) prometheus.Counter {
		c := prometheus.NewCounter(prometheus.CounterOpts(options(name, help)))
		all = append(all, c)
		return c
	}
	gauge := func(name, help string) prometheus.Gauge {
		g := prometheus.NewGauge(prometheus.GaugeOpts(options(name, help)))
		all = append(all, g)
		return g
	}
	live := func(name, help string, value func() float64) {
		all = append(all, prometheus.NewGaugeFunc(prometheus.GaugeOpts(options(name, help)), value))
	}
	m := &metrics{
		commits:     counter("commits_total", "Heads written."),
		conflicts:   counter("conflicts_total", "Commits that another writer beat, and that were done again."),
		failures:    counter("failures_total", "Restores and commits that failed, and that will be tried again."),
		restores:    counter("restores_total", "Sessions loaded into memory."),
		evictions:   counter("evictions_total", "Sessions dropped from memory."),
		rebalances:  counter("rebalances_total", "Times that the worker took a new share of the partitions."),
		restarts:    counter("restarts_total", "Times that it started again from the checkpoints, after a cut connection or a changed stream."),
		rewinds:     counter("log_rewinds_total", "Times that it found the log recreated, or without its newest messages."),
		trims:       counter("log_trims_total", "Times that it found the log trimmed past what it had read."),
		rebuilds:    counter("rebuilds_total", "Damaged snapshots rebuilt from the log."),
		unroutable:  counter("unroutable_messages_total", "Messages skipped because their subject names no session."),
		ticks:       counter("ticks_total", "Ticks appended for deadlines."),
		forwarded:   counter("inbox_items_total", "Answers, cancels and prompts forwarded to inboxes."),
		erased:      counter("deletions_total", "Purges of deleted sessions."),
		orphans:     counter("orphans_total", "Orphaned pages removed."),
		replays:     counter("replays_total", "Replay requests answered."),
		workers:     gauge("fleet_size", "Workers that this one knows of, itself included."),
		quarantined: gauge("sessions_set_aside", "Quarantined sessions: those that are being rebuilt, are catching up alone, or wait for a newer worker."),
		memory:      gauge("memory_bytes", "Estimated size of the sessions and messages in memory."),
		delay: prometheus.NewHistogram(prometheus.HistogramOpts{
			Namespace: "agentfold", Subsystem: subsystem, Name: "snapshot_delay_seconds", ConstLabels: labels,
			Help:    "Time from the storing of a commit's oldest message to the end of the commit.",
			Buckets: []float64{.005, .01, .025, .05, .075, .1, .25, .5, 1, 2.5, 5, 10, 60},
		}),
	}
	events := prometheus.NewCounterVec(prometheus.CounterOpts(options("events_total", "Events committed, by what became of them.")), []string{"verdict"})
	for i, c := range counted {
		m.events[i] = events.WithLabelValues(c.label)
	}
	live("lag_messages", "Messages of its partitions that are not in a snapshot yet.", func() float64 { return float64(w.heartbeat().Lag) })
	live("lag_seconds", "About the age of the oldest such message.", func() float64 { return w.heartbeat().LagSeconds })
	live("partitions", "Partitions that it owns.", func() float64 { return float64(len(w.heartbeat().Partitions)) })
	live("sessions", "Sessions in memory.", func() float64 { return float64(w.heartbeat().Sessions) })
	if w.definition == nil {
		all = append(all, events, backlogCollector{w})
	} else {
		builtinOnly := []prometheus.Collector{m.rebuilds, m.ticks, m.forwarded, m.erased, m.orphans, m.replays}
		m.delivered = counter("events_total", "Events given to the projection's function, with those that were given again.")
		all = slices.DeleteFunc(all, func(c prometheus.Collector) bool { return slices.Contains(builtinOnly, c) })
	}
	if registerer == nil {
		return m, nil
	}
	var err error
	for _, c := range append(all, m.delay) {
		err = errors.Join(err, registerer.Register(c))
	}
	return m, err
}

func (m *metrics) committed(v *verdicts, messages []envelope.Message, now time.Time) {
	m.commits.Inc()
	for i, n := range v {
		if n > 0 {
			m.events[i].Add(float64(n))
		}
	}
	if *v = (verdicts{}); len(messages) > 0 {
		m.delay.Observe(max(now.Sub(messages[0].Time).Seconds(), 0))
	}
}

// mayLog lets one line a second through, for faults that can come by the thousand. The counters have them all.
func (m *metrics) mayLog() bool {
	now := time.Now().Unix()
	return m.logged.Swap(now) != now
}
