package publisher

import (
	"slices"
	"sync"

	"github.com/agentfold/agentfold/internal/base/jsonx"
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

// push appends the line that appendLine writes, and returns its size. Only a pack of a single line can exceed limit or
// twice packBytes, which keeps an HTTP request within the 1 MiB that a default nginx accepts.
func (q *packQueue) push(limit int, appendLine func([]byte) []byte) (size int) {
	if len(*q) == 0 || len(q.last().data) >= packBytes {
		q.grow()
	}
	k := q.last()
	start := len(k.data)
	if room := cap(k.data) - start; room < 512 && start < packBytes {
		k.data = slices.Grow(k.data, min(3*start, packBytes+1<<10-start)) // append would grow it in many small steps
	}
	k.data = append(appendLine(k.data), '\n')
	line := k.data[start:]
	if len(k.data) > min(limit, 2*packBytes) && start > 0 {
		k.data = k.data[:start]
		k = q.grow()
		k.data = append(k.data, line...)
	}
	k.events++
	return len(line)
}

// deltaEnd is how the line of a delta ends whose payload has only its text.
const deltaEnd = "\"}}\n"

// extend adds to the text of the last line, which must end with deltaEnd, and returns the bytes that it has added.
func (q packQueue) extend(text string) int {
	k := q.last()
	before, end := len(k.data), len(k.data)-len(deltaEnd)
	k.data = jsonx.AppendString(k.data[:end], text)
	k.data = append(slices.Delete(k.data, end, end+1), deltaEnd[1:]...) // the opening quote goes, and the closing one stays
	return len(k.data) - before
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

type queueEnd struct{ packs, bytes, events int }

func (q packQueue) end() queueEnd {
	if len(q) == 0 {
		return queueEnd{}
	}
	return queueEnd{len(q), len(q.last().data), q.last().events}
}

// truncate removes what was pushed since the queue had that end.
func (q *packQueue) truncate(m queueEnd) {
	*q = slices.Delete(*q, m.packs, len(*q))
	if m.packs > 0 {
		k := q.last()
		k.data, k.events = k.data[:m.bytes], m.events
	}
}
