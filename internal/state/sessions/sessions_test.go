package sessions_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/eventgen"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

// bench is one session on a real server, with the test in the worker's place.
type bench struct {
	*testing.T
	ctx context.Context
	st  *store.Store
	id  string
}

func newBench(t *testing.T) *bench { return &bench{t, t.Context(), testbed.Store(t), "acme.s 1"} }

func (b *bench) check(err error) {
	b.Helper()
	testbed.Check(b.T, err)
}

func (b *bench) publish(data string) uint64 {
	seq, err := b.st.Append(b.ctx, b.id, "", []byte(data))
	b.check(err)
	return seq
}

func (b *bench) load() *sessions.Writer {
	s, err := sessions.Resume(b.ctx, b.st, b.id, sessions.Hooks{})
	b.check(err)
	return s
}

func (b *bench) commit(s *sessions.Writer) *sessions.Writer {
	b.Helper()
	b.check(s.Advance(b.ctx, nil))
	b.check(s.Commit(b.ctx))
	return s
}

// generate publishes a made-up session, and now and then commits it or starts a new worker.
func (b *bench) generate(seed uint64, events int) {
	r := rand.New(rand.NewPCG(seed, 3))
	s := b.load()
	for _, m := range eventgen.Messages(seed, eventgen.Session(seed, events, eventgen.Options{Control: true}), true) {
		if b.publish(string(m.Data)); r.IntN(6) == 0 {
			if b.commit(s); r.IntN(2) == 0 {
				s = b.load()
			}
		}
	}
	b.commit(s)
}

func (b *bench) read() *snapshot.Head {
	b.Helper()
	head, err := sessions.Read(b.ctx, b.st, b.id)
	b.check(err)
	return head
}

func (b *bench) clean() []byte {
	p := projection.New(projection.Options{SessionID: b.id})
	b.check(eventlog.Read(b.ctx, b.st, b.id, 0, p.ApplyMessage))
	return jsonx.Must(p.State())
}

func (b *bench) isRight() {
	b.Helper()
	if !bytes.Equal(jsonx.Must(b.read().State), b.clean()) {
		differences, err := sessions.Blank(b.st, b.id, nil).Verify(b.ctx)
		b.Fatal("the snapshot is not a clean fold of the log:", differences, err)
	}
	capture := b.load().Capture(0)
	whole, err := capture.Whole(b.ctx)
	b.check(err)
	var streamed bytes.Buffer
	if b.check(capture.WriteJSON(b.ctx, &streamed)); !bytes.Equal(streamed.Bytes(), jsonx.Must(whole)) {
		b.Fatal("streaming the snapshot gives other JSON than joining it")
	}
}

func (b *bench) pages() []string {
	keys, err := b.st.Snapshots.Keys(b.ctx, subjects.PageKey(b.id, "*"))
	b.check(err)
	return keys
}

func (b *bench) rebuild() error {
	s, err := sessions.Rebuild(b.ctx, b.st, b.id, sessions.Hooks{})
	b.check(err)
	return s.Commit(b.ctx)
}

func delta(id int, text string) string {
	return fmt.Sprintf(`{"eventId":"d%d","type":"model.delta","payload":{"delta":%s}}`, id, jsonx.String(text))
}

func TestStoppingAnywhereGivesTheStateOfNeverStopping(t *testing.T) {
	b := newBench(t)
	head, page := testbed.Schema(t, "snapshot.schema.json"), testbed.Schema(t, "snapshot.schema.json#/$defs/page")
	for seed := range uint64(3) {
		b.id = fmt.Sprint("s", seed)
		b.generate(seed, 700)
		b.isRight()
		if removed, err := sessions.Collect(b.ctx, b.st, b.id); removed != 0 || err != nil {
			t.Errorf("seed %d: %d pages were left over: %v", seed, removed, err)
		}
	}
	b.check(b.st.Snapshots.Each(b.ctx, ">", func(key string, value []byte, _ uint64) error {
		switch {
		case !utf8.Valid(value) || !json.Valid(value):
			t.Errorf("%s is not valid JSON", key)
		case strings.HasPrefix(key, "session."):
			head(value)
		case bytes.HasPrefix(value, []byte(`{"rows"`)) || bytes.HasPrefix(value, []byte(`{"pages"`)):
			page(value)
		}
		return nil
	}))
}

func TestASessionOfManyBatchesStreamsAsItJoins(t *testing.T) {
	b := newBench(t)
	for _, m := range eventgen.Messages(7, eventgen.Session(7, 12_000, eventgen.Options{Control: true}), false) {
		b.publish(string(m.Data))
	}
	b.commit(b.load())
	if pages := len(b.pages()); pages < 50 {
		t.Fatalf("it has only %d pages", pages)
	}
	b.isRight()
}

func TestPendingRequestsCountAsMemoryEvenWhenTheyAreInPages(t *testing.T) {
	b := newBench(t)
	for i := range 10 {
		b.publish(fmt.Sprintf(`{"eventId":"%d","type":"action.required","actionId":"%[1]d","payload":{"input":"%s"}}`, i, strings.Repeat("x", 500_000)))
	}
	s := b.commit(b.load())
	held := s.Bytes()
	b.publish(`{"eventId":"end","type":"turn.started","epoch":2}`)
	if after := b.commit(s).Bytes(); held < 5_000_000 || after > 200_000 {
		t.Errorf("it counts %d bytes while they are pending, and %d after they have expired", held, after)
	}
}

func TestLongTextAndAHugeRequestFitAStockServer(t *testing.T) {
	b := newBench(t)
	s := b.load()
	var text strings.Builder
	for i := range 300 {
		chunk := strings.Repeat(fmt.Sprint("字", i), 1400)
		text.WriteString(chunk)
		if b.publish(delta(i, chunk)); i%7 == 0 && i < 150 {
			b.commit(s)
		}
	}
	request := `{"input":"` + strings.Repeat("é", 520_000) + `"}`
	b.publish(`{"eventId":"q","type":"action.required","actionId":"q","payload":` + request + `}`)
	b.commit(s)
	b.publish(`{"eventId":"r","type":"action.answered","actionId":"q","payload":{"decision":"allow"}}`)
	b.commit(b.load())
	raw, _, err := b.st.Snapshots.Get(b.ctx, subjects.SessionKey(b.id))
	state := b.read().State
	if err != nil || len(raw) > 64<<10 || state.Messages[0].Text != text.String() || string(state.Actions[0].Request) != request || state.Actions[0].Answer == nil {
		t.Errorf("the head has %d bytes, the text %d of %d: %v", len(raw), len(state.Messages[0].Text), text.Len(), err)
	}
}

func TestALoserCannotMoveTheHeadOrRemoveTheWinnersPages(t *testing.T) {
	b := newBench(t)
	b.publish(delta(0, strings.Repeat("a", 50_000)))
	frozen := b.load()
	b.check(frozen.Advance(b.ctx, nil))
	b.publish(delta(1, strings.Repeat("b", 50_000)))
	b.commit(b.load())
	won := len(b.pages())
	if err := frozen.Commit(b.ctx); !errors.Is(err, store.ErrConflict) {
		t.Fatal(err)
	}
	// These pages build on the current head, so a commit may yet name them.
	busy := b.load()
	b.publish(delta(2, strings.Repeat("c", 50_000)))
	b.check(busy.Advance(b.ctx, nil))
	b.check(busy.Spill(b.ctx))
	if removed, err := sessions.Collect(b.ctx, b.st, b.id); removed == 0 || err != nil || len(b.pages()) <= won {
		t.Fatalf("%d removed, %d left: %v", removed, len(b.pages()), err)
	}
	b.commit(busy)
	b.isRight()
}

func TestANewerHeadIsRefusedAndADamagedOneRebuilt(t *testing.T) {
	b := newBench(t)
	b.generate(1, 300)
	key := subjects.SessionKey(b.id)
	good, _, _ := b.st.Snapshots.Get(b.ctx, key)
	for value, want := range map[string]error{
		`{"format":2,"state":"another kind"}`:                             snapshot.ErrNewer,
		strings.Replace(string(good), `"projector":`, `"projector":9`, 1): snapshot.ErrNewer,
		string(good[:len(good)/2]):                                        snapshot.ErrDamaged,
		`{}`:                                                              snapshot.ErrDamaged,
	} {
		b.check(b.st.Snapshots.Put(b.ctx, key, []byte(value)))
		if _, err := sessions.Load(b.ctx, b.st, b.id, nil); !errors.Is(err, want) {
			t.Errorf("%.40s: %v", value, err)
		}
	}
	b.check(b.st.Snapshots.Put(b.ctx, key, []byte("nonsense")))
	b.check(b.rebuild())
	b.isRight()
	if removed, err := sessions.Collect(b.ctx, b.st, b.id); removed == 0 || err != nil || b.read().Generation != 2 {
		t.Errorf("%d old pages were removed: %v", removed, err)
	}
	b.check(b.st.Snapshots.Remove(b.ctx, b.pages()[0]))
	if _, err := sessions.Collect(b.ctx, b.st, b.id); !errors.Is(err, snapshot.ErrDamaged) {
		t.Errorf("with a page missing: %v", err)
	}
}

// outdate makes the stored head that of the first projector, with a text that the log does not give.
func (b *bench) outdate() {
	key := subjects.SessionKey(b.id)
	head, _, _ := b.st.Snapshots.Get(b.ctx, key)
	head = bytes.Replace(head, fmt.Appendf(nil, `"projector":%d`, projection.Version), []byte(`"projector":1`), 1)
	b.check(b.st.Snapshots.Put(b.ctx, key, bytes.Replace(head, []byte(`"text":"ab"`), []byte(`"text":"AB"`), 1)))
}

func TestAnOlderProjectorsHeadIsReadAndThenRebuiltOrElseContinued(t *testing.T) {
	for trimmed, want := range map[bool]string{false: "abc", true: "ABc"} {
		b := newBench(t)
		b.publish(delta(0, "a"))
		second := b.publish(delta(1, "b"))
		b.commit(b.load())
		b.outdate()
		if b.publish(delta(2, "c")); trimmed {
			b.check(b.st.Purge(b.ctx, b.st.NS.LogStream(), b.st.Log.Stored(b.id), second))
		}
		now, err := sessions.Current(b.ctx, b.st, b.id, nil)
		b.check(err)
		_, resumed := sessions.Resume(b.ctx, b.st, b.id, sessions.Hooks{})
		_, verified := sessions.Blank(b.st, b.id, nil).Verify(b.ctx)
		if text := now.Projector().State().Messages[0].Text; text != "ABc" || !errors.Is(resumed, sessions.ErrOutdated) || !errors.Is(verified, sessions.ErrOutdated) {
			t.Errorf("a reader has %q, a writer %v, and verify %v", text, resumed, verified)
		}
		_, err = sessions.Repair(b.ctx, b.st, b.id, nil, 0, sessions.Hooks{})
		b.check(err)
		if h := b.read(); h.State.Messages[0].Text != want || h.Projector != projection.Version || h.Generation != 2 {
			t.Errorf("trimmed %t: %+v", trimmed, h)
		}
	}
}

func TestVerifyNamesWhatWasChanged(t *testing.T) {
	b := newBench(t)
	b.publish(delta(0, "true"))
	b.commit(b.load())
	key := subjects.SessionKey(b.id)
	head, _, _ := b.st.Snapshots.Get(b.ctx, key)
	b.check(b.st.Snapshots.Put(b.ctx, key, bytes.Replace(head, []byte(`"text":"true"`), []byte(`"text":"false"`), 1)))
	if differences, err := sessions.Blank(b.st, b.id, nil).Verify(b.ctx); fmt.Sprint(differences, err) != "[state.messages[0].text differs] <nil>" {
		t.Error(differences, err)
	}
}

func TestATrimmedLogReplacesOnlyADamagedSnapshot(t *testing.T) {
	b := newBench(t)
	b.publish(delta(0, strings.Repeat("a", 50_000)))
	second := b.publish(delta(1, "b"))
	b.commit(b.load())
	b.check(b.st.Purge(b.ctx, b.st.NS.LogStream(), b.st.Log.Stored(b.id), second))
	if _, verified := sessions.Blank(b.st, b.id, nil).Verify(b.ctx); !errors.Is(b.rebuild(), snapshot.ErrTrimmed) || !errors.Is(verified, snapshot.ErrTrimmed) {
		t.Fatal("a whole snapshot was given up")
	}
	b.check(b.st.Purge(b.ctx, b.st.Snapshots.Stream, "$KV."+b.st.Snapshots.Name+"."+subjects.PageKey(b.id, "*"), 0))
	b.check(b.rebuild())
	if s := b.read().State; s.Messages[0].Text != "b" || s.Diagnostics[0].Code != "log_gap" || s.Hydration.Status != projection.Degraded {
		t.Errorf("%+v", s)
	}
}

func TestARecreatedLogIsReportedAndItsEventsAreNotDropped(t *testing.T) {
	b := newBench(t)
	for i := range 5 {
		b.publish(delta(i, "old"))
	}
	s := b.commit(b.load())
	b.check(b.st.JS.DeleteStream(b.ctx, b.st.NS.LogStream()))
	_, err := store.Ensure(b.ctx, b.st.Conn, store.Config{Namespace: b.st.NS})
	b.check(err)
	b.publish(delta(10, "!"))
	b.publish(delta(11, "!"))
	b.check(eventlog.Read(b.ctx, b.st, b.id, 0, func(m envelope.Message) error { return s.Apply(b.ctx, m) }))
	b.check(s.Commit(b.ctx))
	b.commit(b.load())
	if h := b.read(); h.State.Messages[0].Text != "oldoldoldoldold!!" || h.State.Diagnostics[0].Code != "log_reset" || h.State.Diagnostics[0].Count != 1 || h.Generation != 2 {
		t.Errorf("%+v", h)
	}
}

func TestTheJoinRuleInTheDocsGivesTheState(t *testing.T) {
	node := testbed.Need(t, "node")
	b := newBench(t)
	b.generate(5, 900)
	// A long text goes to pages in runs, and its last run goes there again each time that it has grown.
	for i, event := range []string{
		`"type":"model.delta","payload":{"messageId":"long","delta":"` + strings.Repeat("é", 5000) + `"}`,
		`"type":"model.delta","payload":{"messageId":"long","delta":"more"}`,
		`"type":"model.delta","payload":{"messageId":"long","delta":"and more"}`,
	} {
		b.publish(fmt.Sprintf(`{"eventId":"long%d",%s}`, i, event))
		b.commit(b.load())
		for j := range 20 { // open calls, which push the part out of the head
			b.publish(fmt.Sprintf(`{"eventId":"push%d.%d","type":"tool.started","toolCallId":"push%[1]d.%[2]d"}`, i, j))
		}
		b.commit(b.load())
	}
	b.publish(`{"eventId":"big","type":"action.required","actionId":"big","payload":"` + strings.Repeat("字", 300_000) + `"}`)
	b.commit(b.load())
	dir := t.TempDir()
	b.check(b.st.Snapshots.Each(b.ctx, ">", func(key string, value []byte, _ uint64) error {
		return os.WriteFile(filepath.Join(dir, key[strings.LastIndexByte(key, '.')+1:]), value, 0o600)
	}))
	doc, err := os.ReadFile("../../../docs/format.md")
	b.check(err)
	script := regexp.MustCompile("(?s)```js\n(.*?)```").FindSubmatch(doc)[1]
	cmd := exec.Command(node, "--input-type=module", "-e", string(script)+`
import fs from 'node:fs'
const { list, ...rest } = await join(JSON.parse(fs.readFileSync('s=201')), (id) => fs.readFileSync(id))
for (const name of 'messages timeline graph tools actions artifacts evidence diagnostics laneEvents threads tasks'.split(' ')) rest[name] = list(name)
console.log(JSON.stringify(rest))`)
	cmd.Dir, cmd.Stderr = dir, os.Stderr
	out, err := cmd.Output()
	b.check(err)
	want := b.read().State
	joined := projection.Patch{SourceCount: want.ReadModel.SourceCount}
	b.check(json.Unmarshal(out, &joined))
	if !bytes.Equal(jsonx.Must(joined.State()), jsonx.Must(want)) {
		t.Error("the rule gives another state")
	}
}

func TestAWriterReportsItsHeadBeforeItWritesTheSummary(t *testing.T) {
	b := newBench(t)
	b.publish(delta(0, "a"))
	var head, summary error
	calls := 0
	w, err := sessions.Resume(b.ctx, b.st, b.id, sessions.Hooks{Stored: func() {
		calls++
		_, _, head = b.st.Snapshots.Get(b.ctx, subjects.SessionKey(b.id))
		_, _, summary = b.st.Sessions.Get(b.ctx, subjects.SessionKey(b.id))
	}})
	b.check(err)
	if b.commit(w); calls != 1 || head != nil || !errors.Is(summary, store.ErrNotFound) {
		t.Errorf("%d calls, in which the head gave %v and the summary %v", calls, head, summary)
	}
}

func TestACheckMatchesASmallSessionHoweverItWasCommittedUntilItIsChanged(t *testing.T) {
	b := newBench(t)
	matches := func() bool {
		check, err := sessions.NewCheck(b.ctx, b.st, b.id)
		b.check(err)
		b.check(check.Advance(b.ctx, nil))
		return check.Matches(b.ctx)
	}
	for seed := range uint64(20) {
		b.id = fmt.Sprint("s", seed)
		b.generate(seed, 15)
		key := subjects.SessionKey(b.id)
		head, _, _ := b.st.Snapshots.Get(b.ctx, key)
		if whole := bytes.Contains(head, []byte(`"complete":true`)); matches() != whole {
			t.Errorf("seed %d: the head is whole: %v", seed, whole)
		}
		for _, member := range []string{`"eventCount":`, `"messages":`, `"fold":`, `"epoch":`} {
			b.check(b.st.Snapshots.Put(b.ctx, key, bytes.Replace(head, []byte(member), []byte(member+"1"), 1)))
			if matches() {
				t.Errorf("seed %d: it matches with another %s", seed, member)
			}
		}
	}
}
