// Package store owns a namespace's streams and buckets on a NATS server: creating them, and reading and writing them
// through restarts and leader changes.
package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentfold/agentfold/subjects"
)

var (
	// ErrNotFound means that there is no such key, message or object.
	ErrNotFound = errors.New("not found")
	// ErrConflict means that a compare-and-set met another revision.
	ErrConflict = errors.New("someone else wrote it first")
	// ErrNotSetUp means that one of the namespace's streams does not exist.
	ErrNotSetUp = errors.New(`start "agentfold serve" or "agentfold worker" to create it, or check AGENTFOLD_NAMESPACE`)
	// ErrUnfit means that the server, or a stream on it, cannot be used as it is. Trying again does not help.
	ErrUnfit = errors.New("cannot use this NATS server")
	// ErrRewound means that a stream no longer holds what was read from it: it was recreated, or lost its tail.
	ErrRewound = errors.New("it was recreated or lost its newest messages")
	// ErrFull means that the server refused a write for lack of room.
	ErrFull = errors.New("NATS cannot store more; free disk space, raise the storage limit, or delete sessions")
	// ErrUnavailable means that JetStream gave no answer for as long as a call retries.
	ErrUnavailable = errors.New("JetStream does not answer; check that the NATS servers are running, with a quorum and free disk space")
)

// Store is one namespace on one connection. Its fields do not change, and it is safe for concurrent use. Calls ride out
// restarts and elections for half a minute, or until their context ends, and then return ErrUnavailable.
type Store struct {
	Conn *nats.Conn
	JS   jetstream.JetStream
	NS   subjects.Namespace
	Log  subjects.Log
	// Domain is the JetStream domain that holds the streams, or "" for that of the connected server.
	Domain string

	// LogID names the creation of the log, as it was when the Store was opened. It survives a backup and restore.
	LogID string

	// The buckets hold heads, pages and checkpoints; one summary for each session; and read marks.
	Snapshots, Sessions, Marks *Bucket
	// Offers is a plain stream that is used like a bucket. Its keys are the ends of the Offer subjects.
	Offers *Bucket

	ids    map[string]string // by stream, for those that were looked at on opening
	scoped bool
	queues sync.Map // the keys are the Queues that are known to exist

	budget, reserved int64 // Config.MaxBytes, and how much of it the streams have taken
	answered         atomic.Bool
	silentSince      atomic.Pointer[time.Time] // when the JetStream API first had no listener
	notesDenied      atomic.Bool
	inheritReplicas  atomic.Bool // the account has no tier for consumers with one replica

	recent struct {
		sync.Mutex
		info *jetstream.StreamInfo
		at   time.Time
	}
}

// Bind asks the server nothing. The Store that it returns knows the names but not Log or any ID, which is enough to
// append, to read an inbox and to read a bucket.
func Bind(nc *nats.Conn, ns subjects.Namespace, domain string) (*Store, error) {
	if ns == "" {
		ns = subjects.DefaultNamespace
	}
	if err := cmp.Or(ns.Check(), CheckDomain(domain)); err != nil {
		return nil, err
	}
	js, err := jetstream.New(nc)
	if domain != "" {
		js, err = jetstream.NewWithDomain(nc, domain)
	}
	if err != nil {
		return nil, err
	}
	s := &Store{Conn: nc, JS: js, NS: ns, Domain: domain, ids: map[string]string{}}
	s.Snapshots, s.Sessions, s.Marks = s.bucket(string(ns)+"_snapshots"), s.bucket(string(ns)+"_sessions"), s.bucket(string(ns)+"_marks")
	s.Offers = &Bucket{Stream: ns.OffersStream(), store: s, prefix: ns.OfferPrefix()}
	return s, nil
}

// Scoped is Bind for a user who may read only some keys. Its buckets ask any replica, whose answer may be old: only that
// call names the key in its subject, where a permission can see it.
func (s *Store) Scoped() *Store {
	scoped := &Store{Conn: s.Conn, JS: s.JS, NS: s.NS, Domain: s.Domain, scoped: true}
	scoped.Snapshots, scoped.Sessions, scoped.Marks = scoped.bucket(s.Snapshots.Name), scoped.bucket(s.Sessions.Name), scoped.bucket(s.Marks.Name)
	return scoped
}

// Open binds to a namespace that Ensure has set up, and creates nothing.
func Open(ctx context.Context, nc *nats.Conn, ns subjects.Namespace, domain string) (*Store, error) {
	s, err := Bind(nc, ns, domain)
	if err != nil {
		return nil, err
	}
	for _, stream := range []string{s.NS.LogStream(), s.Snapshots.Stream} {
		info, err := s.Info(ctx, stream)
		if err != nil {
			return nil, err
		}
		if err := s.adopt(info); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Streams returns the names of all the namespace's streams, the log first.
func (s *Store) Streams() []string {
	return []string{s.NS.LogStream(), s.Snapshots.Stream, s.Sessions.Stream, s.Marks.Stream, s.NS.InboxStream(), s.Offers.Stream, objectsStream(s.NS)}
}

// Check returns ErrNotSetUp if a stream was deleted since the Store was opened, and ErrRewound if one was recreated.
// The remedy for both is a new Store from Ensure.
func (s *Store) Check(ctx context.Context) error {
	for _, stream := range s.Streams() {
		id, known := s.ids[stream]
		if !known {
			continue
		}
		info, err := s.Info(ctx, stream)
		if err != nil {
			return err
		}
		if ID(info) != id {
			return rewound(stream)
		}
	}
	return nil
}

func rewound(stream string) error { return fmt.Errorf("the stream %s: %w", stream, ErrRewound) }

type infoReply struct {
	apiReply
	jetstream.StreamInfo
}

// Info asks a stream's leader for its configuration and state.
func (s *Store) Info(ctx context.Context, stream string) (*jetstream.StreamInfo, error) {
	var reply infoReply
	if err := s.api(ctx, stream, "STREAM.INFO."+stream, nil, &reply); err != nil {
		return nil, err
	}
	return &reply.StreamInfo, nil
}

// Count asks a stream's leader how many messages it has on a subject without wildcards.
func (s *Store) Count(ctx context.Context, stream, subject string) (uint64, error) {
	var reply infoReply
	err := s.api(ctx, stream, "STREAM.INFO."+stream, map[string]string{"subjects_filter": subject}, &reply)
	return reply.State.Subjects[subject], err
}

// RecentLog returns the log's Info as of at most maxAge ago, so that any number of callers cost one request.
func (s *Store) RecentLog(ctx context.Context, maxAge time.Duration) (*jetstream.StreamInfo, error) {
	s.recent.Lock()
	info, at := s.recent.info, s.recent.at
	stale := info == nil || time.Since(at) > maxAge
	if stale {
		s.recent.at = time.Now() // the others go on with the old answer while this caller asks
	}
	s.recent.Unlock()
	if !stale {
		return info, nil
	}
	info, err := s.Info(ctx, s.NS.LogStream())
	s.recent.Lock()
	defer s.recent.Unlock()
	s.recent.info = info // nil after a failure, so that nobody goes on with an answer from before an outage
	return info, err
}

// Append stores one message in a session's log and returns its sequence. msgID makes retries harmless; it needs to be
// unique only within the session. With an empty one, every call is a new message.
func (s *Store) Append(ctx context.Context, session, msgID string, data []byte) (seq uint64, err error) {
	if err := subjects.CheckSession(session); err != nil {
		return 0, err
	}
	return s.publishOnce(ctx, s.NS.LogStream(), s.NS.Events(session), msgID, data, nats.Header{})
}

// AppendAfter is Append, but returns ErrConflict unless the message directly follows the session's message at a sequence.
// A cluster of nats-server 2.12.2 always refuses it, since that looks for the subject before its transform.
func (s *Store) AppendAfter(ctx context.Context, session string, after uint64, data []byte) (seq uint64, err error) {
	header := nats.Header{jetstream.ExpectedLastSubjSeqHeader: {strconv.FormatUint(after, 10)}}
	if seq, err = s.publishOnce(ctx, s.NS.LogStream(), s.NS.Events(session), "", data, header); errorCode(err) == codeWrongSequence {
		err = ErrConflict
	}
	return seq, err
}

// StoredSince reports whether a message that a stream stored at one time came after another time. A message that seems to
// be from the future is older than any such time: the server's clock has stepped back since.
func (s *Store) StoredSince(ctx context.Context, stream string, stored, since time.Time) (bool, error) {
	if !stored.After(since) {
		return false, nil
	}
	info, err := s.Info(ctx, stream)
	return err == nil && !stored.After(info.TimeStamp), err
}

// Deliver stores one message in a session's inbox, as Append does in its log. It adds the id to header.
func (s *Store) Deliver(ctx context.Context, session, msgID string, data []byte, header nats.Header) (seq uint64, err error) {
	return s.publishOnce(ctx, s.NS.InboxStream(), s.NS.Inbox(session), msgID, data, header)
}

// Purge removes a stream's messages that match filter and, unless before is 0, have a sequence below it.
func (s *Store) Purge(ctx context.Context, stream, filter string, before uint64) error {
	if filter == "" {
		return errors.New("a purge needs a filter")
	}
	request := jetstream.StreamPurgeRequest{Subject: filter, Sequence: before}
	if before == 1 {
		return nil // nothing is below 1, and the server would read it as "everything"
	}
	return s.api(ctx, stream, "STREAM.PURGE."+stream, request, &apiReply{})
}
