package sessions_test

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

const idsPerBlock = 130

// growIndex commits a number of index blocks, one at a time. Each has a tool call, and every other call stays open.
func (b *bench) growIndex(from, to int) {
	s := b.load()
	for block := from; block < to; block++ {
		lines := []string{fmt.Sprintf(`{"eventId":"s%d","type":"tool.started","toolCallId":"c%[1]d","payload":{"name":"%s"}}`, block, strings.Repeat("n", 500))}
		if block%2 == 1 {
			lines = append(lines, toolResult(block/2*2, "first"))
		}
		for i := range idsPerBlock {
			lines = append(lines, delta(block*idsPerBlock+i, "some text "))
		}
		b.publish(strings.Join(lines, "\n"))
		if b.commit(s); block%9 == 0 {
			s = b.load()
		}
	}
}

func toolResult(call int, output string) string {
	return fmt.Sprintf(`{"eventId":"%s%d","type":"tool.result","toolCallId":"c%[2]d","payload":{"output":"%[1]s"}}`, output, call)
}

// repeatOldEvents checks that restored folds know the ids and the calls of every block.
func (b *bench) repeatOldEvents(blocks int) {
	for block := 0; block < blocks; block += 7 {
		b.publish(delta(block*idsPerBlock+block, "again") + "\n" + toolResult(block, fmt.Sprint("second of ", blocks)))
		b.commit(b.load())
	}
	b.isRight()
}

func TestTheFirstEventOfARestoredSessionReadsLittleOfItsIndex(t *testing.T) {
	b := newBench(t)
	const blocks = 200
	s := b.load()
	for block := range blocks {
		var lines []string
		for i := range idsPerBlock {
			lines = append(lines, delta(block*idsPerBlock+i, "x"))
		}
		b.publish(strings.Join(lines, "\n"))
		b.commit(s)
	}
	b.publish(delta(5, "again"))
	s = b.load()
	before := b.st.Conn.Stats().OutMsgs
	b.check(s.Advance(b.ctx, nil))
	if requests := b.st.Conn.Stats().OutMsgs - before; requests > blocks/10 || s.Projector().Hydration().Duplicates != 1 {
		t.Errorf("%d requests gave %+v", requests, s.Projector().Hydration())
	}
}

func TestMergedIndexBlocksKnowEveryIDAndCall(t *testing.T) {
	b := newBench(t)
	b.growIndex(0, 75)
	early := b.load()
	b.growIndex(75, 140)
	if removed, err := sessions.Collect(b.ctx, b.st, b.id); removed != 0 || err != nil {
		t.Errorf("%d pages were removed: %v", removed, err)
	}
	b.repeatOldEvents(140)
	// Its references have been merged into others since, and must still be there.
	if b.check(early.Advance(b.ctx, nil)); early.Projector().Hydration() != b.read().State.Hydration {
		t.Errorf("a fold from an earlier head has %+v", early.Projector().Hydration())
	}
}

func TestAnIndexWithoutShardsIsReadAndLaterMerged(t *testing.T) {
	b := newBench(t)
	b.growIndex(0, 30)
	key := subjects.SessionKey(b.id)
	head, _, _ := b.st.Snapshots.Get(b.ctx, key)
	b.check(b.st.Snapshots.Put(b.ctx, key, regexp.MustCompile(`,"shards":\d+`).ReplaceAll(head, nil)))
	if removed, err := sessions.Collect(b.ctx, b.st, b.id); removed == 0 || err != nil {
		t.Fatalf("%d shards were removed: %v", removed, err)
	}
	b.repeatOldEvents(30)
	b.growIndex(30, 70)
	b.repeatOldEvents(70)
}

func TestAChangedOrMissingShardIsDamage(t *testing.T) {
	b := newBench(t)
	b.growIndex(0, 10)
	pages := b.pages()
	shard := pages[slices.IndexFunc(pages, func(key string) bool { return strings.HasSuffix(key, "_1") })]
	b.check(b.st.Snapshots.Put(b.ctx, shard, []byte("{}")))
	if differences, err := sessions.Blank(b.st, b.id, nil).Verify(b.ctx); len(differences) != 1 || err != nil {
		t.Error(differences, err)
	}
	b.publish(delta(0, "again"))
	changed := b.load().Advance(b.ctx, nil)
	checked := sessions.ReadAll(b.ctx, b.st, b.id)
	b.check(b.st.Snapshots.Purge(b.ctx, shard))
	for _, err := range []error{changed, checked, b.load().Advance(b.ctx, nil)} {
		if !errors.Is(err, snapshot.ErrDamaged) {
			t.Error(err)
		}
	}
	_, err := sessions.Repair(b.ctx, b.st, b.id, nil, 0, sessions.Hooks{})
	b.check(err)
	b.isRight()
}

func TestSoManyOpenCallsThatNoShardHoldsThemStillCommit(t *testing.T) {
	b := newBench(t)
	s := b.load()
	for block := range 8 {
		var message strings.Builder
		for i := range 9000 {
			fmt.Fprintf(&message, `{"eventId":"e#%d","type":"tool.started","toolCallId":"%[1]d"}`+"\n", block*9000+i+1)
		}
		b.publish(message.String())
		b.commit(s)
	}
	b.publish(toolResult(1, "done"))
	if count := b.commit(b.load()).Cursor().Count; count != 8*9000+1 {
		t.Error(count)
	}
}
