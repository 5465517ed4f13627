package consumer

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/adapter"
	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
)

// finishedTexts returns the text blocks of a Claude Code recording's whole messages. It shares no code with the adapter.
func finishedTexts(recording []byte) (texts []string) {
	for line := range bytes.Lines(recording) {
		var record struct {
			Type    string
			Message struct {
				Model   string
				Content []struct{ Type, Text string }
			}
		}
		if json.Unmarshal(line, &record) != nil || record.Type != "assistant" || record.Message.Model == "<synthetic>" { // that is an API error
			continue
		}
		for _, block := range record.Message.Content {
			if block.Type == "text" {
				texts = append(texts, block.Text)
			}
		}
	}
	return texts
}

// lockstep has a worker commit the deltas so far before any other event is published.
type lockstep struct {
	*client.Publisher
	rig       *rig
	session   string
	streaming bool
}

func (l *lockstep) Publish(ctx context.Context, events ...*envelope.Event) error {
	for _, e := range events {
		if l.streaming && e.Type != envelope.ModelDelta {
			l.rig.check(l.Flush(ctx))
			l.rig.await(l.session)
		}
		l.streaming = e.Type == envelope.ModelDelta
		if err := l.Publisher.Publish(ctx, e); err != nil {
			return err
		}
	}
	return nil
}

// With partial messages, Claude Code says every text twice: as deltas, and then whole.
func TestTextOfARecordingWithPartialMessagesIsNotDoubled(t *testing.T) {
	r := newRig(t)
	r.start(func(c *Config) { c.MemoryBytes = 1 }) // the whole text meets deltas that were restored from a head
	c, tried := r.client(), 0
	for _, path := range testbed.Recordings(t, "claude/*.jsonl") {
		recording, err := os.ReadFile(path)
		r.check(err)
		if !bytes.Contains(recording, []byte(`"text_delta"`)) {
			continue
		}
		tried++
		session := filepath.Base(path)
		p, err := c.Publisher(session)
		r.check(err)
		_, err = adapter.Convert(r.ctx, bytes.NewReader(recording), &lockstep{Publisher: p, rig: r, session: session}, adapter.Options{Format: "claude"})
		r.check(err)
		r.check(p.Close(r.ctx))

		head := r.await(session)
		var texts []string
		for _, part := range head.State.Messages {
			if part.Type == projection.PartText && part.Role == "assistant" {
				texts = append(texts, part.Text)
			}
		}
		equal(t, "the text of "+session, strings.Join(texts, "|"), strings.Join(finishedTexts(recording), "|"))
		equal(t, "the state of "+session, string(jsonx.Must(head.State)), r.neverStopped(session, head.Log))
	}
	if tried == 0 {
		t.Fatal("no recording has partial messages")
	}
}
