package list

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

func listedIDs(page Page) (ids []string) {
	for _, s := range page.Sessions {
		ids = append(ids, s.SessionID)
	}
	return ids
}

// A list that is kept current, one that is scanned for, and their pages all equal a filter and a sort of the summaries.
func TestIndexEqualsAFilterAndASort(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		ids := rapid.SampledFrom([]string{"a.1", "a.2", "a.3", "ab.1", "b.1", "b 2", "c"})
		users, moments := rapid.SampledFrom([]string{"u", "u.v"}), rapid.Int64Range(1, 6)
		x := newIndex(nil)
		x.caughtUp()
		x.caughtUp()
		q := snapshot.SessionQuery{
			User: users.Draw(rt, "user"), Limit: rapid.IntRange(1, 4).Draw(rt, "limit"), Prefix: rapid.SampledFrom([]string{"", "a"}).Draw(rt, "prefix"),
			Filter: rapid.SampledFrom([]string{"", filterUnread, filterNeedsMe, filterActive}).Draw(rt, "filter"),
			Scope:  rapid.SampledFrom([]*subjects.Scope{nil, {}, {Prefix: "a", Sessions: []string{"c"}}}).Draw(rt, "scope"),
		}
		if rapid.Bool().Draw(rt, "watched") {
			_, release := x.subscribe(q)
			defer release()
		}
		summaries, seen := map[string]*snapshot.Summary{}, map[string]int64{}
		rt.Repeat(map[string]func(*rapid.T){
			"change": func(rt *rapid.T) {
				s := &snapshot.Summary{
					SessionID: ids.Draw(rt, "id"), LastActivity: time.UnixMilli(moments.Draw(rt, "at")), PendingActions: rapid.IntRange(0, 1).Draw(rt, "pending"),
					Status: rapid.SampledFrom([]projection.Status{projection.Running, projection.Completed}).Draw(rt, "status"),
				}
				summaries[s.SessionID] = s
				x.setSummary(s.SessionID, s)
			},
			"delete": func(rt *rapid.T) {
				id := ids.Draw(rt, "id")
				delete(summaries, id)
				x.setSummary(id, nil)
			},
			"mark": func(rt *rapid.T) {
				user, id, at := users.Draw(rt, "user"), ids.Draw(rt, "id"), moments.Draw(rt, "at")
				seen[user+"/"+id] = at
				_ = x.noteMark(subjects.MarkKey(user, id), jsonx.Must(ReadMark{SeenAt: at}), 1)
			},
			"": func(rt *rapid.T) {
				var want, got []string
				for id, s := range summaries {
					passes := map[string]bool{
						"": true, filterNeedsMe: s.PendingActions > 0, filterActive: s.Status == projection.Running,
						filterUnread: s.LastActivity.UnixMilli() > seen[q.User+"/"+id],
					}
					if passes[q.Filter] && (q.Prefix == "" || id[0] == 'a') && (q.Scope == nil || q.Scope.Covers(id)) {
						want = append(want, id)
					}
				}
				slices.SortFunc(want, func(a, b string) int {
					return cmp.Or(summaries[b].LastActivity.Compare(summaries[a].LastActivity), cmp.Compare(a, b))
				})
				for next, more := q, true; more; more = next.After != "" {
					page, err := x.Page(t.Context(), next)
					if err != nil || page.Total != len(want) || string(page.JSON()) != string(jsonx.Must(page.SessionPage)) {
						rt.Fatalf("%v: %s, want %v", err, page.JSON(), want)
					}
					got, next.After = append(got, listedIDs(page)...), page.Next
				}
				if !slices.Equal(got, want) {
					rt.Fatalf("got %v, want %v", got, want)
				}
			},
		})
	})
}

func listFixture(t *testing.T) (*testbed.NATS, *store.Store, func(id string, at time.Time)) {
	server := testbed.Server(t)
	st := server.Store()
	return server, st, func(id string, at time.Time) {
		testbed.Check(t, st.Sessions.Put(t.Context(), subjects.SessionKey(id), jsonx.Must(snapshot.Summary{SessionID: id, LastActivity: at, Deleted: at.IsZero()})))
	}
}

func TestLiveListSurvivesRestartsAndALostBucket(t *testing.T) {
	server, st, put := listFixture(t)
	c := NewIndex(t.Context(), st, new("u"))
	start := time.Now().Add(-time.Hour)
	put("old", start)
	next, stop := iter.Pull2(c.Watch(t.Context(), snapshot.SessionQuery{User: "u"}))
	defer stop()
	await := func(want string) {
		t.Helper()
		testbed.Eventually(t, func() bool {
			page, err, _ := next()
			testbed.Check(t, err)
			got := ""
			for _, s := range page.Sessions {
				got += fmt.Sprint(s.SessionID, ":", s.Unread, " ")
			}
			return got == want
		}, want)
	}
	await("old:true ")
	server.Restart()
	put("a/b c", start.Add(time.Second))
	await("a/b c:true old:true ")
	_, err := writeMark(t.Context(), st, "u", "a/b c", time.Time{}, ReadMark.seen)
	testbed.Check(t, err)
	await("a/b c:false old:true ")
	put("old", time.Time{})
	await("a/b c:false ")

	testbed.Check(t, st.JS.DeleteStream(t.Context(), st.Sessions.Stream))
	server.Store()
	put("new", start)
	await("new:true ")

	if _, err := c.Page(t.Context(), snapshot.SessionQuery{After: "?"}); !errors.Is(err, ErrBadQuery) {
		t.Errorf("a bad page key gave %v", err)
	}
}

func TestReadMarksMerge(t *testing.T) {
	_, st, put := listFixture(t)
	at := time.UnixMilli
	put("s", at(100).Add(500*time.Microsecond))
	c := NewIndex(t.Context(), st, nil)
	testbed.Check(t, c.Wait(t.Context()))
	for i, step := range []struct {
		manual bool
		at     time.Time
		unread bool
	}{
		{false, at(99), true},
		{false, at(100), false}, // a browser knows the activity only to the millisecond
		{false, at(50), false},  // only forward
		{true, at(100), false},  // a tie is read
		{true, at(200), true},
		{false, at(150), true}, // a stale device does not clear a manual mark
		{false, at(200), false},
		{true, at(200), false}, // nor revive one
		{true, time.Time{}, true},
		{false, time.Time{}, false},
		{true, time.Time{}, true},
		{false, time.Now().Add(time.Hour), false},
	} {
		m, err := c.Mark(t.Context(), "u", "s", step.at, step.manual)
		testbed.Check(t, err)
		page, err := c.Page(t.Context(), snapshot.SessionQuery{User: "u"})
		testbed.Check(t, err)
		if page.Sessions[0].Unread != step.unread || m.SeenAt > time.Now().Add(time.Minute).UnixMilli() {
			t.Fatalf("step %d: %+v, unread %v", i, m, page.Sessions[0].Unread)
		}
	}

	ahead := time.Now().Add(2 * time.Second)
	put("ahead", ahead)
	if m, err := c.Mark(t.Context(), "u", "ahead", time.Time{}, false); err != nil || m.unread(ahead) {
		t.Errorf("with the server's clock ahead: %+v, %v", m, err)
	}

	var devices sync.WaitGroup
	for ms := range int64(20) {
		devices.Go(func() {
			if _, err := c.Mark(t.Context(), "v", "s", at(1+ms), false); err != nil {
				t.Error(err)
			}
		})
	}
	devices.Wait()
	if m, _ := c.Mark(t.Context(), "v", "s", at(1), false); m.SeenAt != 20 {
		t.Errorf("devices that race leave %+v", m)
	}
	if _, err := c.Mark(t.Context(), "u", "nobody's", at(1), false); !errors.Is(err, snapshot.ErrNoSession) {
		t.Errorf("a mark on no session gave %v", err)
	}
}

// BenchmarkIndex has 100,000 sessions in 1,000 tenants, each of which has a live list.
func BenchmarkIndex(b *testing.B) {
	const sessions, tenants = 100_000, 1000
	x, now := newIndex(nil), time.Now()
	touch := func(i int) {
		now = now.Add(time.Millisecond)
		x.setSummary(fmt.Sprintf("t%d.s%d", i%tenants, i), &snapshot.Summary{LastActivity: now, Title: fmt.Sprint("Fix the Flaky test of the Überweisung form, part ", i)})
	}
	for i := range sessions {
		touch(i)
	}
	x.caughtUp()
	x.caughtUp()
	for i := range tenants {
		x.subscribe(snapshot.SessionQuery{Scope: &subjects.Scope{Prefix: fmt.Sprintf("t%d.", i)}})
	}
	for name, step := range map[string]func(i int){
		"update of an active session": func(i int) { touch(i % 2000) },
		"update of any session":       func(i int) { touch(i * 7919 % sessions) },
		"page":                        func(int) { page, _ := x.Page(b.Context(), snapshot.SessionQuery{}); page.JSON() },
		"search":                      func(int) { _, _ = x.Page(b.Context(), snapshot.SessionQuery{Search: "ÜBERWEISUNG flaky 77"}) },
		"page that needs a scan":      func(int) { _, _ = x.Page(b.Context(), snapshot.SessionQuery{Filter: filterUnread}) },
	} {
		b.Run(name, func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				step(i)
			}
		})
	}
}
