package projection

import (
	"maps"
	"slices"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
	"github.com/agentfold/agentfold/internal/fold/sequencer"
)

// document is records as they are stored: the rows that readers see, and beside them what only the fold needs.
type document struct {
	Rows Rows        `json:"rows"`
	Fold foldRecords `json:"fold,omitzero"`
}

type foldRecords struct {
	sequencer.Records
	Aliases   []aliasRow       `json:"aliases,omitempty"`
	Inputs    []inputRow       `json:"inputs,omitempty"`
	Prompts   []promptRow      `json:"prompts,omitempty"`
	Before    *int64           `json:"before,omitempty"` // the pageMark of a page
	Sources   []sourceRow      `json:"sources,omitempty"`
	Totals    []totalRow       `json:"totals,omitempty"`
	Holes     []holesRow       `json:"holes,omitempty"`
	Gaps      []gapsRow        `json:"gaps,omitempty"`
	Machines  []threadMachine  `json:"machines,omitempty"`
	Facts     map[string]int64 `json:"facts,omitempty"`     // the Rev of each fact of the session
	Retracted []Part           `json:"retracted,omitempty"` // a complete head keeps these out of its state
}

func decodePage(data []byte) ([]rowstore.Record, error) {
	var d document
	if err := jsonx.Unmarshal(data, &d); err != nil {
		return nil, err
	}
	return d.records(), nil
}

// records is the inverse of record.export. The rows of one record share their Order.
func (d *document) records() (records []rowstore.Record) {
	rows := &d.Rows
	if d.Fold.Before != nil {
		records = append(records, &pageMark{before: *d.Fold.Before})
	}
	for _, l := range rows.lists() {
		l.takeWithdrawn(func(row Row) { records = append(records, &withdrawnRow{Row: row}) })
	}
	parts, tools, actions := map[int64]*partRow{}, map[int64]*toolRow{}, map[int64]*actionRow{}
	for _, tool := range rows.Tools {
		tools[tool.Order] = &toolRow{Tool: tool}
		records = append(records, tools[tool.Order])
	}
	for _, action := range rows.Actions {
		actions[action.Order] = &actionRow{Action: action}
		records = append(records, actions[action.Order])
	}
	for _, list := range [][]Part{rows.Messages, d.Fold.Retracted} {
		for _, part := range list {
			if part.Type != PartTool {
				parts[part.Order] = &partRow{Part: part}
				records = append(records, parts[part.Order])
			}
		}
	}
	for _, entry := range rows.Timeline {
		if part := parts[entry.Order]; part != nil {
			part.deltas = entry
		} else if tool := tools[entry.Order]; tool != nil {
			tool.deltas = &entry
		} else {
			records = append(records, &entryRow{Entry: entry})
		}
	}
	for _, node := range rows.Graph {
		if tool := tools[node.Order]; tool != nil {
			tool.link = linkOf(node)
		} else if action := actions[node.Order]; action != nil {
			action.link = linkOf(node)
		} else {
			records = append(records, &nodeRow{Node: node})
		}
	}
	machines := map[int64]statusMachine{}
	for _, m := range d.Fold.Machines {
		machines[m.Order] = m.Machine
	}
	records = wrap(records, rows.Threads, func(t Thread) record { return restoreThread(t, machines[t.Order]) })
	records = wrap(records, rows.Tasks, func(t Task) record { return &taskRow{Task: t} })
	records = wrap(records, rows.Artifacts, func(a Artifact) record { return &artifactRow{Artifact: a} })
	records = wrap(records, rows.Evidence, func(a Artifact) record { return &artifactRow{Artifact: a, evidence: true} })
	records = wrap(records, rows.Diagnostics, func(x Diagnostic) record { return &diagnosticRow{Diagnostic: x} })
	records = wrap(records, rows.LaneEvents, func(l LaneEvent) record { return &laneRow{LaneEvent: l} })
	records = d.Fold.AppendTo(records)
	records = wrap(records, d.Fold.Aliases, func(a aliasRow) record { return &a })
	records = wrap(records, d.Fold.Inputs, func(r inputRow) record { return &r })
	records = wrap(records, d.Fold.Totals, func(t totalRow) record { return &t })
	records = wrap(records, d.Fold.Holes, func(h holesRow) record { return &h })
	records = wrap(records, d.Fold.Gaps, func(g gapsRow) record { return &g })
	records = wrap(records, d.Fold.Prompts, func(r promptRow) record { return &r })
	records = wrap(records, d.Fold.Sources, func(s sourceRow) record { return &s })
	for _, name := range slices.Sorted(maps.Keys(rows.Session)) {
		records = append(records, &factRow{name: name, value: rows.Session[name], at: d.Fold.Facts[name]})
	}
	return records
}

func wrap[T any](records []rowstore.Record, rows []T, as func(T) record) []rowstore.Record {
	for _, row := range rows {
		records = append(records, as(row))
	}
	return records
}

// add appends a row to a list if it changed after since.
func add[T any](list *[]T, row *T, rev, since int64) {
	if rev > since {
		*list = append(*list, *row)
	}
}

// exportAll gathers the rows of records that changed after the event numbered since.
func exportAll(records []rowstore.Record, since int64) *document {
	d := new(document)
	if len(records) > 4 { // rows are large, so growing their lists step by step would cost as much as encoding them
		var parts, tools, nodes, entries int
		for _, r := range records {
			switch r.(type) {
			case *partRow:
				parts++
			case *toolRow:
				tools++
			case *nodeRow:
				nodes++
			case *entryRow:
				entries++
			}
		}
		d.Rows = Rows{
			Messages: make([]Part, 0, parts+tools), Timeline: make([]Entry, 0, entries+parts),
			Graph: make([]Node, 0, nodes+tools), Tools: make([]Tool, 0, tools),
		}
	}
	d.add(records, since)
	return d
}

// add is exportAll into a document that has no rows.
func (d *document) add(records []rowstore.Record, since int64) {
	for _, r := range records {
		if own, ok := r.(record); ok {
			own.export(d, since)
		} else {
			d.Fold.Add(r)
		}
	}
	d.Rows.sort()
}

// empty removes all rows, and keeps the memory of the long lists.
func (d *document) empty() {
	rows := &d.Rows
	*d = document{Rows: Rows{Messages: emptied(rows.Messages), Timeline: emptied(rows.Timeline), Graph: emptied(rows.Graph), Tools: emptied(rows.Tools)}}
}

func emptied[T any](list []T) []T {
	clear(list)
	return list[:0]
}

// A record is a row store record of the views. One that is not a shownRecord holds only what the fold itself needs.
type record interface {
	rowstore.Record
	// export adds the record's rows that changed after the event numbered since.
	export(d *document, since int64)
}

// A shownRecord has rows that readers see: one, or a few that change together, such as a tool call with its part and
// its node. It embeds shown.
type shownRecord interface {
	record
	base() *shown
}

type shown struct {
	rowstore.Meta
	json *encodedRows
}

func (s *shown) base() *shown { return s }

// editable is a record with a main row.
type editable interface {
	rowstore.Record
	row() *Row
}

// The first byte of each kind of key, after the sequencer's. They are part of the stored format: add new ones at the end.
const (
	aliasKey byte = iota + 'c'
	sourceKey
	factKey
	threadKey
	partKey
	toolKey
	actionKey
	nodeKey
	taskKey
	artifactKey
	evidenceKey
	diagnosticKey
	cardKey
	totalKey
	holesKey
	gapsKey
	promptKey
	rewindKey
	customKey
)

// The kinds of name that the row store remembers, after the sequencer's.
const (
	seenMessage    = iota + 3
	seenUsage      // messages whose usage has been counted
	seenListed     // prompts and calls that a list of past messages has held
	seenPrompt     // see expectPrompt
	seenWholeInput // calls that got their whole input while events were missing
	seenEarlyEnd   // see noteEarlyEnd
)

// The kinds of group, after the sequencer's.
const (
	byRuntime      byte = iota + 16 // open work that the end of an epoch or a lease settles
	suspended                       // work that a lost runtime gets back if it returns
	byTurn                          // open work that the end of a turn settles
	bySubagent                      // open work that the end of a subagent settles
	namedParts                      // streaming parts with a message id, by scope
	unnamedParts                    // streaming parts without one
	byMessage                       // open tools, by the message that called them
	actionsByTool                   // pending actions, by their tool
	pendingActions                  // all pending actions
	queuedTurns                     // by thread
	liveTasks                       // by runtime
	inputOf                         // the input of one turn or action
	waitingInput                    // the prompts and answers that wait for a claim
	claimedInput                    // the prompts that could be tried again
)

type group = rowstore.Group

// keyOf joins parts into a string that no other list of parts gives.
func keyOf(parts ...string) string {
	var buffer [128]byte
	return string(rowstore.AppendKey(buffer[:0], 0, parts...))
}
