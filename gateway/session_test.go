package gateway

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/internal/web/auth"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

func (d door) listed(query string) (ids []string, page client.SessionPage) {
	d.t.Helper()
	d.get("/v1/sessions?" + query).is(200).into(&page)
	for _, s := range page.Sessions {
		ids = append(ids, s.SessionID)
	}
	return ids, page
}

func (d door) awaitList(query string, want ...string) {
	d.t.Helper()
	testbed.Eventually(d.t, func() bool { ids, _ := d.listed(query); return slices.Equal(ids, want) }, query, " lists ", want)
}

func TestAnySessionIDWorks(t *testing.T) {
	r := newRig(t).work()
	g := r.gateway(Config{})
	ids := []string{"/", ".", "..", "-", "a/../b", "a//b/", "a/stream", "a.b", "a=2Eb", "a%2Eb", "a b?c#d", "*", ">", "世界\n\x00", strings.Repeat("é", 128)}
	for i, id := range ids {
		g.post(pathOf(id, "/events"), deltaLine(1, fmt.Sprint("text", i))).is(200)
	}
	for i, id := range ids {
		var head snapshot.Head
		g.get(pathOf(id, "")).is(200).into(&head)
		if head.SessionID != id || len(head.State.Messages) != 1 || head.State.Messages[0].Text != fmt.Sprint("text", i) {
			t.Errorf("%q is %q with %+v", id, head.SessionID, head.State.Messages)
		}
	}
	g.get("/v1/sessions/-?session=..").is(200, `"text2"`)
	g.get("/v1/sessions/-?session=a.b").is(200, `"text3"`)
	slices.Reverse(ids)
	g.awaitList("", ids...)
}

func TestSnapshotIsAsNewAsTheLog(t *testing.T) {
	r := newRig(t) // and no worker
	g := r.gateway(Config{})
	g.get(pathOf("s", "")).is(404, "no_session")
	g.post(pathOf("s", "/events"), deltaLine(1, "at once")).is(200)
	g.get(pathOf("s", "")).is(200, "at once", `"complete":true`)
	g.get(pathOf("s", "?view=head")).is(404)
	g.get("/v1/status").is(200, `"workers":[]`)
	r.publish("s", `{"eventId":"bye","type":"session.deleted"}`)
	g.get(pathOf("s", "")).is(404)
}

func TestListsAndMarksObeyTheToken(t *testing.T) {
	r := newRig(t).work()
	first, second := r.gateway(Config{Secret: rigSecret}), r.gateway(Config{Secret: rigSecret})
	tenant := auth.Grant{Scope: subjects.Scope{Prefix: "acme"}, Rights: []auth.Right{auth.Read}}
	phone, laptop := first.as(tenant), second.as(tenant)
	live := laptop.view("/v1/sessions?filter=unread")
	for _, id := range []string{"acme.1", "acme2.1", "acme.2", "other"} {
		r.publish(id, `{"eventId":"1","type":"turn.completed"}`)
	}
	r.publish("acme.3", `{"eventId":"1","type":"action.required","actionId":"a"}`)
	phone.awaitList("", "acme.3", "acme.2", "acme.1")
	phone.awaitList("filter=needs-me", "acme.3")
	phone.awaitList("filter=active", "acme.3")
	phone.awaitList("prefix=other")
	if _, page := phone.listed("limit=2"); page.Total != 3 {
		t.Errorf("the total is %d", page.Total)
	} else {
		laptop.awaitList("limit=2&after="+page.Next, "acme.1")
	}
	checkSchema(t, "#/components/schemas/SessionPage", live.until(t, `"total":3`).data)

	phone.post(pathOf("acme.2", "/read"), "{}").is(200, "seenAt")
	if ids, _ := phone.listed("filter=unread"); !slices.Equal(ids, []string{"acme.3", "acme.1"}) {
		t.Errorf("right after the mark, %v are unread", ids)
	}
	live.until(t, `"total":2`)
	tenant.Subject = "u2"
	second.as(tenant).awaitList("filter=unread", "acme.3", "acme.2", "acme.1")
	laptop.post(pathOf("acme.2", "/read"), `{"manual":true}`).is(200, "manualAt")
	phone.post(pathOf("acme.2", "/read"), `{"seenAt":"2020-01-01T00:00:00Z"}`).is(200, "manualAt")
	live.until(t, `"total":3`)
	r.publish("acme.1", `{"eventId":"bye","type":"session.deleted"}`)
	if f := live.until(t, `"total":2`); strings.Contains(string(f.data), "acme.1") {
		t.Errorf("a deleted session is in %s", f.data)
	}

	phone.post(pathOf("acme.9", "/read"), "{}").is(404)
	phone.post(pathOf("acme.2", "/read"), `{"seenAt":"yesterday"}`).is(400, "RFC 3339")
	for _, body := range []string{`{"seen_at":5}`, `{"at":5}`, `{"manual":true,"seenAt":5}`, `{"unread":true}`} {
		phone.post(pathOf("acme.2", "/read"), body).is(400, "a read mark is")
	}
	phone.post(pathOf("acme.2", "/read"), `{"manual":"yes"}`).is(400, `\"manual\" has the wrong type`)
	for _, query := range []string{"filter=mine", "limit=0", "limit=1001", "after=x", "live=1&filter=mine"} {
		phone.get("/v1/sessions?" + query).is(400)
	}
}

func TestPagesAndRefsBelongToOneSession(t *testing.T) {
	r := newRig(t).work()
	g := r.gateway(Config{Secret: rigSecret})
	owner, parent := g.as(auth.Grant{Scope: subjects.Scope{Sessions: []string{"a.b"}}}), g.as(auth.Grant{Scope: subjects.Scope{Sessions: []string{"a"}}})
	output := strings.Repeat("private ", 5<<17)
	parent.post(pathOf("a", "/events"), deltaLine(1, "x")).is(200)
	owner.post(pathOf("a.b", "/events"), deltaLine(1, output[:200_000])+fmt.Sprintf(`{"eventId":"r","type":"tool.result","toolCallId":"c","payload":{"output":%q}}`, output)).is(200)
	ref := r.stored("a.b").State.Tools[0].OutputRef
	if got := owner.get(pathOf("a.b", "/refs/"+url.PathEscape(ref))).is(200).body; jsonx.Value(got).Text() != output {
		t.Errorf("the ref has %d bytes", len(got))
	}
	var head snapshot.Head
	owner.get(pathOf("a.b", "?view=head")).is(200).into(&head)
	page := head.Pages[0].ID
	owner.get(pathOf("a.b", fmt.Sprintf("/pages/%s?pieces=%d", page, head.Pages[0].Pieces))).is(200)
	for _, path := range []string{"/pages/" + page, "/pages/b." + page, "/pages/b.*", "/pages/%3E", "/refs/" + ref, "/refs/payload-2-0", "/refs/payload-3-0"} {
		parent.get(pathOf("a", path)).is(404)
	}
	owner.get(pathOf("a.b", "/pages/"+page+"?pieces=32000")).is(404, "no_page", "without a cursor")
	shard := page + "_9"
	testbed.Check(t, r.store.Snapshots.Put(t.Context(), subjects.PageKey("a.b", shard), []byte(`{"sum":"0","block":{}}`)))
	owner.get(pathOf("a.b", "/pages/"+shard)).is(404, "no_page")
}

func TestAnswersReachTheInbox(t *testing.T) {
	r := newRig(t).work()
	g := r.gateway(Config{Secret: rigSecret})
	as := func(user string, right auth.Right) door {
		return g.as(auth.Grant{Subject: user, Scope: subjects.Scope{Sessions: []string{"s"}}, Rights: []auth.Right{right}})
	}
	runtime, person := as("bot", auth.Publish), as("u1", auth.Answer)
	person.post(pathOf("s", "/inbox"), `{"kind":"cancel"}`).is(409, "no_turn")
	runtime.post(pathOf("s", "/events"), `{"eventId":"1","epoch":1,"type":"turn.started","turnId":"t"}
		{"eventId":"2","type":"action.required","actionId":"a/1","payload":{"prompt":"private"}}
		{"eventId":"3","type":"action.required","actionId":"old"} {"eventId":"4","type":"action.expired","actionId":"old"}`).is(200)
	inbox := runtime.view(pathOf("s", "/inbox"))

	var racers sync.WaitGroup
	replies := make([]reply, 2)
	for i, decision := range []string{"allow", "deny"} {
		racers.Go(func() {
			replies[i] = as(decision+"er", auth.Answer).post(pathOf("s", "/actions/a%2F1"), fmt.Sprintf(`{"decision":%q,"by":"somebody else"}`, decision))
		})
	}
	racers.Wait()
	slices.SortFunc(replies, func(a, b reply) int { return a.status - b.status })
	var won verdict
	replies[0].is(200).into(&won)
	replies[1].is(409, "already_answered", `"by":"`+won.Answer.Decision+`er"`)
	if strings.Contains(string(replies[0].body)+string(replies[1].body), "private") {
		t.Error("the right to answer reads the request")
	}
	answer := inbox.until(t, `"decision":"`+won.Answer.Decision+`"`)
	checkSchema(t, "#/components/schemas/InboxItem", answer.data)

	person.post(pathOf("s", "/actions/old"), `{"decision":"allow"}`).is(410, "expired")
	person.post(pathOf("s", "/actions/none"), `{"decision":"allow"}`).is(404, "no_action")
	for _, body := range []string{"{}", "{", "[]", `{"decision":1}`} {
		person.post(pathOf("s", "/actions/old"), body).is(400)
	}
	person.post(pathOf("s", "/inbox"), `{"kind":"answer"}`).is(400, "cancel or retry")
	person.post(pathOf("s", "/inbox"), `{"kind":"prompt","text":"`+strings.Repeat("x", 300<<10)+`"}`).is(400, "256 KiB")
	person.post(pathOf("s", "/inbox"), `{"kind":"prompt","text":"And then?"}`).is(200, `"id"`)
	person.post(pathOf("s", "/inbox"), `{"kind":"cancel"}`).is(200)
	inbox.until(t, `"kind":"cancel"`)

	if f, _ := runtime.with("Last-Event-ID", answer.id).view(pathOf("s", "/inbox")).next(); !strings.Contains(string(f.data), "And then?") {
		t.Errorf("the inbox resumes with %s", f.data)
	}
	next := jsonx.Value(runtime.get(pathOf("s", "/inbox?limit=2")).is(200, `"more":true`, "And then?").body).Object().Text("next")
	runtime.get(pathOf("s", "/inbox?after="+url.QueryEscape(next))).is(200, `"more":false`, `"kind":"cancel"`)
	runtime.get(pathOf("s", "/inbox?after=nonsense")).is(400)
}
