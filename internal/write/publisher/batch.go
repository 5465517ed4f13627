package publisher

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/storage/files"
)

// Batch sends events that are all at hand, such as a request's body, on its caller's goroutine. Unlike a Publisher's,
// its messages depend only on the events and not on timing, so a batch that is sent again under the same key is stored
// once. It leaves retrying to whoever sent the request.
type Batch struct {
	route
	queue packQueue
}

// NewBatch returns an empty batch. The key may be empty.
func NewBatch(session string, transport Transport, key string) *Batch {
	return &Batch{route: route{Transport: transport, session: session, idPrefix: cmp.Or(key, rand.Text())}}
}

// Add adds a valid event, and sends the messages that are full. text, if not nil, is the JSON from which the event was
// decoded, and is stored in its place if it fits. After an invalid event the batch can go on.
func (b *Batch) Add(ctx context.Context, e *envelope.Event, text []byte) error {
	if text != nil && len(text) < b.Limit && !files.MayBeInline(e) {
		b.queue.push(b.Limit, func(data []byte) []byte { return appendOneLine(data, text) })
		return b.send(ctx, 1)
	}
	light, err := b.storeIfLarge(ctx, e, 0, 1, ctx.Err)
	if err != nil {
		return err
	}
	before := b.queue.end()
	if _, err := b.encode(&b.queue, cmp.Or(light, e), false); err != nil {
		b.queue.truncate(before)
		return invalid(0, 1, err)
	}
	return b.send(ctx, 1)
}

// appendOneLine turns line feeds, which in valid JSON are only white space, into spaces. A worker could otherwise cut
// the text into other events than the one that was checked.
func appendOneLine(data, text []byte) []byte {
	for line := range bytes.SplitSeq(text, []byte("\n")) {
		data = append(append(data, line...), ' ')
	}
	return data[:len(data)-1]
}

// Flush sends the rest, and returns once it is acknowledged.
func (b *Batch) Flush(ctx context.Context) error { return b.send(ctx, 0) }

// send sends messages one at a time, until only keep of them are left.
func (b *Batch) send(ctx context.Context, keep int) error {
	for len(b.queue) > keep {
		k := b.queue.pop()
		if _, _, err := b.Send(ctx, b.nextID(), k.data, time.Now()); err != nil {
			return err
		}
		k.recycle()
	}
	return nil
}
