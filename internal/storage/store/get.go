package store

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/retry"
)

// Record is one stored message.
type Record struct {
	Subject string // as stored
	Seq     uint64
	Time    time.Time
	Header  nats.Header
	Data    []byte
	Pending uint64 // from Follow and Batch: how many more matched when the server sent this one
	Queued  uint64 // from Follow: about how many have arrived since, and wait in this process, if that is many
}

// Position returns the record's place in its stream.
func (r *Record) Position() envelope.Position { return envelope.Position{Seq: r.Seq, Time: r.Time} }

// Query selects one message: by Seq, the last on a subject, or the next on a subject from Seq on.
type Query struct {
	Seq  uint64 `json:"seq,omitempty"`
	Last string `json:"last_by_subj,omitempty"`
	Next string `json:"next_by_subj,omitempty"`
	// Since stands in for Seq: the first message stored at or after a time.
	Since time.Time `json:"start_time,omitzero"`
}

type messageReply struct {
	apiReply
	Message struct {
		Subject string    `json:"subject"`
		Seq     uint64    `json:"seq"`
		Header  []byte    `json:"hdrs"`
		Data    []byte    `json:"data"`
		Time    time.Time `json:"time"`
	} `json:"message"`
}

// Get reads one message from a stream's leader, or returns ErrNotFound.
func (s *Store) Get(ctx context.Context, stream string, q Query) (Record, error) {
	var reply messageReply
	if q == (Query{}) {
		return Record{}, ErrNotFound
	}
	if s.scoped && q.Last != "" {
		return s.directLast(ctx, stream, q.Last)
	}
	if stream == s.NS.LogStream() && s.overLeaf() { // only the log's messages can be as large as max_payload
		if r, err := s.getRaw(ctx, stream, q); !errors.Is(err, ErrNotFound) {
			return r, err
		}
	}
	if err := s.api(ctx, stream, "STREAM.MSG.GET."+stream, q, &reply); err != nil {
		return Record{}, err
	}
	m := reply.Message
	r := Record{Subject: m.Subject, Seq: m.Seq, Time: m.Time.UTC(), Data: m.Data}
	if len(m.Header) > 0 {
		r.Header, _ = nats.DecodeHeadersMsg(m.Header) // a publisher's malformed header must not hide its message
	}
	return r, nil
}

// directLast reads the last message on a subject from any replica.
func (s *Store) directLast(ctx context.Context, stream, subject string) (r Record, err error) {
	err = withRetries(ctx, func(timeout time.Duration) error {
		r, err = s.directLastOnce(ctx, stream, subject, timeout)
		return err
	})
	return r, err
}

func (s *Store) directLastOnce(ctx context.Context, stream, subject string, timeout time.Duration) (Record, error) {
	msg, err := s.request(ctx, &nats.Msg{Subject: s.apiSubject("DIRECT.GET." + stream + "." + subject)}, timeout)
	if err != nil {
		return Record{}, err
	}
	r, _, ok := Stamped(msg)
	if !ok {
		return r, ErrNotFound
	}
	return r, nil
}

// Peek makes one attempt to read the last message on a subject from any replica. Unless it succeeds, ask the leader.
func (s *Store) Peek(ctx context.Context, stream, subject string) (r Record, ok bool) {
	r, err := s.directLastOnce(ctx, stream, subject, time.Second)
	return r, err == nil
}

// Stamped reads a message that a direct get or a republish delivered. previous is the sequence that the server says came
// before it. The server adds its headers after the publisher's, so only the last value of each counts.
func Stamped(msg *nats.Msg) (r Record, previous uint64, ok bool) {
	last := func(name string) string {
		if values := msg.Header[name]; len(values) > 0 {
			return values[len(values)-1]
		}
		return ""
	}
	seq, seqErr := strconv.ParseUint(last(jetstream.SequenceHeader), 10, 64)
	at, timeErr := time.Parse(time.RFC3339Nano, last(jetstream.TimeStampHeaer))
	previous, _ = strconv.ParseUint(last(jetstream.LastSequenceHeader), 10, 64)
	r = Record{Subject: last(jetstream.SubjectHeader), Seq: seq, Time: at, Header: msg.Header, Data: msg.Data}
	if pending := last("Nats-Num-Pending"); pending != "" { // or the error would be allocated for every message
		r.Pending, _ = strconv.ParseUint(pending, 10, 64)
	}
	return r, previous, seqErr == nil && timeErr == nil
}

// Batch returns the next few messages on a subject from a sequence on, with none left out between them. It asks any
// replica, and the leader if that has nothing, so ErrNotFound can be trusted.
func (s *Store) Batch(ctx context.Context, stream, subject string, from uint64) ([]Record, error) {
	q := Query{Seq: max(from, 1), Next: subject}
	if records := s.directBatch(ctx, stream, q); len(records) > 0 {
		return records, nil
	}
	r, err := s.Get(ctx, stream, q)
	if err != nil {
		return nil, err
	}
	return []Record{r}, nil
}

// directBatch returns as much of a batch as arrives in order. Batches are small because one blocks the stream's writes.
func (s *Store) directBatch(ctx context.Context, stream string, q Query) []Record {
	const batch, maxBytes = 1024, 1 << 20
	records, _ := s.direct(ctx, stream, struct {
		Query
		Batch    int `json:"batch"`
		MaxBytes int `json:"max_bytes"`
	}{q, batch, maxBytes}, 2*time.Second, batch+1)
	return records
}

// direct sends a direct get, and returns the messages that arrive in order, and the status that ends them if that arrives
// too. It waits for no more than a number of replies.
func (s *Store) direct(ctx context.Context, stream string, request any, timeout time.Duration, most int) (records []Record, end *nats.Msg) {
	replies := make(chan *nats.Msg, most)
	sub, err := s.Conn.ChanSubscribe(s.Conn.NewInbox(), replies)
	if err != nil {
		return nil, nil
	}
	defer func() { _ = sub.Unsubscribe() }()
	data, err := json.Marshal(request)
	if err != nil || s.Conn.PublishRequest(s.apiSubject("DIRECT.GET."+stream), sub.Subject, data) != nil {
		return nil, nil
	}
	late := time.After(timeout)
	for last := uint64(0); len(records) < most; {
		select {
		case msg := <-replies:
			r, previous, ok := Stamped(msg)
			if !ok {
				return records, msg
			}
			if most > 1 && previous != last {
				return records, nil
			}
			records, last = append(records, r), r.Seq
		case <-late:
			return records, nil
		case <-ctx.Done():
			return nil, nil
		}
	}
	return records, nil
}

// Locate checks that a stream continues from a position, and fills in the position's time if it lacks one. id, unless it
// is empty, names the creation of the stream that the position belongs to. The stream's info comes with ErrRewound too.
func (s *Store) Locate(ctx context.Context, stream, id string, p envelope.Position) (envelope.Position, *jetstream.StreamInfo, error) {
	info, err := s.Info(ctx, stream)
	if err == nil && info.State.LastSeq < p.Seq && info.Config.Replicas > 1 {
		// A leader that is being replaced can answer with an old state, so one answer is no proof.
		if err = retry.Sleep(ctx, time.Second); err == nil {
			info, err = s.Info(ctx, stream)
		}
	}
	if err != nil {
		return p, nil, err
	}
	if id != "" && id != ID(info) || info.State.LastSeq < p.Seq {
		return p, info, rewound(stream)
	}
	switch r, err := s.Get(ctx, stream, Query{Seq: p.Seq}); {
	case errors.Is(err, ErrNotFound): // overwritten or purged since
	case err != nil:
		return p, info, err
	case !p.Time.IsZero() && !p.Time.Equal(r.Time):
		return p, info, rewound(stream)
	default:
		p.Time = r.Time
	}
	return p, info, nil
}
