package client

import (
	"slices"
	"sync"

	"github.com/agentfold/agentfold/envelope"
)

// packBytes is the size at which a pack takes no more events. Beyond it a larger message gains little, and every reader
// of one event in it has to fetch it all.
const packBytes = 128 << 10

// pack is one message: JSON Lines.
type pack struct {
	data   []byte
	events int
}

var packs = sync.Pool{New: func() any { return &pack{data: make([]byte, 0, 1<<10)} }}

func (k *pack) recycle() {
	if cap(k.data) <= 2*packBytes {
		k.data, k.events = k.data[:0], 0
		packs.Put(k)
	}
}

// packQueue is the messages that wait to be sent, oldest first.
type packQueue []*pack

// push appends an event, and returns its line. No pack exceeds limit unless that one line does.
func (q *packQueue) push(e *envelope.Event, limit int) (line []byte) {
	if len(*q) == 0 || len(q.last().data) >= packBytes {
		q.grow()
	}
	k := q.last()
	start := len(k.data)
	if room := cap(k.data) - start; room < 512 && start < packBytes {
		k.data = slices.Grow(k.data, min(3*start, packBytes+1<<10-start)) // append would grow it in many small steps
	}
	k.data = append(e.AppendJSON(k.data), '\n')
	line = k.data[start:]
	if len(k.data) > limit && start > 0 {
		k.data = k.data[:start]
		k = q.grow()
		k.data = append(k.data, line...)
	}
	k.events++
	return line
}

func (q *packQueue) grow() *pack {
	k := packs.Get().(*pack)
	if len(*q) > 0 { // the one before filled up, so this one probably will
		k.data = slices.Grow(k.data, packBytes+1<<10)
	}
	*q = append(*q, k)
	return k
}

func (q packQueue) last() *pack { return q[len(q)-1] }

func (q *packQueue) pop() *pack {
	k := (*q)[0]
	*q = slices.Delete(*q, 0, 1)
	return k
}

type queueMark struct{ packs, bytes, events int }

func (q packQueue) mark() queueMark {
	if len(q) == 0 {
		return queueMark{}
	}
	return queueMark{len(q), len(q.last().data), q.last().events}
}

// undo removes what was pushed since the mark.
func (q *packQueue) undo(m queueMark) {
	*q = slices.Delete(*q, m.packs, len(*q))
	if m.packs > 0 {
		k := q.last()
		k.data, k.events = k.data[:m.bytes], m.events
	}
}
