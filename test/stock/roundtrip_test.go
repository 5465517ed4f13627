package stock_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/internal/web/auth"
	"github.com/agentfold/agentfold/subjects"
)

// remover is a runtime that asks before it removes what the prompt names.
func remover(ctx context.Context, turn *client.Turn) error {
	if err := turn.Text(ctx, "Removing."); err != nil {
		return err
	}
	tool, err := turn.StartTool(ctx, "rm", map[string]string{"path": turn.Prompt})
	if err != nil {
		return err
	}
	answer, err := tool.Approve(ctx, "Remove it?")
	switch {
	case err != nil:
		return err
	case !answer.Allowed():
		return errors.Join(tool.Fail(ctx, errors.New("denied")), turn.Text(ctx, "Kept."))
	}
	return errors.Join(tool.Result(ctx, "removed"), turn.Text(ctx, "Done."))
}

func (s *scene) run(handle func(context.Context, *client.Turn) error) {
	session, err := s.client.Open(s.Context(), s.session)
	testbed.Check(s.T, err)
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = session.Serve(s.Context(), handle) // it ends with the test
	}()
	s.Cleanup(func() { <-done })
}

// inbox returns all that the session has accepted, as "kind:text or decision".
func (s *scene) inbox() (items []string) {
	testbed.Check(s.T, s.client.Await(s.Context(), s.session))
	for item, err := range s.client.Inbox(s.Context(), s.session, client.InboxOptions{All: true, NoWait: true}) {
		testbed.Check(s.T, err)
		items = append(items, item.Kind+":"+item.Decision+item.Text+string(item.Value))
	}
	return items
}

func (s *scene) wantInbox(want ...string) {
	s.Helper()
	if got := s.inbox(); !slices.Equal(got, want) {
		s.Errorf("the inbox has %q, not %q", got, want)
	}
}

const (
	askedA   = "user:a | assistant:Removing. | rm(map[path:a])"
	removedA = askedA + "=removed | assistant:Done."
)

func TestRoundTrips(t *testing.T) {
	r := newRig(t)

	r.scenes(t, "a prompt, an approval and its answer, twice", func(s *scene) {
		s.run(remover)
		u := s.user()
		v := u.say("m1", "a").want("interrupt", askedA)
		u.approve(v.Asked[0], true).want("success", removedA)
		askedB := removedA + " | user:b | assistant:Removing. | rm(map[path:b])"
		v = u.say("m2", "b").want("interrupt", askedB)
		keptB := askedB + map[string]string{"agui": "=denied"}[s.protocol] + " | assistant:Kept."
		if v = u.approve(v.Asked[0], false).want("success", keptB); s.protocol == "aisdk" && (v.Items[6].State != "output-denied" || v.Messages != 4) {
			s.Errorf("the denied call is %s, in %d messages", v.Items[6].State, v.Messages)
		}
		s.user().attach().want("success", keptB)
		s.wantInbox("prompt:a", "answer:allow", "prompt:b", "answer:deny")
	})
	r.scenes(t, "a prompt waits for a runtime", func(s *scene) {
		u := s.user()
		response := u.say("m1", "a")
		s.run(remover)
		u.approve(response.want("interrupt", askedA).Asked[0], true).want("success", removedA)
	})
	r.scenes(t, "an answer that lost is no error", func(s *scene) {
		s.run(remover)
		slow, quick := s.user(), s.user()
		id := slow.say("m1", "a").want("interrupt", askedA).Asked[0]
		quick.attach().want("interrupt", askedA)
		quick.approve(id, true).want("success", removedA)
		slow.approve(id, false).want("success", removedA)
		s.wantInbox("prompt:a", "answer:allow")
	})
	r.scenes(t, "a prompt that is sent again counts once", func(s *scene) {
		u := s.user()
		response := u.say("m1", "Hi")
		s.emit(started, `model.delta {"delta":"Hello"}`, completed)
		response.want("success", "user:Hi | assistant:Hello")
		again := u.command
		if again.Again = true; s.protocol == "agui" { // another tab, which holds only the prompt
			again = s.user().command
			again.Prompt = &prompt{"m1", "Hi"}
		}
		u.start(again).want("success", "user:Hi | assistant:Hello")
		s.wantInbox("prompt:Hi")
	})
	r.scenes(t, "a client with no history prompts", func(s *scene) {
		s.emit(submitted, started, `reasoning.delta {"delta":"Hm"}`, `model.delta {"delta":"A"}`, completed)
		response := s.user().say("m2", "More")
		s.emit(started, `model.delta {"delta":"B"}`, completed)
		response.want("success", "user:Hi | reasoning:Hm | assistant:A | user:More | assistant:B")
	})

	const ask = `action.required actionId=p toolCallId=%s {"actionType":"tool_confirmation"}`
	r.scenes(t, "two calls ask one after the other, under one action id", func(s *scene) {
		s.emit(submitted, started, `tool.started toolCallId=1 {"name":"a","input":{}}`, `tool.started toolCallId=2 {"name":"b","input":{}}`)
		u := s.user()
		response := u.attach()
		s.emit(strings.Replace(ask, "%s", "1", 1))
		first := response.want("interrupt", "user:Hi | a(map[]) | b(map[])").Asked[0]
		response = u.approve(first, true)
		s.emit(`tool.result toolCallId=1 {"output":"1"}`, strings.Replace(ask, "%s", "2", 1))
		second := response.want("interrupt", "user:Hi | a(map[])=1 | b(map[])").Asked[0]
		if first == second {
			s.Fatalf("both requests are %q", first)
		}
		response = u.approve(second, true)
		s.emit(`tool.result toolCallId=2 {"output":"2"}`, completed)
		response.want("success", "user:Hi | a(map[])=1 | b(map[])=2")
		s.wantInbox("answer:allow", "answer:allow")
	})
	r.scenes(t, "a runtime ends its turn to ask, and goes on in another", func(s *scene) {
		s.emit(submitted, started, `tool.started toolCallId=t {"name":"rm","input":{}}`,
			`action.required actionId=p toolCallId=t {"actionType":"tool_confirmation","durable":true}`, completed)
		u := s.user()
		u.attach().want("interrupt", "user:Hi | rm(map[])")
		response := u.approve("p", true)
		s.emit(`action.resolved actionId=p epoch=two {"decision":"allow"}`, started, `tool.result toolCallId=t {"output":"ok"}`, `model.delta {"delta":"Done"}`, completed)
		response.want("success", "user:Hi | rm(map[])=ok | assistant:Done")
		s.user().attach().want("success", "user:Hi | rm(map[])=ok | assistant:Done")
	})
	r.scenes(t, "a durable request outlives its runtime", func(s *scene) {
		s.emit(submitted, `turn.started epoch=one`, `tool.started toolCallId=t {"name":"rm","input":{}}`,
			`action.required actionId=p toolCallId=t {"actionType":"tool_confirmation","durable":true}`, `session.updated epoch=two`)
		u := s.user()
		response := u.approve(u.attach().want("error", "user:Hi | rm(map[])").Asked[0], true)
		s.emit(started, `tool.result toolCallId=t {"output":"ok"}`, `model.delta {"delta":"Done"}`, completed)
		response.want("success", "user:Hi | rm(map[])=ok | assistant:Done")
	})
	r.scenes(t, "an answer to a request that has expired", func(s *scene) {
		s.emit(submitted, started, `tool.started toolCallId=t {"name":"rm","input":{}}`, strings.Replace(ask, "%s", "t", 1))
		u := s.user()
		u.attach().want("interrupt", "user:Hi | rm(map[])")
		s.emit(`session.updated epoch=one`, `session.updated epoch=two`)
		u.approve("p", true).want("error", "user:Hi | rm(map[])=the call ended with no result: interrupted")
		s.wantInbox()
	})
	r.scenes(t, "an approval of no call", func(s *scene) {
		s.emit(submitted, started, `action.required actionId=p {"actionType":"plan_approval"}`)
		u := s.user()
		response := u.approve(u.attach().end().Asked[0], true)
		s.emit(`action.resolved actionId=p`, completed)
		if v := response.end(); v.Ended != "success" || len(v.Asked) > 0 {
			s.Errorf("it ended as %s, and asks %q", v.Ended, v.Asked)
		}
		s.wantInbox("answer:allow")
	})
	r.scenes(t, "a question", func(s *scene) {
		s.emit(submitted, started, `action.required actionId=q {"actionType":"ask_user","prompt":"Which?"}`)
		u := s.user()
		response := u.attach()
		if s.protocol == "agui" {
			response.want("interrupt", "user:Hi")
			response = u.answer("q", "red")
		} else { // the SDK has no way to answer, so the stream stays open for an answer from elsewhere
			_, err := s.client.Answer(s.Context(), s.session, "q", client.Answer{Value: []byte(`"red"`)})
			testbed.Check(s.T, err)
		}
		s.emit(`action.resolved actionId=q`, `model.delta {"delta":"Red"}`, completed)
		response.want("success", "user:Hi | assistant:Red")
		s.wantInbox(`answer:answer"red"`)
	})
}

func TestRightsAndRefusals(t *testing.T) {
	const secret = "0123456789abcdef0123456789abcdef"
	r := newRig(t, "AGENTFOLD_AUTH_SECRET="+secret)
	key, err := auth.NewKey(secret)
	testbed.Check(t, err)
	token := func(session string, ttl time.Duration, rights ...auth.Right) string {
		signed, err := key.Sign(auth.Grant{Subject: "u", Rights: rights, Scope: subjects.Scope{Sessions: []string{session}}, Expires: time.Now().Add(ttl)})
		testbed.Check(t, err)
		return signed
	}

	r.scenes(t, "attaching takes only the right to read", func(s *scene) {
		s.emit(submitted, started, `model.delta {"delta":"A"}`, completed)
		u := s.user()
		u.Token = token(s.session, time.Hour, auth.Read)
		for range 2 { // the second time, it sends the history back
			u.attach().want("success", "user:Hi | assistant:A")
		}
		if v := u.say("m2", "More").outcome(); !strings.Contains(v.Thrown+v.Error, "forbidden") {
			s.Errorf("a reader's prompt ended as %+v", v)
		}
		s.wantInbox()
	})
	r.scenes(t, "a token that expires ends the stream with an error", func(s *scene) {
		s.emit(submitted, started, `model.delta {"delta":"A"}`)
		u := s.user()
		u.Token = token(s.session, 4*time.Second, auth.Read)
		if v := u.attach().outcome(); !strings.Contains(v.Thrown+v.Error, "expired") {
			s.Errorf("it ended as %+v", v)
		}
	})

	s := &scene{t, r, "", "s"}
	s.emit(submitted, started, `action.required actionId=p {"actionType":"tool_confirmation"}`)
	reader, writer, other := token("s", time.Hour, auth.Read), token("s", time.Hour, auth.Read, auth.Answer), token("x", time.Hour, auth.Read, auth.Answer)
	const agui, chat = "/v1/sessions/s/agui", "/v1/chat"
	resume := func(entry string) string { return `{"resume":[` + entry + `]}` }
	says := func(parts string) string {
		return `{"id":"s","messages":[{"id":"n","role":"user","parts":[` + parts + `]}]}`
	}
	const hi, approves = `{"type":"text","text":"Hi"}`, `{"id":"s","messages":[{"id":"r","role":"assistant","parts":[{"state":"approval-responded","approval":{"id":"p","approved":true}}]}]}`
	for _, c := range []struct {
		path, token, body string
		status            int
	}{
		{agui, "", `{}`, 401},
		{agui, other, `{}`, 403},
		{chat, other, says(hi), 403},
		{chat + "/s/stream", other, "", 403},
		{chat + "/s/messages", other, "", 403},
		{chat, reader, approves, 403},
		{agui, reader, resume(`{"interruptId":"p","status":"cancelled"}`), 403},
		{agui, writer, `[`, 400},
		{agui, writer, `{"messages":[1]}`, 400},
		{agui, writer, resume(`{"interruptId":"p","status":"resolved"}`), 400},
		{agui, writer, resume(`{"interruptId":"p","status":"resolved","payload":{"approved":"no"}}`), 400},
		{agui, writer, resume(`{"interruptId":"none","status":"resolved","payload":true}`), 404},
		{chat, writer, `{"messages":[]}`, 400},
		{chat, writer, says(hi + `,{"type":"data-x","data":1}`), 400},
		{chat, writer, says(`{"type":"text","text":"` + strings.Repeat("x", 300<<10) + `"}`), 400},
		{chat, reader, `{"id":"s","messageId":"u1","messages":[{"id":"u1","role":"user","parts":[{"type":"text","text":"Ho"}]}]}`, 403},
	} {
		method := http.MethodPost
		if c.body == "" {
			method = http.MethodGet
		}
		address, _ := url.JoinPath(r.served.HTTP, c.path)
		request, err := http.NewRequestWithContext(t.Context(), method, address, strings.NewReader(c.body))
		testbed.Check(t, err)
		request.Header.Set("Authorization", "Bearer "+c.token)
		reply, err := http.DefaultClient.Do(request)
		testbed.Check(t, err)
		if reply.StatusCode != c.status {
			body, _ := io.ReadAll(io.LimitReader(reply.Body, 100))
			t.Errorf("%s %.100s: %d, not %d: %s", c.path, c.body, reply.StatusCode, c.status, body)
		}
		_ = reply.Body.Close()
	}
	s.wantInbox()
}
