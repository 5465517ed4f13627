package projection

import (
	"cmp"
	"slices"
	"sort"
)

// Rows is any part of a session's rows, each list in the order of its rows' Order.
type Rows struct {
	Messages    []Part       `json:"messages,omitempty"`
	Timeline    []Entry      `json:"timeline,omitempty"`
	Graph       []Node       `json:"graph,omitempty"`
	Tools       []Tool       `json:"tools,omitempty"`
	Actions     []Action     `json:"actions,omitempty"`
	Artifacts   []Artifact   `json:"artifacts,omitempty"`
	Evidence    []Artifact   `json:"evidence,omitempty"`
	Diagnostics []Diagnostic `json:"diagnostics,omitempty"`
	LaneEvents  []LaneEvent  `json:"laneEvents,omitempty"`
	Threads     []Thread     `json:"threads,omitempty"`
	Tasks       []Task       `json:"tasks,omitempty"`
	Session     Session      `json:"session,omitempty"`
}

// Patch is what changed in a state. A View applies it.
type Patch struct {
	Rows
	Runtime     *Runtime   `json:"runtime,omitempty"`
	Hydration   *Hydration `json:"hydration,omitempty"`
	SourceCount int        `json:"sourceCount,omitzero"`
}

func (r *Row) row() *Row { return r }

// retracted reports whether a whole state leaves the row out, and withdrawn whether a rewind is the reason.
func (r *Row) retracted() bool  { return r.State == Retracted }
func (r *Row) withdrawn() bool  { return r.State == Retracted }
func (p *Part) retracted() bool { return p.State == Retracted }
func (p *Part) withdrawn() bool { return p.State == Retracted && p.Cause == CauseRewind }

// rowOf is the pointer to any row.
type rowOf[T any] interface {
	*T
	row() *Row
	retracted() bool
	withdrawn() bool
}

// list is one of the lists of Rows, whatever its type.
type list interface {
	sort()
	since(rev int64)
	merge(from list)
	append(from list)
	retract(rev int64)
	dropRetracted()
	takeWithdrawn(take func(Row))
}

type listOf[T any, P rowOf[T]] struct{ rows *[]T }

func newList[T any, P rowOf[T]](rows *[]T) list { return listOf[T, P]{rows} }

func (r *Rows) lists() [11]list {
	return [...]list{
		newList(&r.Messages), newList(&r.Timeline), newList(&r.Graph), newList(&r.Tools), newList(&r.Actions),
		newList(&r.Artifacts), newList(&r.Evidence), newList(&r.Diagnostics), newList(&r.LaneEvents),
		newList(&r.Threads), newList(&r.Tasks),
	}
}

// sort sorts the rows' indexes and then moves each row once, since rows are large.
func (l listOf[T, P]) sort() {
	rows := *l.rows
	if len(rows) < 2 {
		return
	}
	type place struct {
		order int64
		from  int
	}
	var few [64]place
	places := few[:0]
	for i := range rows {
		places = append(places, place{P(&rows[i]).row().Order, i})
	}
	slices.SortFunc(places, func(a, b place) int { return cmp.Or(cmp.Compare(a.order, b.order), a.from-b.from) })
	for start := range places {
		if places[start].from == start {
			continue
		}
		first, at := rows[start], start
		for from := places[at].from; from != start; from = places[at].from {
			rows[at], places[at].from, at = rows[from], at, from
		}
		rows[at], places[at].from = first, at
	}
}

func (l listOf[T, P]) since(rev int64) {
	*l.rows = filter(*l.rows, func(row *T) bool { return P(row).row().Rev > rev })
}

func (l listOf[T, P]) merge(from list) {
	rows := *from.(listOf[T, P]).rows
	if len(*l.rows)+len(rows) > cap(*l.rows) {
		*l.rows = slices.Grow(*l.rows, len(*l.rows)+len(rows))
	}
	for i := range rows {
		if at, found := search[T, P](*l.rows, P(&rows[i]).row().Order); found {
			(*l.rows)[at] = rows[i]
		} else {
			*l.rows = slices.Insert(*l.rows, at, rows[i])
		}
	}
}

func (l listOf[T, P]) append(from list) { *l.rows = append(*l.rows, *from.(listOf[T, P]).rows...) }

func (l listOf[T, P]) retract(rev int64) {
	for i := range *l.rows {
		row := P(&(*l.rows)[i]).row()
		row.Rev, row.State = rev, Retracted
	}
}

func (l listOf[T, P]) dropRetracted() {
	*l.rows = without(*l.rows, func(row *T) bool { return P(row).retracted() })
}

func (l listOf[T, P]) takeWithdrawn(take func(Row)) {
	for i := range *l.rows {
		if row := P(&(*l.rows)[i]); row.withdrawn() {
			take(*row.row())
		}
	}
	*l.rows = without(*l.rows, func(row *T) bool { return P(row).withdrawn() })
}

// without returns the rows that are not dropped. It copies the list only if any is.
func without[T any](rows []T, drop func(*T) bool) []T {
	for i := range rows {
		if drop(&rows[i]) {
			return filter(rows, func(row *T) bool { return !drop(row) })
		}
	}
	return rows
}

// Rewound reports whether a rewind has withdrawn any of the rows.
func (r Rows) Rewound() bool {
	remaining := r.Remaining()
	return remaining.count() < r.count()
}

// Remaining returns the rows that no rewind has withdrawn.
func (r Rows) Remaining() Rows {
	for _, l := range r.lists() {
		l.takeWithdrawn(func(Row) {})
	}
	return r
}

func search[T any, P rowOf[T]](rows []T, order int64) (int, bool) {
	at := sort.Search(len(rows), func(i int) bool { return P(&rows[i]).row().Order >= order })
	return at, at < len(rows) && P(&rows[at]).row().Order == order
}

func (r *Rows) sort() {
	for _, l := range r.lists() {
		l.sort()
	}
}

// Since returns the rows that changed after the event numbered rev, and all of Session.
func (r Rows) Since(rev int64) Rows {
	for _, l := range r.lists() {
		l.since(rev)
	}
	return r
}

func filter[T any](rows []T, keep func(*T) bool) []T {
	count := 0
	for i := range rows {
		if keep(&rows[i]) {
			count++
		}
	}
	kept := make([]T, 0, count) // rows are large, and a list that grows is copied several times
	for i := range rows {
		if keep(&rows[i]) {
			kept = append(kept, rows[i])
		}
	}
	return kept
}

func orEmpty[T any](rows []T) []T {
	if rows == nil {
		return []T{}
	}
	return rows
}
