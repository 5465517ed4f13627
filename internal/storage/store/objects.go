package store

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/memory"
	"github.com/agentfold/agentfold/subjects"
)

func objectsStream(ns subjects.Namespace) string { return "OBJ_" + ns.ObjectsBucket() }

func objectName(session, id string) string { return subjects.InKey(session) + "." + id }

// PutObject stores a payload that does not fit a message. An id stands for its content, so an object that exists is left
// alone: replacing it would take its chunks from under a reader.
func (s *Store) PutObject(ctx context.Context, session, id string, data []byte) error {
	name := objectName(session, id)
	objects, err := s.JS.ObjectStore(ctx, s.NS.ObjectsBucket())
	if err == nil {
		if info, err := objects.GetInfo(ctx, name); err == nil && info.Size == uint64(len(data)) {
			return nil
		}
		_, err = objects.PutBytes(ctx, name, data)
	}
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		return fmt.Errorf("there is no stream %s; %w", objectsStream(s.NS), ErrNotSetUp)
	}
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		return translateError(objectsStream(s.NS), api)
	}
	return err
}

// objectInfo reads an object's description from the leader. The client library would ask any replica, and so could miss
// an object that an event already refers to.
func (s *Store) objectInfo(ctx context.Context, name string) (info jetstream.ObjectInfo, err error) {
	r, err := s.Get(ctx, objectsStream(s.NS), Query{Last: s.objectSubject("M", base64.URLEncoding.EncodeToString([]byte(name)))})
	if err != nil {
		return info, err
	}
	if json.Unmarshal(r.Data, &info) != nil || info.Deleted || !objectNUID.MatchString(info.NUID) {
		return info, ErrNotFound
	}
	return info, nil
}

// objectNUID keeps a description, which a runtime wrote, from naming other objects' chunks with a wildcard.
var objectNUID = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

func (s *Store) objectSubject(kind, rest string) string {
	return "$O." + s.NS.ObjectsBucket() + "." + kind + "." + rest
}

// Object reads a stored payload. It returns ErrNotFound if that is missing, or is not all there.
func (s *Store) Object(ctx context.Context, session, id string) ([]byte, error) {
	info, err := s.objectInfo(ctx, objectName(session, id))
	if err != nil {
		return nil, err
	}
	if info.Size > envelope.MaxEventBytes {
		return nil, fmt.Errorf("the object is larger than the limit of %d MiB: %w", envelope.MaxEventBytes>>20, ErrNotFound)
	}
	if err := memory.Reserve(ctx, memory.Payload, 3*int(info.Size)); err != nil { // its reader decodes and encodes it
		return nil, err
	}
	data := make([]byte, 0, info.Size)
	for next := uint64(1); uint64(len(data)) < info.Size; {
		chunks, err := s.Batch(ctx, objectsStream(s.NS), s.objectSubject("C", info.NUID), next)
		if err != nil {
			return nil, err
		}
		for _, chunk := range chunks {
			data, next = append(data, chunk.Data...), chunk.Seq+1
		}
	}
	sum := sha256.Sum256(data)
	if digest, err := jetstream.DecodeObjectDigest(info.Digest); err != nil || !bytes.Equal(digest, sum[:]) {
		return nil, fmt.Errorf("the object does not match its digest: %w", ErrNotFound)
	}
	return data, nil
}

// RemoveObjectsBefore removes the payloads that a session stored no later than a time, and leaves no marker.
func (s *Store) RemoveObjectsBefore(ctx context.Context, session string, before time.Time) error {
	stream, prefix := objectsStream(s.NS), objectName(session, "")
	if info, err := s.Info(ctx, stream); err != nil || info.State.Msgs == 0 {
		return err
	}
	return s.Scan(ctx, Reader{Stream: stream, Filters: []string{s.objectSubject("M", ">")}, Handle: func(r *Record) error {
		var info jetstream.ObjectInfo
		if json.Unmarshal(r.Data, &info) != nil || r.Time.After(before) {
			return nil
		}
		// An id has no dot, so what has one belongs to a session whose id only starts like this one's.
		if id, ok := strings.CutPrefix(info.Name, prefix); !ok || strings.Contains(id, ".") {
			return nil
		}
		// The chunks go first: after a crash, the description still leads to what is left.
		if objectNUID.MatchString(info.NUID) {
			if err := s.Purge(ctx, stream, s.objectSubject("C", info.NUID), 0); err != nil {
				return err
			}
		}
		return s.Purge(ctx, stream, r.Subject, r.Seq+1)
	}})
}
