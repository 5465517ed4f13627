package demo

import (
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/retry"
)

func bugfix(s *stage, _ bool) {
	s.turn("A customer was charged twice for order 4417. Find out why, and fix it.", func(a actor) {
		a.think("Two charges for one order suggests a retry. If the first request timed out after the provider had accepted it, " +
			"only an idempotency key would stop the second. I should see where that key comes from.")
		a.say("I'll start with how a charge is retried.")
		a.tool("Grep", object{"pattern": "IdempotencyKey", "path": "billing"},
			"billing/charge.go:41:\t\treq.IdempotencyKey = uuid.NewString()\nbilling/refund.go:28:\treq.IdempotencyKey = refund.ID")
		a.tool("Read", object{"path": "billing/charge.go"}, chargeSource)
		a.say("The key is made **inside** the retry loop, so each attempt looks like a new payment. A test should show that before I change anything.")
		a.tool("Bash", object{"command": "go test ./billing -run TestRetryAfterTimeout"},
			errors.New("--- FAIL: TestRetryAfterTimeout (0.02s)\n    charge_test.go:88: got 2 charges, want 1\nFAIL"), "compiling")
		a.tool("Edit", object{"path": "billing/charge.go", "old": "uuid.NewString()", "new": `"order-" + order.ID`}, "1 line changed")
		a.publish(envelope.Event{Type: envelope.ArtifactChanged, ArtifactID: "charge-patch"}, object{
			"title": "One key per order", "path": "billing/charge.go", "mimeType": "text/x-diff",
			"preview": "-\t\treq.IdempotencyKey = uuid.NewString()\n+\t\treq.IdempotencyKey = \"order-\" + order.ID",
		})
		a.tool("Bash", object{"command": "go test ./billing"}, "ok  \tshop/billing\t0.41s", "compiling", "running 23 tests")
		a.say(`## Fixed

The provider accepted the first request, but its reply timed out. The retry carried a **new** idempotency key, so it was charged too.

´´´go
req.IdempotencyKey = "order-" + order.ID
´´´

- Every attempt for an order now has the same key.
- ´TestRetryAfterTimeout´ failed before the change and passes after it.
- Refunds were safe: they already use the refund's id.`)
	})
	s.turn("Was anyone else affected?", func(a actor) {
		a.tool("Query", object{"sql": "select order_id, count(*), max(amount) from charges group by 1 having count(*) > 1"},
			[]object{{"order": 4417, "charges": 2, "amount": "59.00"}, {"order": 4630, "charges": 2, "amount": "18.50"}})
		a.say(`One other order:

| Order | Charges | To refund |
|---|---|---|
| 4417 | 2 | €59.00 |
| 4630 | 2 | €18.50 |

I have not issued the refunds.`)
	})
}

const chargeSource = `func (c *Client) Charge(ctx context.Context, order Order) (err error) {
	req := newRequest(order)
	for range maxAttempts {
		req.IdempotencyKey = uuid.NewString()
		if err = c.post(ctx, req); !isTimeout(err) {
			break
		}
	}
	return err
}`

func approval(s *stage, again bool) {
	if again {
		s.turn("", func(a actor) {
			a.say("I was restarted, and my request ended with the old process. I'll ask again.")
			dropTable(a)
		})
		return
	}
	s.turn("The migration finished last month. Drop orders_old from production.", func(a actor) {
		a.think("This cannot be undone. Check that nothing reads the table and that a backup has it, then ask.")
		a.tool("Query", object{"sql": "select last_seq_scan, n_live_tup from pg_stat_user_tables where relname = 'orders_old'"},
			object{"lastRead": "34 days ago", "rows": 1_204_117})
		a.say("Nothing has read ´orders_old´ for 34 days, and last night's backup has it. Dropping it needs your approval.")
		dropTable(a)
	})
}

func approvalReply(a actor, _ string) {
	a.say("Whatever you write here, I ask for the same approval, so that you can try the other button.")
	dropTable(a)
}

func dropTable(a actor) {
	var answer client.Answer
	a.call("Bash", object{"command": `psql production -c "drop table orders_old"`}, func(tool *client.Tool) any {
		a.do(func() (err error) {
			answer, err = tool.Approve(a.ctx, "Drop the table orders_old (1.2 million rows)?")
			return err
		})
		if !answer.Allowed() {
			return errors.New("it was denied, and did not run")
		}
		a.progress(tool, "waiting for the lock")
		return "DROP TABLE"
	})
	if answer.Allowed() {
		a.say("Done. ´orders_old´ is gone, which frees **3.1 GB**.")
	} else {
		a.say("Understood. I left ´orders_old´ as it is.")
	}
}

func team(s *stage, _ bool) {
	s.turn("Add rate limits to the public API. Split the work, and have it reviewed.", func(a actor) {
		steps := []string{"Measure today's traffic", "List the public routes", "Write the limiter", "Review the change"}
		var board []object
		task := func(i int) string { return "task-" + strconv.Itoa(i+1) }
		for i, step := range steps {
			board = append(board, object{"title": step, "done": false})
			a.publish(envelope.Event{Type: envelope.TaskCreated, TaskID: task(i)},
				object{"objective": step, "dependencies": [][]string{{}, {}, {task(0), task(1)}, {task(2)}}[i]})
		}
		a.publish(envelope.Event{Type: envelope.StateSnapshot}, object{"state": object{"checklist": board}})
		step := func(i int, role, prompt, summary string, play func(actor)) {
			a.publish(envelope.Event{Type: envelope.TaskStarted, TaskID: task(i)}, object{})
			a.delegate(role, steps[i], prompt, summary, play)
			a.publish(envelope.Event{Type: envelope.TaskCompleted, TaskID: task(i)}, object{"summary": summary})
			done := object{"op": "replace", "path": "/checklist/" + strconv.Itoa(i) + "/done", "value": true}
			a.publish(envelope.Event{Type: envelope.StateDelta}, object{"patch": []object{done}})
		}
		handoff := func(id, from, to, what string) {
			for _, eventType := range []string{envelope.HandoffRequested, envelope.HandoffCompleted} {
				a.publish(envelope.Event{Type: eventType, HandoffID: id, Title: what}, object{"from": from, "to": to})
			}
		}
		a.say("Two subagents will gather the facts side by side. A third writes the limiter, and a fourth reviews it.")

		var both sync.WaitGroup
		both.Go(func() {
			step(0, "analyst", "Find the request rates per API key over the last week.", "99% of keys stay under 40 requests a minute.", func(a actor) {
				a.tool("Query", object{"metric": "requests_per_minute", "by": "api_key", "range": "7d"},
					object{"p50": 3, "p99": 38, "max": 2140}, "scanning 7 days")
				a.say("99% of keys stay under **40 requests a minute**. One key peaks at 2,140, polling ´/orders´.")
			})
		})
		both.Go(func() {
			step(1, "explorer", "List the routes that an API key can reach.", "12 routes, all behind one middleware.", func(a actor) {
				a.tool("Grep", object{"pattern": "public.Handle", "path": "api"}, "12 matches in api/routes.go")
				a.say("There are 12 public routes, and all pass through ´requireKey´. That is the place for a limit.")
			})
		})
		both.Wait()

		handoff("findings", "analyst", "implementer", "Traffic figures and routes")
		step(2, "implementer", "Limit each key to 120 requests a minute.", "A token bucket per key, with tests.", func(a actor) {
			a.think("A token bucket allows short bursts, which honest clients have. Three times the 99th percentile leaves room.")
			a.tool("Write", object{"path": "api/limit.go"}, "64 lines written")
			a.tool("Bash", object{"command": "go test ./api"}, "ok  \tshop/api\t1.08s", "running 41 tests")
			a.publish(envelope.Event{Type: envelope.ArtifactChanged, ArtifactID: "limiter", TaskID: task(2)},
				object{"title": "The limiter", "path": "api/limit.go", "preview": "A token bucket per API key: 120 a minute, bursts of 30."})
			a.say("The limiter is in ´api/limit.go´. Past the limit, a request gets a 429 with ´Retry-After´.")
		})

		handoff("patch", "implementer", "reviewer", "The limiter and its tests")
		a.publish(envelope.Event{Type: envelope.ReviewRequested, ReviewID: "limiter", TaskID: task(3), Title: "Review api/limit.go"}, object{})
		step(3, "reviewer", "Review api/limit.go for races and leaks.", "Approved.", func(a actor) {
			a.tool("Bash", object{"command": "go test -race ./api"}, "ok  \tshop/api\t3.52s", "running 41 tests")
			a.say("No races, and idle buckets are removed after ten minutes. Approved.")
			a.publish(envelope.Event{Type: envelope.ReviewVerdict, ReviewID: "limiter", TaskID: task(3), EvidenceID: "race-run", Title: "The race detector is quiet"},
				object{"verdict": "approved", "summary": "41 tests pass with -race."})
		})
		a.say(`Rate limits are ready to merge.

1. Each key gets **120 requests a minute**, in bursts of up to 30.
2. All 12 public routes are covered.
3. One customer will hit the limit, and should be told first.`)
	})
}

var errCrash = errors.New("the scripted crash")

func restart(s *stage, again bool) {
	if !again {
		s.do(func() error {
			turn, err := s.session.StartTurn(s.ctx, "Rebuild the search index from the product table.")
			if err != nil {
				return err
			}
			err = s.runTurn(s.ctx, turn, func(a actor) {
				a.say("There are 80,000 products. I'll index them in batches, and save a checkpoint after each.")
				a.call("Bash", object{"command": "shop reindex"}, func(tool *client.Tool) any {
					a.progress(tool, "10,000 of 80,000", "20,000 of 80,000", "30,000 of 80,000")
					a.do(func() error { return errCrash })
					return nil
				})
			})
			if !errors.Is(err, errCrash) {
				return err
			}
			// The runtime dies here, with its turn and its tool open, and another takes its place.
			s.closeSession()
			if err := retry.Sleep(s.ctx, s.scaled(4*time.Second)); err != nil {
				return err
			}
			return s.openSession()
		})
	}
	s.turn("", func(a actor) {
		a.say("I was restarted in the middle of that command, which is why it shows as interrupted. The checkpoint says 30,000, so I'll go on from there.")
		a.tool("Bash", object{"command": "shop reindex --resume"}, "80,000 products indexed", "50,000 of 80,000", "70,000 of 80,000")
		a.say("The index is rebuilt: **80,000 products**, none of them twice.")
	})
}
