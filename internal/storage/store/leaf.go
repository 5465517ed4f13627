package store

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// linkWait is how long a server's first answer may take to come: a leaf node that has just started connects to its hub.
const linkWait = 2 * time.Second

var domainPattern = regexp.MustCompile(`^[^\s.*>]*$`)

// CheckDomain says why a text cannot name a JetStream domain, or returns nil. The empty text names none.
func CheckDomain(domain string) error {
	if !domainPattern.MatchString(domain) {
		return fmt.Errorf(`the JetStream domain %q cannot contain white space, ".", "*" or ">"`, domain)
	}
	return nil
}

// apiSubject returns the subject of an endpoint of the JetStream API.
func (s *Store) apiSubject(endpoint string) string {
	if s.Domain == "" {
		return jetstream.DefaultAPIPrefix + endpoint
	}
	return "$JS." + s.Domain + ".API." + endpoint
}

// writeSubject returns where to publish a message for a stored subject. Leaf nodes pass no "$KV" subject between domains.
func (s *Store) writeSubject(stored string) string {
	if s.Domain == "" || !strings.HasPrefix(stored, "$KV.") {
		return stored
	}
	return s.apiSubject(stored)
}

// overLeaf reports whether a leaf node's connection may lie between this process and the streams.
func (s *Store) overLeaf() bool {
	enabled, _ := s.Conn.ConnectedServerJetStream()
	return s.Domain != "" || !enabled
}

// explainSilence says why nothing listens on the JetStream API, or returns nil if that may be an outage.
func (s *Store) explainSilence() error {
	if s.answered.Load() || !s.Conn.IsConnected() || !s.overLeaf() {
		return nil
	}
	if s.Domain == "" && s.Conn.ConnectedClusterName() == "" {
		return unfit(`JetStream is not enabled on it; start it with "nats-server --jetstream"`)
	}
	s.silentSince.CompareAndSwap(nil, new(time.Now()))
	switch {
	case time.Since(*s.silentSince.Load()) < linkWait:
		return nil
	case s.Domain == "":
		return unfit("JetStream is not enabled on it, and no server behind it answers; " +
			"if it is a leaf node, set AGENTFOLD_NATS_DOMAIN to the JetStream domain of its hub")
	}
	return unfit("no JetStream answers in the domain %q; correct AGENTFOLD_NATS_DOMAIN, or connect the leaf node to its hub", s.Domain)
}

// getRaw is Get without the leader's reply, which holds the message in base64. For a large message that reply passes
// max_payload, and a leaf node then drops its whole connection. getRaw returns ErrNotFound if the replica that it asked
// has no such message, which only the leader can confirm.
func (s *Store) getRaw(ctx context.Context, stream string, q Query) (r Record, err error) {
	var request any = q
	var leaderLast uint64
	if q.Last != "" {
		info, err := s.Info(ctx, stream)
		if err != nil {
			return r, err
		}
		// In this form the reply says how far the replica has got.
		request, leaderLast = map[string][]string{"multi_last": {q.Last}}, info.State.LastSeq
	}
	err = withRetries(ctx, func(timeout time.Duration) error {
		var records []Record
		var end *nats.Msg
		if q.Last != "" {
			records, end = s.direct(ctx, stream, request, timeout+4*time.Second, 2)
		} else if records, end = s.direct(ctx, stream, request, timeout+4*time.Second, 1); len(records) > 0 {
			r = records[0]
			return nil
		}
		if end == nil {
			return cmp.Or(ctx.Err(), s.denied(s.apiSubject("DIRECT.GET."+stream)), nats.ErrTimeout)
		}
		if len(records) == 0 {
			return ErrNotFound
		}
		if through, _ := strconv.ParseUint(end.Header.Get("Nats-UpTo-Sequence"), 10, 64); through < leaderLast {
			return nats.ErrTimeout
		}
		r = records[0]
		return nil
	})
	return r, err
}
