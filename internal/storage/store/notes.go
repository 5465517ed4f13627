package store

import (
	"context"
	"errors"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// A note is a small durable value that can be written while the store is full. It is the metadata of a consumer that
// reads nothing, since the server counts no consumer against a storage limit.
const (
	notePrefix = "agentfold-note-"
	metaNote   = "agentfold.note"
)

// PutNote stores a value as JSON, under a name of letters, digits and "-".
func (s *Store) PutNote(ctx context.Context, name string, value any) error {
	config := jetstream.ConsumerConfig{
		Durable: notePrefix + name, FilterSubject: s.Marks.prefix + "none", AckPolicy: jetstream.AckExplicitPolicy,
		Metadata: map[string]string{metaNote: string(jsonx.Must(value))},
	}
	stream := s.Marks.Stream
	request := map[string]any{"stream_name": stream, "config": config}
	return s.api(ctx, stream, "CONSUMER.CREATE."+stream+"."+config.Durable+"."+config.FilterSubject, request, &apiReply{})
}

// Notes returns the values of the notes whose names have a prefix. A user that may not list them sees none.
func (s *Store) Notes(ctx context.Context, prefix string) (values [][]byte, err error) {
	if s.notesDenied.Load() {
		return nil, nil
	}
	consumers, err := s.consumers(ctx, s.Marks.Stream)
	if errors.Is(err, nats.ErrPermissionViolation) {
		s.notesDenied.Store(true)
		return nil, nil
	}
	for _, c := range consumers {
		if strings.HasPrefix(c.Durable, notePrefix+prefix) {
			values = append(values, []byte(c.Metadata[metaNote]))
		}
	}
	return values, err
}

func (s *Store) consumers(ctx context.Context, stream string) (all []jetstream.ConsumerConfig, err error) {
	for offset := 0; ; {
		var reply struct {
			apiReply
			Total, Limit int
			Consumers    []struct{ Config jetstream.ConsumerConfig }
		}
		if err := s.api(ctx, stream, "CONSUMER.LIST."+stream, map[string]int{"offset": offset}, &reply); err != nil {
			return nil, err
		}
		for _, c := range reply.Consumers {
			all = append(all, c.Config)
		}
		if offset += reply.Limit; offset >= reply.Total || reply.Limit == 0 {
			return all, nil
		}
	}
}

// DropNote removes a note, if it exists.
func (s *Store) DropNote(ctx context.Context, name string) error {
	err := s.api(ctx, s.Marks.Stream, "CONSUMER.DELETE."+s.Marks.Stream+"."+notePrefix+name, nil, &apiReply{})
	if errorCode(err) == jetstream.JSErrCodeConsumerNotFound {
		return nil
	}
	return err
}
