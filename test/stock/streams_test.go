package stock_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
)

const (
	submitted = `turn.submitted {"text":"Hi","messageId":"u1"}`
	started   = `turn.started`
	completed = `turn.completed`
)

// What a runtime may do while a client watches.
func TestStreams(t *testing.T) {
	r := newRig(t)

	// live attaches one client after the first events and another at the end. Both must hold the same.
	live := func(name string, before, after []string, ended, holds string, check ...func(*scene, view)) {
		r.scenes(t, name, func(s *scene) {
			s.emit(before...)
			early := s.user().attach()
			s.emit(after...)
			for _, v := range []view{early.want(ended, holds), s.user().attach().want(ended, holds)} {
				for _, check := range check {
					check(s, v)
				}
			}
		})
	}
	says := func(words string) func(*scene, view) {
		return func(s *scene, v view) {
			if !strings.Contains(v.Error, words) {
				s.Errorf("the error is %q, with no %q", v.Error, words)
			}
		}
	}

	live("a final text replaces what was streamed",
		[]string{submitted, started, `model.completed {"messageId":"a","text":"One","continues":true}`, `model.delta {"messageId":"b","delta":"Tow"}`},
		[]string{`model.completed {"messageId":"b","text":"Two","continues":true}`, `model.delta {"messageId":"c","delta":"Three"}`, completed},
		"success", "user:Hi | assistant:One | assistant:Two | assistant:Three")
	live("a retracted attempt is taken back",
		[]string{submitted, started, `reasoning.delta {"messageId":"a","delta":"Hm"}`, `model.delta {"messageId":"a","delta":"The ans"}`,
			`tool.started toolCallId=t {"name":"ls","messageId":"a"}`, `tool.args toolCallId=t {"delta":"{\"pa"}`},
		[]string{`message.retracted {"messageId":"a"}`, `model.delta {"messageId":"b","delta":"The answer"}`, completed},
		"success", "user:Hi | assistant:The answer")
	live("parts end out of order",
		[]string{submitted, started, `model.delta {"messageId":"a","delta":"A"}`, `tool.started toolCallId=1 {"name":"slow","input":{}}`},
		[]string{`model.delta {"messageId":"b","delta":"B"}`, `tool.started toolCallId=2 {"name":"fast","input":{}}`, `tool.result toolCallId=2 {"output":"2"}`,
			`model.completed {"messageId":"b","continues":true}`, `model.delta {"messageId":"a","delta":"\ud83d"}`, `model.delta {"messageId":"a","delta":"\ude00"}`,
			`tool.failed toolCallId=1 {"output":"no"}`, completed},
		"success", "user:Hi | assistant:A😀 | slow(map[])=no | assistant:B | fast(map[])=2")
	live("a call id comes again",
		[]string{submitted, started, `tool.started toolCallId=t {"name":"ls","input":{"n":1}}`, `tool.result toolCallId=t {"output":"a"}`},
		[]string{`tool.started toolCallId=t {"name":"cat","input":{"n":2}}`, `tool.result toolCallId=t {"output":"b"}`, completed},
		"success", "user:Hi | ls(map[n:1])=a | cat(map[n:2])=b")
	long := strings.Repeat("x", 3000)
	live("arguments stream past what a row holds",
		[]string{submitted, started, `tool.started toolCallId=t {"name":"write","input":{}}`},
		[]string{`tool.args toolCallId=t {"delta":"{\"text\":\"` + long + `"}`, `tool.args toolCallId=t {"delta":"y\"}"}`,
			`tool.result toolCallId=t {"output":"` + long + `"}`, completed},
		"success", "user:Hi | write(map[text:"+long+"y])="+long)
	table := `{"rows":"` + strings.Repeat("x", 20_000) + `"}`
	live("custom parts stand in order and change in place",
		[]string{submitted, started, `custom.updated {"name":"weather","id":"w","data":{"degrees":3}}`, `custom.updated {"name":"ping","data":1}`},
		[]string{`model.completed {"text":"Cold","continues":true}`, `custom.updated {"name":"ping","data":null}`,
			`custom.updated {"name":"table","id":"t","data":` + table + `}`,
			`custom.updated {"name":"weather","id":"w","patch":[{"op":"replace","path":"/degrees","value":4}]}`, completed},
		"success", `user:Hi | custom:weather w {"degrees":4} | assistant:Cold | custom:table t `+table,
		func(s *scene, v view) {
			if want := []string{"ping 1", "ping null"}; !reflect.DeepEqual(v.Events, want) {
				s.Errorf("the parts with no id are %q", v.Events)
			}
		})
	r.scenes(t, "a rewind ends the response that follows its turn", func(s *scene) {
		s.emit(submitted, started, `model.completed {"text":"One","continues":true}`, completed,
			`turn.submitted turnId=t2 {"text":"More","messageId":"u2"}`, started, `custom.updated {"name":"card","id":"c","data":{}}`)
		early := s.user().attach()
		s.emit(`history.rewound {"fromMessageId":"u2"}`)
		// The AI SDK's stream has no chunk that takes back an earlier message.
		early.want("cancelled", map[string]string{"agui": "user:Hi | assistant:One", "aisdk": "user:Hi | assistant:One | user:More | custom:card c {}"}[s.protocol])
	})
	live("a subagent goes on after the turn",
		[]string{submitted, started, `tool.started toolCallId=t {"name":"task","input":{}}`, `subagent.started subagentId=s toolCallId=t {"background":true}`},
		[]string{`tool.result toolCallId=t {"output":"started"}`, `model.delta subagentId=s {"delta":"Looking"}`,
			`subagent.started subagentId=n {"parentSubagentId":"s"}`, `subagent.completed subagentId=n`, completed},
		"success", "user:Hi | task(map[])=started | s/assistant:Looking",
		func(s *scene, v view) {
			want := map[string]map[string]string{"agui": {"s": "suspended", "n": "success"}, "aisdk": {"s": "running", "n": "completed"}}
			if !reflect.DeepEqual(v.Subagents, want[s.protocol]) {
				s.Errorf("the subagents are %v", v.Subagents)
			}
		})
	live("shared state",
		[]string{submitted, started, `state.snapshot {"state":{"n":1}}`, `model.delta {"delta":"Ok"}`},
		[]string{`state.delta {"patch":[{"op":"replace","path":"/n","value":2}]}`, completed},
		"success", "user:Hi | assistant:Ok",
		func(s *scene, v view) {
			if fmt.Sprint(v.State) != "map[n:2]" {
				s.Errorf("the state is %v", v.State)
			}
		})
	live("a runtime with no turns",
		[]string{`model.delta {"delta":"Hel"}`}, []string{`model.delta {"delta":"lo"}`, `model.completed`}, "success", "assistant:Hello")
	live("a runtime that names its turn and never announces it",
		[]string{`model.delta turnId=1 {"delta":"Hel"}`}, []string{`model.delta turnId=1 {"delta":"lo"}`, `model.completed turnId=1`}, "success", "assistant:Hello")
	live("a message that ends does not end its turn",
		[]string{submitted, started, `model.delta {"delta":"A"}`}, []string{`model.completed`, `model.delta {"delta":"B"}`, completed},
		"success", "user:Hi | assistant:A | assistant:B")
	live("a queued turn is followed after the open one",
		[]string{submitted, started, `model.delta {"delta":"A"}`, `prompt.sent {"text":"More","messageId":"u2"}`},
		[]string{completed, started, `model.delta {"delta":"B"}`, completed},
		"success", "user:Hi | assistant:A | user:More | assistant:B")
	live("a prompt steers the open turn",
		[]string{`turn.started turnId=1`, `model.delta {"messageId":"a","delta":"A"}`, `tool.started toolCallId=t {"name":"ls","input":{}}`},
		[]string{`turn.submitted turnId=1 {"text":"Quick"}`, `tool.result toolCallId=t {"output":"x"}`, `model.delta {"messageId":"b","delta":"B"}`, completed},
		"success", "assistant:A | ls(map[])=x | user:Quick | assistant:B")
	half := []string{submitted, `turn.started epoch=one`, `model.delta {"delta":"Hel"}`}
	live("a cancelled turn", half, []string{`turn.canceled`}, "cancelled", "user:Hi | assistant:Hel")
	live("a failed turn", half, []string{`turn.failed {"message":"out of credit"}`}, "error", "user:Hi | assistant:Hel", says("out of credit"))
	live("a replaced runtime", half, []string{`session.updated epoch=two`}, "error", "user:Hi | assistant:Hel", says("replaced"))
	live("a lost runtime", half, []string{`lease.renewed {"ttlMs":200}`}, "error", "user:Hi | assistant:Hel", says("lost"))

	r.scenes(t, "a session that is deleted", func(s *scene) {
		s.emit(half...)
		response := s.user().attach()
		s.emit(`session.deleted`)
		says("deleted")(s, response.want("error", "user:Hi | assistant:Hel"))
	})
	r.scenes(t, "a history larger than a frame", func(s *scene) {
		text := strings.Repeat("é\n", 300_000)
		s.emit(submitted, started)
		for i := range 14 {
			s.emit(fmt.Sprintf(`reasoning.summary {"messageId":"r%d","text":"%d"}`, i, i), fmt.Sprintf(`model.completed {"messageId":"%d","text":%q,"continues":true}`, i, text[:len(text)*3/4]))
		}
		s.emit(completed)
		u := s.user()
		for range 2 {
			v := u.attach().end()
			if len(v.Items) != 29 || v.Items[27].Text != "13" || v.Items[28].Text != text[:len(text)*3/4] {
				s.Fatalf("%d items: %.200s", len(v.Items), v)
			}
		}
	})
	r.scenes(t, "a session with nothing in it", func(s *scene) {
		u := s.user()
		u.Query = "?wait=0"
		u.attach().want(map[string]string{"agui": "success", "aisdk": "nothing"}[s.protocol], "")
	})
	r.scenes(t, "waiting for the next turn", func(s *scene) {
		s.emit(submitted, started, `model.delta {"delta":"A"}`, completed)
		response := s.user().waiting().attach()
		s.emit(started, `model.delta {"delta":"B"}`, completed)
		response.want("success", "user:Hi | assistant:A | assistant:B")
	})
}

func TestStoppedGatewayEndsWithAnError(t *testing.T) {
	r := newRig(t)
	s := &scene{t, r, "", "s"}
	s.emit(submitted, started, `model.delta {"delta":"Hel"}`)
	responses := []*response{r.user(t, "agui", "s").attach(), r.user(t, "aisdk", "s").attach()}
	r.served.Stop()
	for _, response := range responses {
		response.want("error", "user:Hi | assistant:Hel")
	}
}
