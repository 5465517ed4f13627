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

	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/memory"
	"github.com/agentfold/agentfold/subjects"
)

func objectsStream(ns subjects.Namespace) string { return "OBJ_" + ns.ObjectsBucket() }

func objectName(session, id string) string { return subjects.InKey(session) + "." + id }

// objectInfo reads an object's description from the leader. The client library would ask any replica, and so could miss
// an object that an event already refers to.
func (s *Store) objectInfo(ctx context.Context, name string) (info jetstream.ObjectInfo, err error) {
	r, err := s.Get(ctx, objectsStream(s.NS), Query{Last: s.descriptionSubject(name)})
	if err != nil {
		return info, err
	}
	info, ok := parseDescription(r.Data)
	if !ok {
		return info, ErrNotFound
	}
	return info, nil
}

func parseDescription(data []byte) (info jetstream.ObjectInfo, ok bool) {
	ok = json.Unmarshal(data, &info) == nil && !info.Deleted && objectNUID.MatchString(info.NUID)
	return info, ok
}

func (s *Store) descriptionSubject(name string) string {
	return s.objectSubject("M", base64.URLEncoding.EncodeToString([]byte(name)))
}

// objectNUID keeps a description, which a runtime wrote, from naming other objects' chunks with a wildcard.
var objectNUID = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

func (s *Store) objectSubject(kind, rest string) string {
	return "$O." + s.NS.ObjectsBucket() + "." + kind + "." + rest
}

// HasObject reports whether an object is stored.
func (s *Store) HasObject(ctx context.Context, session, id string) (bool, error) {
	_, err := s.objectInfo(ctx, objectName(session, id))
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return err == nil, err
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
