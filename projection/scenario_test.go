package projection_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/testkit/eventgen"
	"github.com/agentfold/agentfold/projection"
)

// A scenario starts with a "# title" line. Events and expectations take turns, with "----" between them.
//
//	e1#3 tool.started toolCallId=t1 name=Read   epoch 1 and sequence 3; what is no member of the event goes into its payload
//	{"raw": "text"}                             a message as it stands
//	+2s                                         the log's clock goes on
//
// An expectation is a line of describe's. For each first word that is expected, those are all the lines with that
// word, in order; "no WORD" expects none. Every scenario also runs with a restart after each message.
func TestScenarios(t *testing.T) {
	for title, script := range scenarios(t) {
		t.Run(title, func(t *testing.T) { play(t, script) })
	}
}

func scenarios(t testing.TB) map[string]string {
	files, _ := filepath.Glob("testdata/*.txt")
	if len(files) == 0 {
		t.Fatal("no scenarios")
	}
	scripts := map[string]string{}
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, scenario := range strings.Split("\n"+string(data), "\n# ")[1:] {
			title, script, _ := strings.Cut(scenario, "\n")
			scripts[filepath.Base(file)+"/"+title] = script
		}
	}
	return scripts
}

// scenarioScripts returns the messages of each scenario, one to a line.
func scenarioScripts(t testing.TB) (logs [][]byte) {
	for _, script := range scenarios(t) {
		var log []byte
		for i, block := range strings.Split(script, "----\n") {
			for _, line := range lines(block) {
				if i%2 == 0 && line[0] != '+' {
					log = append(append(log, eventOf(t, line, uint64(len(log)))...), '\n')
				}
			}
		}
		logs = append(logs, log)
	}
	return logs
}

func play(t *testing.T, script string) {
	var inbox []string
	direct := projection.New(projection.Options{Observe: func(o *projection.Outcome) {
		for _, item := range o.Interrupts {
			inbox = append(inbox, words("inbox", item.Kind, item.TurnID))
		}
		if o.Notice != nil {
			inbox = append(inbox, words("claim", o.Event.RuntimeID, o.Notice.Verdict))
		} else if item := o.Inbox; item != nil {
			inbox = append(inbox, words("inbox", item.Kind, item.ActionID, item.Decision, item.Text, labelled("rewind=", item.Rewind.Count)))
		} else if o.Verdict == projection.Refused {
			inbox = append(inbox, words("refused", o.Reason))
		}
	}})
	stored := new(archive)
	restarted := projection.NewArchived(stored, projection.Options{})
	m := envelope.Message{Session: "s", Time: eventgen.Start}
	blocks := strings.Split(script, "----\n")
	if len(blocks)%2 != 0 {
		t.Fatal("the scenario does not end with expectations")
	}
	for i := 0; i < len(blocks); i += 2 {
		for _, line := range lines(blocks[i]) {
			if pause, err := time.ParseDuration(line); err == nil {
				m.Time = m.Time.Add(pause)
				continue
			}
			m.Seq++
			m.Data = eventOf(t, line, m.Seq)
			if err := cmp.Or(direct.ApplyMessage(m), restarted.ApplyMessage(m)); err != nil {
				t.Fatal(err)
			}
			restarted = stored.restart(t, restarted)
		}
		state := direct.State()
		expect(t, lines(blocks[i+1]), slices.Concat(describe(state), inbox, describeOffer(t, direct)))
		expect(t, append(describeOffer(t, direct), "no offer"), describeOffer(t, restarted))
		sameState(t, "with restarts", stored.state(t, restarted), state)
		checkInvariants(t, state)
	}
}

func describeOffer(t *testing.T, p *projection.Projector) []string {
	offer, err := p.Offer()
	switch item := offer.Item; {
	case err != nil:
		t.Fatal(err)
	case item != nil:
		return []string{words("offer", offer.Waiting, item.Kind, item.TurnID, item.Text, labelled("attempt=", item.Attempt), labelled("held=", offer.Held))}
	case offer.Waiting > 0:
		return []string{words("offer", offer.Waiting)}
	}
	return nil
}

func lines(block string) []string {
	return slices.DeleteFunc(strings.Split(block, "\n"), func(line string) bool { return line == "" })
}

func expect(t *testing.T, want, all []string) {
	t.Helper()
	kindOf := func(line string) string { return strings.Fields(strings.TrimPrefix(line, "no "))[0] }
	kinds := map[string]bool{}
	for _, line := range want {
		kinds[kindOf(line)] = true
	}
	for kind := range kinds {
		other := func(line string) bool { return kindOf(line) != kind || strings.HasPrefix(line, "no ") }
		got, expected := slices.DeleteFunc(slices.Clone(all), other), slices.DeleteFunc(slices.Clone(want), other)
		if !slices.Equal(got, expected) {
			t.Errorf("got\n\t%s\nwant\n\t%s", strings.Join(got, "\n\t"), strings.Join(expected, "\n\t"))
		}
	}
}

var (
	place    = regexp.MustCompile(`^(?:e([^#\s]+))?(?:#(\d+))? `)
	topLevel = regexp.MustCompile(`^((event|runtime|session|thread|turn|task|run|attempt|step|toolCall|action|artifact|evidence|subagent|worker|handoff|review)Id|status|title|detail|refs)$`)
)

func eventOf(t testing.TB, line string, seq uint64) []byte {
	if strings.HasPrefix(line, "{") || strings.HasPrefix(line, "[") {
		return []byte(line)
	}
	event, payload := map[string]any{"eventId": fmt.Sprint("id", seq)}, map[string]json.RawMessage{}
	if at := place.FindStringSubmatch(line); at != nil && (at[2] != "" || !strings.Contains(at[1], ".")) {
		line = line[len(at[0]):]
		if number, err := strconv.Atoi(at[1]); err == nil {
			event["epoch"] = number
		} else if at[1] != "" {
			event["epoch"] = at[1]
		}
		if at[2] != "" {
			event["sequence"] = json.Number(at[2])
			delete(event, "eventId")
		}
	}
	eventType, rest, _ := strings.Cut(line, " ")
	for rest != "" {
		name, text, _ := strings.Cut(rest, "=")
		var value json.RawMessage
		if decoder := json.NewDecoder(strings.NewReader(text)); strings.ContainsAny(text[:1], `"{[`) {
			if err := decoder.Decode(&value); err != nil {
				t.Fatalf("%s: %v", line, err)
			}
			rest = strings.TrimSpace(text[decoder.InputOffset():])
		} else if text, rest, _ = strings.Cut(text, " "); json.Valid([]byte(text)) {
			value = json.RawMessage(text)
		} else {
			value = json.RawMessage(strconv.Quote(text))
		}
		if topLevel.MatchString(name) {
			event[name] = value
		} else {
			payload[strings.TrimPrefix(name, "payload.")] = value
		}
	}
	event["type"], event["payload"] = eventType, payload
	data, err := json.Marshal(event)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// words joins what is not empty.
func words(values ...any) string {
	var out []string
	for _, v := range values {
		if raw, ok := v.(json.RawMessage); ok {
			v = string(raw)
		}
		if text := fmt.Sprint(v); text != "" {
			out = append(out, text)
		}
	}
	return strings.Join(out, " ")
}

func labelled[T comparable](label string, value T) string {
	var zero T
	if value == zero {
		return ""
	}
	return fmt.Sprint(label, value)
}

// describe gives a state as lines of text.
func describe(s projection.State) (out []string) {
	say := func(values ...any) { out = append(out, words(values...)) }
	h := s.Hydration
	say("status", s.Runtime.Status)
	say("epoch", s.Runtime.Epoch)
	say("active", labelled("turn=", s.Runtime.ActiveTurnID), labelled("run=", s.Runtime.ActiveRunID), labelled("background=", s.Runtime.BackgroundWork))
	say("hydration", h.Status, h.EventCount, labelled("duplicates=", h.Duplicates), labelled("fenced=", h.Fenced), labelled("invalid=", h.Invalid), labelled("late=", h.Late))
	if r := s.Runtime.Rewind; r.Count > 0 {
		say("rewind", r.Count, r.FromEventID, r.FromTurnID, map[bool]string{true: "pending"}[r.Pending])
	}
	say("sources", s.ReadModel.SourceCount)
	for _, p := range s.Messages {
		say("part", p.Type, strings.TrimPrefix(p.Role, "assistant"), p.State, strconv.Quote(p.Text), labelled("by=", p.SubagentID), labelled("id=", p.ID), p.Data)
	}
	for _, e := range s.Timeline {
		say("entry", e.Type, e.Status, e.EventCount)
	}
	for _, n := range s.Graph {
		say("node", n.NodeType, n.NodeID, n.Status, labelled("parent=", n.ParentID), labelled("tokens=", n.Usage.InputTokens), labelled("cost=", n.CostUSD))
	}
	for _, tool := range s.Tools {
		say("tool", tool.ToolCallID, tool.Name, tool.Status, labelled("in=", string(tool.Input)+tool.InputPreview), labelled("out=", string(tool.Output)))
	}
	for _, a := range s.Actions {
		answer := ""
		if a.Answer != nil {
			answer = "answer=" + a.Answer.Decision + "/" + a.Answer.By
		}
		say("action", a.ActionID, a.Status, a.ActionType, answer, labelled("decision=", a.Decision))
	}
	for _, a := range s.Artifacts {
		say("artifact", a.ID, a.Version, a.Title, a.Path)
	}
	for _, a := range s.Evidence {
		say("evidence", a.ID, a.Version, a.ContentRef)
	}
	for _, d := range s.Diagnostics {
		say("diagnostic", d.Code, d.Count)
		say("detail", d.Detail, labelled("at=", d.Position.Seq))
	}
	team := s.TeamWorkbench
	say("team", team.HasTeamSurface, len(team.HandoffEvents), len(team.ReviewEvents))
	for _, n := range team.RosterNodes {
		say("roster", n.NodeID, n.Status)
	}
	for _, n := range team.WorkItems {
		say("work", n.NodeType, n.NodeID, n.Status)
	}
	for _, l := range team.LaneEvents {
		say("lane", l.Type, l.Verdict)
	}
	for _, th := range s.ReadModel.Threads {
		say("thread", th.ThreadID, th.Status, th.ActiveTurnID, labelled("actions=", len(th.PendingActions)), labelled("tools=", len(th.ToolCalls)), labelled("incidents=", len(th.Incidents)))
	}
	for _, k := range s.ReadModel.Tasks {
		say("task", k.TaskID, k.Status, k.Objective, labelled("parent=", k.ParentTaskID), labelled("run=", k.CurrentRunID), labelled("attempts=", strings.Join(k.AttemptIDs, ",")), labelled("artifacts=", len(k.ArtifactRefs)))
	}
	for _, name := range slices.Sorted(maps.Keys(s.Session)) {
		say("session", name, s.Session[name])
	}
	return out
}
