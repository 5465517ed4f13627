package gateway

import (
	"bytes"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/internal/read/search"
	"github.com/agentfold/agentfold/internal/web/auth"
	"github.com/agentfold/agentfold/subjects"
)

func TestSearchReadsEveryPageAndOnlyTheNewestVersionOfARow(t *testing.T) {
	r := newRig(t).work()
	g := r.gateway(Config{})
	r.publish("s",
		`{"eventId":"a","type":"model.delta","payload":{"messageId":"withdrawn","delta":"A zebra"}}`,
		`{"eventId":"b","type":"model.delta","payload":{"messageId":"rewritten","delta":"A yak"}}`,
		`{"eventId":"c","type":"tool.started","toolCallId":"c","payload":{"name":"Bash","input":{"command":"grep \"Ünï\" C:\\dir"}}}`)
	// Each commit moves a piece of the text to a page, so every seam lies between two pages.
	const pieces = 12
	for i := range pieces {
		r.publish("s", deltaLine(i, fmt.Sprintf("seam%d] %s [start-", i, strings.Repeat("語", 4000))))
		r.stored("s")
	}
	r.publish("s",
		`{"eventId":"d","type":"message.retracted","payload":{"messageId":"withdrawn"}}`,
		`{"eventId":"e","type":"model.completed","payload":{"messageId":"rewritten","text":"A gnu"}}`,
		`{"eventId":"f","type":"tool.result","toolCallId":"c","payload":{"output":"nothing"}}`)

	find := func(text, more string) (result search.Result) {
		g.get(pathOf("s", "/search?q="+url.QueryEscape(text)+more)).is(200).into(&result)
		return result
	}
	want := map[string]int{"zebra": 0, "yak": 0, "GNU": 1, `"üNÏ" c:\dir`: 1, "語": 1, ".*": 0}
	for i := 1; i < pieces; i++ {
		want[fmt.Sprintf("[start-seam%d]", i)] = 1
	}
	for text, count := range want {
		if found := find(text, ""); len(found.Matches) != count || found.More || count > 0 && !strings.EqualFold(found.Matches[0].Text, text) {
			t.Errorf("%q: want %d matches, got %+v", text, count, found)
		}
	}
	if found := find("model.", "&limit=2"); len(found.Matches) != 2 || !found.More || found.Matches[0].Label != "model.completed" {
		t.Errorf("with a limit: %+v", found)
	}
	for _, query := range []string{"", "q=%ff", "q=a&limit=1001", "q=" + strings.Repeat("a", 801)} {
		g.get(pathOf("s", "/search?"+query)).is(400)
	}
	g.get(pathOf("nobody", "/search?q=a")).is(200, `"matches":[]`)
}

func TestAnEventIsFoundByItsNumber(t *testing.T) {
	r := newRig(t).work()
	g := r.gateway(Config{Secret: rigSecret})
	reader := g.as(auth.Grant{Rights: []auth.Right{auth.Read}, Scope: subjects.Scope{Sessions: []string{"s"}}})
	r.publish("s",
		`{"eventId":"ask","type":"action.required","actionId":"a"}`, `{"eventId":"ask","type":"action.required","actionId":"a"}`,
		`{"eventId":"end","type":"action.resolved","actionId":"a"}`,
		`{"type":"device_status","seq":1,"epoch":"server","payload":{"token":"hunter2"}}`)
	for batch := range 10 {
		var lines []string
		for i := range 1000 {
			lines = append(lines, deltaLine(batch*1000+i, fmt.Sprint("word", batch*1000+i, ";")))
		}
		r.publish("s", lines...)
		r.stored("s")
	}
	reader.get(pathOf("s", "/events/1")).is(200, `"action.required"`)
	reader.get(pathOf("s", "/events/2")).is(200, `"action.resolved"`)
	if device := reader.get(pathOf("s", "/events/3")).is(200, "device_status"); bytes.Contains(device.body, []byte("hunter2")) {
		t.Errorf("credentials were shown: %s", device.body)
	}
	reader.get(pathOf("s", "/events/9004")).is(200, "word9000;")
	reader.get(pathOf("s", "/events/10004")).is(404, "no_event")
	reader.get(pathOf("s", "/events/first")).is(400)
	reader.get(pathOf("other", "/events/1")).is(403)
	reader.get(pathOf("other", "/search?q=a")).is(403)
}

func TestOnlyAViewerWhoAsksIsToldOfAnOutage(t *testing.T) {
	r := newRig(t)
	g := r.gateway(Config{})
	asking, other := g.view(pathOf("s", "/stream?health=1")), g.view(pathOf("s", "/stream"))
	other.until(t, "sessionId")
	r.nats.Stop()
	if f := asking.until(t, "nats_unavailable"); f.event != "health" || f.id != "" {
		t.Errorf("got %+v", f)
	}
	g.view("/v1/sessions?health=1").until(t, "nats_unavailable")
	r.nats.Start()
	asking.until(t, "{}")
	r.publish("s", deltaLine(1, "back"))
	if f, err := other.next(); err != nil || f.event == "health" {
		t.Errorf("got %+v, %v", f, err)
	}
	g.get(pathOf("s", "/stream?keepAlive=0")).is(400, "keepAlive")
}
