package store

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// ErrTooManyMessages says that an AtomicAppend has passed the server's limit, which by default is 1,000 messages.
var ErrTooManyMessages = errors.New("the session is too large to copy in one step; raise max_batch_size in the NATS server's JetStream limits")

// The server's error codes for atomic batches.
const (
	codeAtomicDisabled   jetstream.ErrorCode = 10174
	codeAtomicIncomplete jetstream.ErrorCode = 10176
	codeAtomicTooLarge   jetstream.ErrorCode = 10199
	codeAtomicTooMany    jetstream.ErrorCode = 10210
)

// AtomicAppend adds several messages to a session's log, all or none. The server stages them until Commit, and drops them
// after 10 s without another.
type AtomicAppend struct {
	store   *Store
	session string
	after   uint64
	id      string
	count   int
}

// NewAtomicAppend starts an append that succeeds only if the session's last message has a sequence, which is 0 for none.
func (s *Store) NewAtomicAppend(session string, after uint64) *AtomicAppend {
	return &AtomicAppend{store: s, session: session, after: after, id: rand.Text()}
}

func (a *AtomicAppend) next(data []byte, batched bool) *nats.Msg {
	msg := &nats.Msg{Subject: a.store.NS.Events(a.session), Data: data, Header: nats.Header{}}
	if a.count++; a.count == 1 {
		msg.Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(a.after, 10))
		// A cluster of nats-server 2.12.2 would otherwise look for the subject before its transform, and never find it.
		msg.Header.Set(jetstream.ExpectedLastSubjSeqSubjHeader, a.store.Log.Stored(a.session))
	}
	if batched {
		msg.Header.Set("Nats-Batch-Id", a.id)
		msg.Header.Set("Nats-Batch-Sequence", strconv.Itoa(a.count))
	}
	return msg
}

// Add stages a message. It is sent only once, since the server ends a batch that gets a message twice.
func (a *AtomicAppend) Add(ctx context.Context, data []byte) error {
	reply, err := a.store.request(ctx, a.next(data, true), retryFor/3)
	var refusal apiReply
	if err == nil && len(reply.Data) > 0 && json.Unmarshal(reply.Data, &refusal) == nil && refusal.Error != nil {
		err = translateError(a.store.NS.LogStream(), refusal.Error)
	}
	return a.explain(err)
}

// Commit adds the last message, and stores them all. It returns ErrConflict if the session has another last message, which
// after a lost acknowledgement may be this one.
func (a *AtomicAppend) Commit(ctx context.Context, data []byte) error {
	batched := a.count > 0 // a batch costs the server a store of its own, so one message goes without
	msg := a.next(data, batched)
	if batched {
		msg.Header.Set("Nats-Batch-Commit", "1")
	}
	_, _, err := a.store.publish(ctx, a.store.NS.LogStream(), msg)
	return a.explain(err)
}

func (a *AtomicAppend) explain(err error) error {
	switch code := errorCode(err); {
	case code == codeWrongSequence:
		return ErrConflict
	case code == codeAtomicTooLarge:
		return ErrTooManyMessages
	case code == codeAtomicDisabled:
		return unfit(`copying a long session needs atomic batches; run "nats stream edit %s --allow-batch"`, a.store.NS.LogStream())
	case code == codeAtomicIncomplete, code == codeAtomicTooMany, isRetryable(err):
		return fmt.Errorf("%w (%w)", ErrUnavailable, err)
	}
	return err
}

// allowAtomic turns atomic batches on for a log that was created without them. It does its best, since only a long fork
// needs them, and the user may lack the permission.
func (s *Store) allowAtomic(ctx context.Context, config jetstream.StreamConfig) {
	if config.Name == s.NS.LogStream() && !config.AllowAtomicPublish {
		config.AllowAtomicPublish = true
		_ = s.apiOnce(ctx, config.Name, "STREAM.UPDATE."+config.Name, config, &apiReply{}, time.Second)
	}
}
