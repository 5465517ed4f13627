package sessions

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/base/memory"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

// batchBytes is about how much of a session's rows and pages WriteJSON holds at a time.
const batchBytes = 1 << 20

// rowPlace says where one version of a row stands.
type rowPlace struct {
	order            int64
	page, start, end int32
}

// rowIndex is the places of a session's rows, by the name of their list, sorted by order and then by page.
type rowIndex struct {
	pageReader
	refs   []snapshot.PageRef // of the pages of rows, oldest first
	lists  map[string][]rowPlace
	loaded map[int32][]byte // the pages that the last batch used
	newest []byte           // the rows that are in no page, as one more page
}

// WriteJSON writes what Whole returns, without holding it: only an index of the rows, and a batch of them at a time. It has
// read every page once before it writes anything, so it seldom fails midway.
func (c *Capture) WriteJSON(ctx context.Context, w io.Writer) error {
	x, rest, err := c.indexRows(ctx)
	if err != nil {
		return err
	}
	// rest has the state's members that are no long lists. Those that filter the long lists stand after them in its JSON, and
	// are filled in as those are written.
	head := c.head
	head.Complete, head.Pages = true, nil
	out := bufio.NewWriterSize(w, 32<<10)
	start := jsonx.Must(&head)
	_, _ = out.Write(append(start[:len(start)-1], stateMember...)) // out keeps its first error
	state := rest.State()
	members, separator := jsonx.Value(jsonx.Must(&state)).Object(), "{"
	for i, stale := 0, false; i < len(members); i, separator = i+1, "," {
		name := string(members[i].Name)
		_, _ = fmt.Fprintf(out, "%s%q:", separator, name)
		if x.lists[name] != nil {
			if err := x.writeList(ctx, out, name, &state); err != nil {
				return err
			}
			stale = true
			continue
		}
		if stale {
			members, stale = jsonx.Value(jsonx.Must(&state)).Object(), false
		}
		_, _ = out.Write(members[i].Value)
	}
	_, _ = out.WriteString("}}")
	return out.Flush()
}

// indexRows finds the rows of the state's own lists, and joins the other rows into a view.
func (c *Capture) indexRows(ctx context.Context) (x *rowIndex, rest *projection.View, err error) {
	x, rest = &rowIndex{pageReader: c.pageReader, lists: map[string][]rowPlace{}}, new(projection.View)
	if x.refs, _, err = c.leaves(ctx, c.head.Pages, nil); err != nil {
		return nil, nil, err
	}
	const rowBytesPerPlace = 6 // a row has at least about 150 bytes, and its place 24
	if err := memory.Reserve(ctx, memory.State, totalBytes(x.refs)/rowBytesPerPlace+batchCost(totalBytes(x.refs))); err != nil {
		return nil, nil, err
	}
	x.newest = jsonx.Must(&snapshot.Page{Rows: c.rows.Rows})
	ownLists := jsonx.Value(jsonx.Must(new(projection.Patch).State())).Object()
	for first := 0; first <= len(x.refs); {
		var numbers []int32
		for bytes := 0; first <= len(x.refs) && bytes < batchBytes; first++ {
			numbers, bytes = append(numbers, int32(first)), bytes+x.size(int32(first))
		}
		if err := x.load(ctx, numbers); err != nil {
			return nil, nil, err
		}
		for _, number := range numbers {
			page := x.loaded[number]
			members, err := jsonx.Object(nil).Parse(page)
			var others jsonx.Object
			for _, list := range members.Get("rows").Object() {
				name := string(list.Name)
				if !ownLists.Get(name).IsArray() {
					others = append(others, list)
					continue
				}
				for _, row := range list.Value.Items() {
					order, _ := row.Object().Get("order").Int()
					start := cap(page) - cap(row) // the row is a part of the page
					x.lists[name] = append(x.lists[name], rowPlace{order, number, int32(start), int32(start + len(row))})
				}
			}
			if err != nil || applyRows(rest, others.Append(nil)) != nil {
				return nil, nil, errBadRows
			}
		}
	}
	for _, places := range x.lists {
		slices.SortFunc(places, func(a, b rowPlace) int { return cmp.Or(cmp.Compare(a.order, b.order), cmp.Compare(a.page, b.page)) })
	}
	rest.Apply(&projection.Patch{Runtime: c.rows.Runtime, Hydration: c.rows.Hydration, SourceCount: c.rows.SourceCount})
	return x, rest, nil
}

var errBadRows = fmt.Errorf("%w: a page is not one that agentfold wrote", snapshot.ErrDamaged)

func applyRows(view *projection.View, rows []byte) error {
	var patch projection.Patch
	if jsonx.Unmarshal(rows, &patch.Rows) != nil {
		return errBadRows
	}
	view.Apply(&patch)
	return nil
}

func totalBytes(refs []snapshot.PageRef) (bytes int) {
	for _, ref := range refs {
		bytes += ref.Bytes
	}
	return bytes
}

// batchCost is the memory for a batch of pages: they, their rows as Go values, and those as JSON again.
func batchCost(pageBytes int) int { return 6 * min(pageBytes, batchBytes) }

func (x *rowIndex) size(page int32) int {
	if int(page) == len(x.refs) {
		return len(x.newest)
	}
	return x.refs[page].Bytes
}

// load makes some pages the loaded ones. A session that fits one batch is read only once.
func (x *rowIndex) load(ctx context.Context, numbers []int32) error {
	pages := make([][]byte, len(numbers))
	err := parallel(ctx, len(numbers), func(ctx context.Context, i int) (err error) {
		if pages[i] = x.loaded[numbers[i]]; int(numbers[i]) == len(x.refs) {
			pages[i] = x.newest
		} else if pages[i] == nil {
			pages[i], err = x.read(ctx, x.refs[numbers[i]])
		}
		return err
	})
	if x.loaded == nil || totalBytes(x.refs) > batchBytes {
		x.loaded = map[int32][]byte{}
	}
	for i, number := range numbers {
		x.loaded[number] = pages[i]
	}
	return err
}

// writeList writes one of the state's lists in batches, and adds to state what its filtered lists take from that one.
func (x *rowIndex) writeList(ctx context.Context, out *bufio.Writer, name string, state *projection.State) error {
	_ = out.WriteByte('[')
	for places, empty := x.lists[name], true; len(places) > 0; {
		// A batch has all versions of each of its rows, since a part's text may be spread over them.
		byPage, n, bytes := map[int32][]rowPlace{}, 0, 0
		for ; n < len(places) && (bytes < batchBytes || places[n].order == places[n-1].order); n++ {
			p := places[n]
			if byPage[p.page] == nil {
				bytes += x.size(p.page)
			}
			byPage[p.page] = append(byPage[p.page], p)
		}
		places = places[n:]
		numbers := slices.Sorted(maps.Keys(byPage))
		if err := memory.Reserve(ctx, memory.Payload, 4*max(bytes-2*batchBytes, 0)); err != nil { // one row can be very large
			return err
		}
		if err := x.load(ctx, numbers); err != nil {
			return err
		}
		var view projection.View
		view.Apply(&projection.Patch{Rows: projection.Rows{Threads: state.ReadModel.Threads}})
		for _, number := range numbers {
			rows := fmt.Appendf(nil, "{%q:[", name)
			for _, p := range byPage[number] {
				rows = append(append(rows, x.loaded[number][p.start:p.end]...), ',')
			}
			if err := applyRows(&view, append(rows[:len(rows)-1], "]}"...)); err != nil {
				return err
			}
		}
		batch := view.State()
		appendFiltered(state, &batch)
		if list := jsonx.Value(jsonx.Must(&batch)).Object().Get(name); len(list) > len("[]") {
			if !empty {
				_ = out.WriteByte(',')
			}
			if _, err := out.Write(list[1 : len(list)-1]); err != nil {
				return err
			}
			empty = false
		}
	}
	return out.WriteByte(']')
}

// appendFiltered adds to the lists of a state that are filters of its other lists. Both states have the same threads.
func appendFiltered(s, batch *projection.State) {
	team, read := &s.TeamWorkbench, &s.ReadModel
	team.HasTeamSurface = team.HasTeamSurface || batch.TeamWorkbench.HasTeamSurface
	team.RosterNodes = append(team.RosterNodes, batch.TeamWorkbench.RosterNodes...)
	team.WorkItems = append(team.WorkItems, batch.TeamWorkbench.WorkItems...)
	read.PendingActions = append(read.PendingActions, batch.ReadModel.PendingActions...)
	for i, from := range batch.ReadModel.Threads {
		t := &read.Threads[i]
		t.PendingActions = append(t.PendingActions, from.PendingActions...)
		t.ToolCalls = append(t.ToolCalls, from.ToolCalls...)
		t.Incidents = append(t.Incidents, from.Incidents...)
	}
}
