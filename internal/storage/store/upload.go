package store

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const chunkBytes = 512 << 10

// PutObject stores a payload that does not fit a message, in the format of a stock object store. An id stands for its
// content, so the chunks of an object that exists are used again. Unlike the client library, it puts the session into the
// chunks' subject, so that deleting the session finds them even if the upload was cut short.
func (s *Store) PutObject(ctx context.Context, session, id string, data []byte) error {
	if _, err := s.Info(ctx, objectsStream(s.NS)); err != nil {
		return err
	}
	sum := sha256.Sum256(data)
	info := jetstream.ObjectInfo{
		ObjectMeta: jetstream.ObjectMeta{Name: objectName(session, id)}, Bucket: s.NS.ObjectsBucket(),
		Size: uint64(len(data)), Digest: "SHA-256=" + base64.URLEncoding.EncodeToString(sum[:]),
	}
	if renewed, err := s.renewObject(ctx, &info); renewed || err != nil {
		return err
	}
	for range 3 {
		info.NUID = ownerOf(session) + "-" + rand.Text()[:16]
		if whole, err := s.upload(ctx, &info, data); whole || err != nil {
			return err
		}
	}
	return fmt.Errorf("%w (the session was deleted again and again during an upload)", ErrUnavailable)
}

// renewObject writes the description of an object that exists once more, so that the object counts as stored now. A
// deletion removes a description before its chunks, so the compare-and-set decides which of the two came first.
func (s *Store) renewObject(ctx context.Context, want *jetstream.ObjectInfo) (renewed bool, err error) {
	r, err := s.directLast(ctx, objectsStream(s.NS), s.descriptionSubject(want.Name))
	if err != nil && !errors.Is(err, ErrNotFound) {
		return false, err
	}
	have, ok := parseDescription(r.Data)
	if !ok || have.Digest != want.Digest || chunkOwner(have.NUID) == "" {
		return false, nil
	}
	err = s.describe(ctx, &have, nats.Header{jetstream.ExpectedLastSubjSeqHeader: {strconv.FormatUint(r.Seq, 10)}})
	if errorCode(err) == codeWrongSequence {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return s.isWhole(ctx, &have)
}

// upload reports whether the object is whole afterwards. It is not if a deletion took its first chunks meanwhile.
func (s *Store) upload(ctx context.Context, info *jetstream.ObjectInfo, data []byte) (whole bool, err error) {
	stream, subject := objectsStream(s.NS), s.objectSubject("C", info.NUID)
	info.Chunks = 0
	for chunk := range slices.Chunk(data, chunkBytes) {
		info.Chunks++
		if _, err := s.publishOnce(ctx, stream, subject, fmt.Sprint(info.Chunks), chunk, nats.Header{}); err != nil {
			// This user may not be allowed to purge. A worker then collects the chunks.
			_ = s.apiOnce(context.WithoutCancel(ctx), stream, "STREAM.PURGE."+stream, jetstream.StreamPurgeRequest{Subject: subject}, &apiReply{}, time.Second)
			return false, err
		}
	}
	if err := s.describe(ctx, info, nats.Header{}); err != nil {
		return false, err
	}
	return s.isWhole(ctx, info)
}

func (s *Store) describe(ctx context.Context, info *jetstream.ObjectInfo, header nats.Header) error {
	data, err := json.Marshal(info)
	if err != nil {
		return err
	}
	header.Set(jetstream.MsgRollup, jetstream.MsgRollupSubject)
	_, _, err = s.publish(ctx, objectsStream(s.NS), &nats.Msg{Subject: s.descriptionSubject(info.Name), Data: data, Header: header})
	return err
}

func (s *Store) isWhole(ctx context.Context, info *jetstream.ObjectInfo) (bool, error) {
	chunks, err := s.Count(ctx, objectsStream(s.NS), s.objectSubject("C", info.NUID))
	return err == nil && chunks == uint64(info.Chunks), err
}
