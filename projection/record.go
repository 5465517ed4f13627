package projection

import "github.com/agentfold/agentfold/internal/fold/rowstore"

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
)

// seenMessage is the kind under which the row store remembers message ids, after the sequencer's kinds.
const seenMessage = 3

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
)

type group = rowstore.Group

// keyOf joins parts into a string that no other list of parts gives.
func keyOf(parts ...string) string {
	var buffer [128]byte
	return string(rowstore.AppendKey(buffer[:0], 0, parts...))
}
