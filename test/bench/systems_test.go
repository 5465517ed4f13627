package bench

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/subjects"
)

// A liveSystem is whatever takes the live load. Its functions are called for one session at a time.
type liveSystem struct {
	processes  []*testbed.Process
	streamURL  func(session int) string
	token      func(session int, text string)
	tool, turn func(session int)
	watchHead  func(ctx context.Context, session int, saw func(head []byte)) // nil if it has no heads
	logBytes   func() uint64                                                 // nil if it has no log
	stop       func()
}

type newSystem func(b *testing.B, sessions int) *liveSystem

// A driver gives a system its token, tool and turn.
type driver func(d *deployment, system *liveSystem, gateway string, sessions int)

// stock is a stock nats-server, a worker and a gateway.
func stock(drive driver) newSystem {
	return func(b *testing.B, sessions int) *liveSystem {
		d := withWorker(deploy(b, ""))
		_, gateway := d.start("gateway")
		return d.liveSystem(drive, gateway, sessions)
	}
}

func serveSystem(b *testing.B, sessions int) *liveSystem {
	d, gateway := embedded(b)
	return d.liveSystem(goText, gateway, sessions)
}

func (d *deployment) liveSystem(drive driver, gateway string, sessions int) *liveSystem {
	watching := testbed.StoreAt(d, d.url)
	system := &liveSystem{
		processes: d.processes,
		streamURL: func(i int) string { return gateway + "/v1/sessions/" + sessionName(i) + "/stream" },
		watchHead: func(ctx context.Context, i int, saw func([]byte)) {
			_ = watching.Snapshots.Watch(ctx, subjects.SessionKey(sessionName(i)), func(_ string, head []byte, _ uint64) error {
				saw(head)
				return nil
			}, nil)
		},
		logBytes: func() uint64 {
			info, err := eventlog.Info(d.Context(), d.st)
			d.check(err)
			return info.State.Bytes
		},
		stop: func() { watching.Conn.Close(); d.stop() },
	}
	drive(d, system, gateway, sessions)
	return system
}

var goText, goReasoning = goClient((*client.Agent).Text), goClient((*client.Agent).Reason)

// goClient uses the Go client's own calls.
func goClient(stream func(*client.Agent, context.Context, string) error) driver {
	return func(d *deployment, system *liveSystem, _ string, sessions int) {
		ctx, open, turns := d.Context(), make([]*client.Session, sessions), make([]*client.Turn, sessions)
		for i := range open {
			var err error
			open[i], err = d.client.Open(ctx, sessionName(i), client.SessionOptions{})
			d.check(err)
		}
		system.token = func(i int, text string) {
			if err := stream(&turns[i].Agent, ctx, text); err != nil {
				d.Fatal(err)
			}
		}
		system.tool = func(i int) {
			tool, err := turns[i].StartTool(ctx, "search", map[string]string{"query": "the weather"})
			d.check(err)
			d.check(tool.Result(ctx, "found"))
		}
		system.turn = func(i int) {
			var err error
			if turns[i] != nil {
				d.check(turns[i].Complete(ctx))
			}
			turns[i], err = open[i].StartTurn(ctx, "Go on.")
			d.check(err)
		}
	}
}

// plainEvents writes an event for each token, as a runtime with none of our code does.
func plainEvents(system *liveSystem, sessions int, send func(session int, event []byte)) {
	sequences := make([]int, sessions)
	emit := func(i int, eventType, rest string) {
		sequences[i]++
		send(i, fmt.Appendf(nil, `{"type":%q,"eventId":"r#%d","epoch":"r","sequence":%[2]d%s}`, eventType, sequences[i], rest))
	}
	system.token = func(i int, text string) { emit(i, envelope.ModelDelta, `,"payload":{"delta":"`+text+`"}`) }
	system.tool = func(i int) {
		call := fmt.Sprintf(`,"toolCallId":"c%d"`, sequences[i])
		emit(i, envelope.ModelCompleted, `,"payload":{"continues":true}`)
		emit(i, envelope.ToolStarted, call+`,"payload":{"name":"search","input":{"query":"the weather"}}`)
		emit(i, envelope.ToolResult, call+`,"payload":{"output":"found"}`)
	}
	system.turn = func(i int) {
		if sequences[i] > 0 {
			emit(i, envelope.TurnCompleted, "")
		}
		emit(i, envelope.TurnStarted, fmt.Sprintf(`,"turnId":"t%d"`, sequences[i]))
	}
}

// tokenPerMessage publishes with the stock NATS client.
func tokenPerMessage(d *deployment, system *liveSystem, _ string, sessions int) {
	js, err := jetstream.New(d.conn, jetstream.WithPublishAsyncMaxPending(1<<16))
	d.check(err)
	plainEvents(system, sessions, func(i int, event []byte) {
		_, _ = js.PublishMsgAsync(&nats.Msg{Subject: d.events(i), Data: event}) // the viewers notice what is lost
	})
}

// overHTTP posts batches to the gateway, as Centrifugo is given them.
func overHTTP(_ *deployment, system *liveSystem, gateway string, sessions int) {
	send, stop := postInBatches(gateway+"/v1/events", "batches", 1000)
	plainEvents(system, sessions, func(i int, event []byte) {
		send(i, fmt.Appendf(nil, `{"sessionId":%q,"events":[%s]}`, sessionName(i), event))
	})
	stopDeployment := system.stop
	system.stop = func() { stopDeployment(); stop() }
}

// postInBatches posts items as a list in a JSON object. Each of its senders has one request in flight, which keeps its
// sessions' order, and whatever comes meanwhile goes into its next.
func postInBatches(url, list string, most int) (send func(session int, item []byte), stop func()) {
	queues := make([]chan []byte, 4)
	var senders sync.WaitGroup
	for i := range queues {
		queues[i] = make(chan []byte, 1<<16)
		senders.Go(func() {
			for first := range queues[i] {
				body := fmt.Appendf(nil, `{%q:[%s`, list, first)
				for range min(len(queues[i]), most-1) {
					body = append(append(body, ','), <-queues[i]...)
				}
				if response, err := web.Post(url, "application/json", bytes.NewReader(append(body, "]}"...))); err == nil {
					_, _ = io.Copy(io.Discard, response.Body) // the viewers notice what is lost
					response.Body.Close()
				}
			}
		})
	}
	return func(session int, item []byte) { queues[session%len(queues)] <- item }, func() {
		for _, queue := range queues {
			close(queue)
		}
		senders.Wait()
	}
}
