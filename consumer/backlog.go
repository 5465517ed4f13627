package consumer

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/agentfold/agentfold/internal/write/pool"
	"github.com/agentfold/agentfold/subjects"
)

// backlogWait bounds what a scrape waits for the offers.
const backlogWait = 2 * time.Second

var (
	promptsWaiting = prometheus.NewDesc("agentfold_prompts_waiting", "Prompts, and answers to durable requests, that no runtime has claimed.", nil, nil)
	promptsReady   = prometheus.NewDesc("agentfold_prompts_ready", "Those of them that a free replica could claim now.", nil, nil)
	promptsOldest  = prometheus.NewDesc("agentfold_prompts_oldest_seconds", "Age of the one that has waited longest.", nil, nil)
	streamBytes    = prometheus.NewDesc("agentfold_stream_bytes", "Size of one of the namespace's streams, on one replica.", []string{"stream"}, nil)
)

// backlogCollector reports the whole namespace's backlog and size at each scrape. It reports nothing if NATS does not answer,
// since a zero would tell an autoscaler that there is no work.
type backlogCollector struct{ worker *Worker }

func (backlogCollector) Describe(out chan<- *prometheus.Desc) {
	out <- promptsWaiting
	out <- promptsReady
	out <- promptsOldest
	out <- streamBytes
}

func (c backlogCollector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), backlogWait)
	defer cancel()
	for _, stream := range c.worker.opened.Streams() {
		if info, err := c.worker.opened.Info(ctx, stream); err == nil {
			out <- prometheus.MustNewConstMetric(streamBytes, prometheus.GaugeValue, float64(info.State.Bytes), stream)
		}
	}
	backlog, err := pool.Waiting(ctx, c.worker.opened, subjects.Scope{All: true})
	if err != nil {
		return
	}
	out <- prometheus.MustNewConstMetric(promptsWaiting, prometheus.GaugeValue, float64(backlog.Prompts))
	out <- prometheus.MustNewConstMetric(promptsReady, prometheus.GaugeValue, float64(backlog.Ready))
	out <- prometheus.MustNewConstMetric(promptsOldest, prometheus.GaugeValue, backlog.Seconds)
}
