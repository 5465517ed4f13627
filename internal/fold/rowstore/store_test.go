package rowstore_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

// note is a record with a key, which is in the group "open" while it is open.
type note struct {
	rowstore.Meta `json:"-"`
	ID            uint64
	Name, Text    string
	Open          bool
	Rev           int64
}

var open = rowstore.Group{Kind: 1}

func (n *note) AppendKey(dst []byte) []byte { return rowstore.AppendKey(dst, 'n', n.Name) }
func (n *note) Size() int                   { return 60 + len(n.Text) }
func (n *note) Revision() int64             { return n.Rev }
func (n *note) Groups(groups *rowstore.Groups) uint64 {
	if n.Open {
		groups[0] = open
	}
	return n.ID
}

// archived is a store with its archive.
type archived struct {
	*rowstore.Store
	pages, blocks [][]byte
	read          int
	unread        map[int64][][]byte // the shards of the blocks at the last restart
}

func (s *archived) Page(number int64) ([]byte, error) {
	s.read++
	return s.pages[number-1], nil
}

func (s *archived) Index(hash uint64) (map[int64][]byte, bool, error) {
	blocks := map[int64][]byte{}
	for last, shards := range s.unread {
		if at := rowstore.ShardOf(hash, len(shards)); shards[at] != nil {
			blocks[last], shards[at] = shards[at], nil
		}
	}
	return blocks, true, nil
}

// merged merges blocks in pairs, level by level.
func merged(blocks [][]byte) [][]byte {
	if n := len(blocks); n > 1 {
		blocks, _ = rowstore.Merge(slices.Concat(merged(blocks[:n/2]), merged(blocks[n/2:])), n+1)
	}
	return slices.Clone(blocks)
}

func decode(data []byte) (records []rowstore.Record, err error) {
	var notes []*note
	err = json.Unmarshal(data, &notes)
	for _, n := range notes {
		records = append(records, n)
	}
	return records, err
}

func encode(records []rowstore.Record) []byte { return jsonx.Must(records) }

func newArchived() *archived {
	s := new(archived)
	s.Store = rowstore.New(rowstore.Paging{}, s, decode)
	return s
}

func (s *archived) save(budget int) {
	s.Spill(func(rowstore.Record) *int { return &budget }, encode)
	pages, block := s.EndSave()
	for _, page := range pages {
		s.pages = append(s.pages, page.Data)
	}
	if block != nil {
		s.blocks = append(s.blocks, block)
	}
}

// restart goes on from what a head would hold.
func (s *archived) restart() {
	hot, _ := decode(encode(s.Hot()))
	var paging rowstore.Paging
	_ = json.Unmarshal(jsonx.Must(&s.Paging), &paging)
	s.Store, s.unread = rowstore.New(paging, s, decode), map[int64][][]byte{}
	for first := 0; first < len(s.blocks); first += 5 {
		last := min(first+5, len(s.blocks))
		s.unread[int64(last)] = merged(s.blocks[first:last])
	}
	for _, r := range hot {
		s.Put(r)
	}
}

func (s *archived) find(name string) *note { return rowstore.Find[*note](s.Store, 'n', name) }

func TestAStoreAgreesWithAMapThroughSavesAndRestarts(t *testing.T) {
	for seed := range uint64(10) {
		r, s, want := rand.New(rand.NewPCG(seed, 0)), newArchived(), map[string]note{}
		for step := range int64(1500) {
			name := fmt.Sprint(r.IntN(80))
			n := s.find(name)
			if expected, exists := want[name]; exists != (n != nil) || exists && string(jsonx.Must(n)) != string(jsonx.Must(&expected)) {
				t.Fatalf("seed %d, step %d: found %+v under %q, want %+v", seed, step, n, name, expected)
			}
			if s.Seen(0, name) == s.See(0, name) || !s.Seen(0, name) || s.Seen(1, name) {
				t.Fatalf("seed %d, step %d: the seen names are wrong about %q", seed, step, name)
			}
			switch choice := r.IntN(20); {
			case choice < 3 && n != nil:
				s.Delete(n)
				delete(want, name)
			case choice < 17:
				if n == nil {
					n = &note{ID: uint64(step + 1), Name: name}
				}
				n.Text, n.Open, n.Rev = strings.Repeat("x", r.IntN(900)), r.IntN(4) == 0, step
				s.Put(n)
				want[name] = *n
			default:
				if s.save(r.IntN(2000)); choice == 19 {
					s.restart()
				}
			}
			var got []string
			for _, n := range rowstore.Members[*note](s.Store, open) {
				got = append(got, n.Name)
			}
			names := slices.DeleteFunc(slices.Collect(maps.Keys(want)), func(name string) bool { return !want[name].Open })
			slices.SortFunc(names, func(a, b string) int { return int(want[a].ID) - int(want[b].ID) })
			if !slices.Equal(got, names) || s.Err() != nil {
				t.Fatalf("seed %d, step %d: the open notes are %v, want %v (%v)", seed, step, got, names, s.Err())
			}
		}
		if len(s.pages) == 0 || len(s.blocks) == 0 {
			t.Fatalf("seed %d wrote %d pages and %d index blocks", seed, len(s.pages), len(s.blocks))
		}
	}
}

func TestLittleWaitsInTheHeadUnlessItsBudgetIsNegative(t *testing.T) {
	s := newArchived()
	s.Put(&note{ID: 1, Name: "a"})
	if s.save(0); len(s.pages) != 0 {
		t.Error("one small record was given a page")
	}
	if s.save(-1); len(s.pages) != 1 || len(s.Hot()) != 0 {
		t.Errorf("there are %d pages and %d hot records", len(s.pages), len(s.Hot()))
	}
}

func TestChangesHaveEachRecordOnceAndNoDeletedOne(t *testing.T) {
	s := newArchived()
	take := func() (count int) {
		count = len(s.Changes())
		s.ResetChanges()
		return count
	}
	take()
	kept, deleted := &note{ID: 1, Name: "a"}, &note{ID: 2, Name: "b"}
	for _, n := range []*note{kept, deleted, kept} {
		s.Put(n)
	}
	s.Delete(deleted)
	if first, second := take(), take(); first != 1 || second != 0 {
		t.Errorf("there were %d changes, and then %d", first, second)
	}
}

func TestPagesAreReadBackwardAndOnlyAsFarAsNeeded(t *testing.T) {
	s := newArchived()
	for id := range uint64(5) {
		s.Put(&note{ID: id + 1, Name: fmt.Sprint(id + 1)})
		s.save(-1)
	}
	s.Put(&note{ID: 6, Name: "6"})
	s.Spill(nil, encode) // its page is in no archive yet
	var names []string
	for page := range s.PagesBackward() {
		if names = append(names, page[0].(*note).Name); len(names) == 3 {
			break
		}
	}
	if !slices.Equal(names, []string{"6", "5", "4"}) || s.read != 2 {
		t.Errorf("it read %d pages and gave %v", s.read, names)
	}
}

func TestADamagedPageFailsTheStore(t *testing.T) {
	s := newArchived()
	s.Put(&note{ID: 1, Name: "a"})
	s.save(-1)
	s.pages[0] = []byte("{")
	if n := s.find("a"); n != nil || !errors.Is(s.Err(), rowstore.ErrCorrupt) {
		t.Errorf("it found %+v, with the error %v", n, s.Err())
	}
}
