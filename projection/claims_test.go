package projection_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/testkit/eventgen"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
)

// In these lines, T is any recent turn, N a new one, Q any request and R any recent runtime, which is also an epoch.
var claimSteps = []string{
	"prompt.sent eventId=N turnId=N text=go", "prompt.sent eventId=N turnId=N text=go", "prompt.sent eventId=N turnId=T text=go",
	"prompt.sent eventId=N turnId=N text=go ifBusy=interrupt", "cancel.requested", "cancel.requested turnId=T", "retry.requested",
	"action.answered actionId=Q decision=allow", "action.answered actionId=Q decision=deny", "rewind.requested fromEventId=T", "clock.tick",
	"eR turn.claimed runtimeId=R turnId=T", "eR turn.claimed runtimeId=R turnId=T actionId=Q", "eR session.claimed runtimeId=R",
	"eR turn.started runtimeId=R", "eR turn.started runtimeId=R turnId=T", "eR turn.submitted runtimeId=R turnId=T text=go",
	"eR model.completed runtimeId=R continues=true text=" + strings.Repeat("x", 5000), "eR tool.started runtimeId=R toolCallId=Q name=Pay",
	"eR action.required runtimeId=R actionId=Q toolCallId=Q durable=true", "eR action.required runtimeId=R actionId=Q turnId=T durable=true",
	"eR turn.suspended runtimeId=R", "eR turn.completed runtimeId=R", "eR turn.completed runtimeId=R turnId=T", "eR turn.failed runtimeId=R",
	"eR lease.released runtimeId=R", "eR subagent.started runtimeId=R subagentId=Q background=true",
}

// An offer whose claim lost would be offered and claimed for ever, and one that won twice would run twice.
func TestWhatIsOfferedCanBeClaimedOnce(t *testing.T) {
	for seed := range testbed.Size[uint64](30, 150) {
		random, verdict := rand.New(rand.NewPCG(seed, 0)), ""
		direct := projection.New(projection.Options{Observe: func(o *projection.Outcome) {
			if o.Notice != nil {
				verdict = o.Notice.Verdict
			}
		}})
		stored := new(archive)
		restarted := projection.NewArchived(stored, projection.Options{})
		m, history := envelope.Message{Session: "s", Time: eventgen.Start}, ""
		apply := func(line string) {
			m.Seq++
			m.Data, history = eventOf(t, line, m.Seq), history+fmt.Sprintf("\n%.100s", line)
			if err := cmp.Or(direct.ApplyMessage(m), restarted.ApplyMessage(m)); err != nil {
				t.Fatal(err)
			}
		}
		turns, runtimes, won := 0, 0, map[string]bool{}
		for range 60 {
			step := claimSteps[random.IntN(len(claimSteps))]
			if strings.Contains(step, "=N") {
				turns++
			}
			if step == "clock.tick" {
				m.Time = m.Time.Add(time.Minute)
			}
			runtime := fmt.Sprint("r", runtimes-random.IntN(8)/7)
			apply(strings.NewReplacer("=N", fmt.Sprint("=p", turns), "=T", fmt.Sprint("=p", turns-random.IntN(3)),
				"=Q", fmt.Sprint("=q", random.IntN(2)), "=R", "="+runtime, "eR ", "e"+runtime+" ").Replace(step))
			if random.IntN(4) == 0 {
				restarted = stored.restart(t, restarted)
			}
			offer, _ := direct.Offer()
			if a, b := fmt.Sprint(describeOffer(t, direct)), fmt.Sprint(describeOffer(t, restarted)); a != b {
				t.Fatalf("seed %d: the offer is %s, and with restarts %s, after%s", seed, a, b, history)
			}
			if item := offer.Item; item != nil && random.IntN(2) == 0 {
				runtimes++
				claim := fmt.Sprintf("er%d turn.claimed runtimeId=r%[1]d turnId=%s maxAttempts=2 attempt=%d", runtimes, item.TurnID, item.Attempt)
				if item.ActionID != "" {
					claim += " actionId=" + item.ActionID + " answerId=" + item.ID
				}
				work := fmt.Sprint(item.ID, " ", item.Attempt)
				if apply(claim); verdict != envelope.ClaimWon || won[work] {
					t.Fatalf("seed %d: the verdict is %q, and the work had been won: %v, after%s", seed, verdict, won[work], history)
				}
				won[work] = true
			}
		}
		sameState(t, fmt.Sprint("seed ", seed, " with restarts"), stored.state(t, stored.restart(t, restarted)), direct.State())
	}
}
