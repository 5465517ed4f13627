package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const transferChunkBytes = 128 << 10

// Image describes a stream as it was when it was dumped.
type Image struct {
	Config jetstream.StreamConfig `json:"config"`
	State  jetstream.StreamState  `json:"state"`
}

// Sources returns the streams that cannot be made again from others. A copy of each in this order is consistent while
// publishers run: the log has every inbox item's event, and the objects have every event's payload.
func (s *Store) Sources() []string {
	return []string{s.NS.InboxStream(), s.NS.LogStream(), objectsStream(s.NS), s.Marks.Stream}
}

// Dump writes the server's own archive of a stream, which alone keeps the messages' sequences and times. It has the
// consumers too if a runtime keeps its place in the stream with a durable one, which would otherwise start over.
func (s *Store) Dump(ctx context.Context, stream string, w io.Writer) (*Image, error) {
	consumers, err := s.consumers(ctx, stream)
	if err != nil {
		return nil, err
	}
	durable := slices.ContainsFunc(consumers, func(c jetstream.ConsumerConfig) bool {
		return c.Durable != "" && !strings.HasPrefix(c.Durable, "agentfold-")
	})
	sub, err := s.Conn.SubscribeSync(s.Conn.NewInbox())
	if err != nil {
		return nil, err
	}
	defer sub.Unsubscribe() //nolint:errcheck // it fails only on a closed connection
	var reply struct {
		apiReply
		Image
	}
	request := map[string]any{"deliver_subject": sub.Subject, "no_consumers": !durable, "chunk_size": transferChunkBytes}
	// A second attempt would mix its chunks with the first's.
	if err := s.apiOnce(ctx, stream, "STREAM.SNAPSHOT."+stream, request, &reply, retryFor); err != nil {
		return nil, err
	}
	for {
		wait, cancel := context.WithTimeout(ctx, retryFor)
		msg, err := sub.NextMsgWithContext(wait)
		if cancel(); err != nil {
			return nil, err
		}
		if len(msg.Data) == 0 {
			if status := msg.Header.Get("Status"); status != "" && status != "204" {
				return nil, fmt.Errorf("the server stopped sending: %s", msg.Header.Get("Description"))
			}
			return &reply.Image, nil
		}
		if _, err := w.Write(msg.Data); err != nil {
			return nil, err
		}
		if msg.Reply != "" {
			_ = msg.Respond(nil) // if it is lost, the server stops sending and says so
		}
	}
}

// Load creates a stream from what Dump wrote.
func (s *Store) Load(ctx context.Context, image *Image, archive io.Reader) error {
	var begun struct {
		apiReply
		Subject string `json:"deliver_subject"`
	}
	stream := image.Config.Name
	if err := s.apiOnce(ctx, "", "STREAM.RESTORE."+stream, image, &begun, retryFor); err != nil {
		return err
	}
	chunk := make([]byte, transferChunkBytes)
	for n := -1; n != 0; { // an empty chunk ends it
		var err error
		if n, err = io.ReadFull(archive, chunk); err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
			return err
		}
		// The server may check the whole stream before its last answer, so only the caller's context limits the wait.
		answer, err := s.Conn.RequestMsgWithContext(ctx, &nats.Msg{Subject: begun.Subject, Data: chunk[:n]})
		if err != nil {
			return err
		}
		var reply apiReply
		if len(answer.Data) > 0 && json.Unmarshal(answer.Data, &reply) != nil {
			return fmt.Errorf("the server refused it: %.200s", answer.Data)
		}
		if reply.Error != nil {
			return translateError(stream, reply.Error)
		}
	}
	return nil
}

// DeleteStream deletes a stream, if it exists.
func (s *Store) DeleteStream(ctx context.Context, stream string) error {
	if err := s.api(ctx, stream, "STREAM.DELETE."+stream, nil, &apiReply{}); err != nil && !errors.Is(err, ErrNotSetUp) {
		return fmt.Errorf("deleting the stream %s: %w", stream, err)
	}
	return nil
}

// DumpsRemoved reports whether the server's archives hold messages that were removed but not compacted yet. From 2.15 on,
// they hold only the live ones.
func (s *Store) DumpsRemoved(ctx context.Context) (bool, error) {
	const levelOf2_15 = 5
	account, err := s.account(ctx)
	return account.API.Level < levelOf2_15, err
}
