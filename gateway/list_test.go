package gateway

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/internal/web/auth"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

// listedIDs returns the ids of a query's sessions, fetched one page of one at a time.
func (d door) listedIDs(query string) string {
	var ids []string
	for page := (snapshot.SessionPage{}); ; {
		after := page.Next
		page = snapshot.SessionPage{}
		d.get("/v1/sessions?limit=1&after=" + after + "&" + query).is(200).into(&page)
		for _, s := range page.Sessions {
			ids = append(ids, s.SessionID)
		}
		if page.Next == "" {
			return strings.Join(ids, " ")
		}
	}
}

func TestRenamingPinningArchivingAndLabellingAreNoActivity(t *testing.T) {
	r := newRig(t).work()
	g := r.gateway(Config{})
	title := func(id, text string) string {
		return fmt.Sprintf(`{"eventId":%q,"type":"session.updated","payload":{"title":%q}}`, id, text)
	}
	for _, id := range []string{"a", "b", "Cc"} {
		r.publish(id, title("1", "Automatic"), `{"eventId":"2","type":"turn.completed","payload":{"usage":{"inputTokens":7},"costUsd":0.25}}`)
	}
	testbed.Eventually(t, func() bool { return g.listedIDs("") == "Cc b a" }, "all are listed")
	g.post(pathOf("a", "/read"), "{}").is(200)
	edit := func(id, body string) reply { return g.do(http.MethodPatch, pathOf(id, ""), body) }
	expect := func(wants map[string]string) {
		t.Helper()
		for query, want := range wants {
			testbed.Eventually(t, func() bool { return g.listedIDs(query) == want }, query, "lists", want)
		}
	}

	edit("a", `{"title":"Straße der Überweisung","labels":["x","work","x"]}`).is(204)
	expect(map[string]string{
		"": "Cc b a", "filter=unread": "Cc b", "label=work": "a", "label=wor": "", "search=cC+": "Cc",
		"search=" + url.QueryEscape("u\u0308berweisung STRASSE"): "a", "search=der+automatic": "",
	})
	g.get("/v1/sessions?label=x").is(200, `"labels":["work","x"]`, `"usage":{"inputTokens":7}`, `"costUsd":0.25`)

	edit("a", `{"pinned":true}`).is(204)
	edit("b", `{"archived":true}`).is(204)
	expect(map[string]string{"": "a Cc", "filter=archived": "b", "filter=unread": "Cc", "search=automatic": "Cc b"})

	r.publish("a", title("3", "Later"))
	g.get(pathOf("a", "")).is(200, `"title":"Straße`, `"pinned":true`, `"status":"completed"`)
	edit("a", `{"title":"","labels":[]}`).is(204)
	expect(map[string]string{"search=later": "a", "label=work": ""})

	for body, words := range map[string]string{
		`{}`: "sets none", `{"pined":true}`: "cannot be changed", `{"pinned":"yes"}`: "wrong type", `{"labels":[""]}`: "a label must",
		`{"title":"` + strings.Repeat("x", 201) + `"}`: "200 bytes",
	} {
		edit("a", body).is(400, words)
	}
	edit("nobody", `{"pinned":true}`).is(404, "no_session")
	g.post(pathOf("a", "/events"), `{"eventId":"9","type":"session.edited","payload":{"pinned":false}}`).is(403)
}

func TestATokenForSharingShowsTheConversationButNotTheLog(t *testing.T) {
	r := newRig(t).work()
	r.publish("s", `{"eventId":"1","epoch":2,"type":"model.delta","payload":{"delta":"`+strings.Repeat("shown ", 20_000)+`"}}`)
	r.publish("s", `{"eventId":"2","epoch":1,"type":"model.delta","payload":{"delta":"fenced"}}`)
	r.stored("s")
	g := r.gateway(Config{Secret: rigSecret})
	viewer := g.as(auth.Grant{Scope: subjects.Scope{Sessions: []string{"s"}}, Rights: []auth.Right{auth.View}})
	viewer.get(pathOf("s", "")).is(200, "shown")
	viewer.get("/v1/chat/s/messages").is(200, "shown")
	if frame := viewer.view(pathOf("s", "/stream")).until(t, "shown"); strings.Count(string(frame.data), "shown") != 20_000 {
		t.Error("the stream's snapshot is not whole, though its viewer cannot read pages")
	}
	for _, path := range []string{pathOf("s", "/events"), pathOf("s", "/refs/payload-2-0"), pathOf("s", "/pages/0-a"), "/v1/sessions"} {
		viewer.get(path).is(403)
	}
	monitor := g.as(auth.Grant{Scope: subjects.Scope{All: true}, Rights: []auth.Right{auth.Monitor}})
	monitor.get("/metrics").is(200, "agentfold_gateway_memory_bytes")
	monitor.get(pathOf("s", "")).is(403)
}

func TestATokenForSharingShowsNothingThatWasWithdrawn(t *testing.T) {
	r := newRig(t).work()
	r.publish("s", append(exchange(1)[:2], `{"eventId":"t","type":"tool.result","toolCallId":"c","payload":{"output":"`+strings.Repeat("secret ", 1000)+`"}}`)...)
	ref := pathOf("s", "/refs/"+r.stored("s").State.Tools[0].OutputRef)
	g := r.gateway(Config{Secret: rigSecret})
	viewer := g.as(auth.Grant{Scope: subjects.Scope{All: true}, Rights: []auth.Right{auth.View}})
	viewer.get(ref).is(200, "secret")
	r.publish("s", `{"eventId":"r","type":"rewind.requested","payload":{"fromEventId":"p1"}}`)
	r.stored("s")
	viewer.get(ref).is(404, "no_ref")
	g.as(auth.Grant{Scope: subjects.Scope{All: true}, Rights: []auth.Right{auth.Read}}).get(ref).is(200, "secret")
}
