package projection_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/testkit/eventgen"
	"github.com/agentfold/agentfold/projection"
)

// The text is long enough to be paged, and its emoji are split between deltas.
func TestLateDeltasTakeTheirPlaceInAnyOrder(t *testing.T) {
	forSeeds(t, func(t *testing.T, seed uint64, r *rand.Rand) {
		events, text := []string{`"type":"turn.started"`}, ""
		messageID := []string{"", `"messageId":"m",`}[seed%2]
		for i := range 60 {
			word := fmt.Sprint(i, strings.Repeat("é", r.IntN(400)))
			delta := word + `\ud83d`
			if text += word + "😀"; i > 0 {
				delta = `\ude00` + delta
			}
			events = append(events, `"type":"model.delta","payload":{`+messageID+`"delta":"`+delta+`"}`)
		}
		events = append(events, `"type":"model.delta","payload":{`+messageID+`"delta":"\ude00"}`, `"type":"turn.completed"`)

		stored := new(archive)
		paged, direct := projection.NewArchived(stored, projection.Options{}), projection.New(projection.Options{})
		feed, view := direct.Feed(), new(projection.View)
		m := envelope.Message{Session: "s", Time: eventgen.Start}
		send := func(data string) {
			m.Seq, m.Time, m.Data = m.Seq+1, m.Time.Add(time.Second), []byte(data)
			if direct.ApplyMessage(m) != nil || paged.ApplyMessage(m) != nil {
				t.Fatal(paged.Err())
			}
			if patch := feed.Next(); patch != nil {
				view.Apply(patch)
			}
			if r.IntN(3) == 0 {
				paged = stored.restart(t, paged)
			}
		}
		publish := func(i int) {
			send(fmt.Sprintf(`{"sequence":%d,%s}`, i+1, events[i]))
			send(`{"eventId":"tick","type":"clock.tick"}`)
		}
		var late []int
		for i := range events {
			if i > 0 && i < len(events)-1 && r.IntN(3) == 0 {
				late = slices.Insert(late, r.IntN(len(late)+1), i)
			} else if publish(i); len(late) > 0 && r.IntN(8) == 0 {
				publish(late[0])
				late = late[1:]
			}
		}
		for _, i := range late {
			publish(i)
		}
		state := direct.State()
		if len(state.Messages) != 1 || state.Messages[0].Text != text || state.Messages[0].State != projection.Final {
			got, _ := json.Marshal(state.Messages)
			t.Fatalf("got %s", strings.ReplaceAll(string(got), "é", ""))
		}
		if state.Runtime.Status != projection.Completed || state.Hydration.Status != projection.Live {
			t.Errorf("the session is %s and %s", state.Runtime.Status, state.Hydration.Status)
		}
		sameState(t, "paged", stored.state(t, paged), state)
		sameState(t, "patched", view.State(), state)
		checkInvariants(t, state)
	})
}
