package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// maxConsumers replaces the server's default of 1,000 a stream: every runtime that waits on its inbox is a consumer.
	maxConsumers = 100_000
	// minStreamBytes is the least that is worth reserving for a stream.
	minStreamBytes = 64 << 10
)

func (s *Store) account(ctx context.Context) (*jetstream.AccountInfo, error) {
	var reply struct {
		apiReply
		jetstream.AccountInfo
	}
	return &reply.AccountInfo, s.api(ctx, "", "INFO", nil, &reply)
}

// tierFor returns the limits and the usage that apply to streams with a number of replicas. If that is 0 and the account
// has tiers, it chooses the number too.
func tierFor(account *jetstream.AccountInfo, replicas int) (jetstream.Tier, int, error) {
	if len(account.Tiers) == 0 {
		return account.Tier, replicas, nil
	}
	for _, n := range []int{3, 1, 5, 2, 4} {
		if tier, ok := account.Tiers[fmt.Sprint("R", n)]; ok && (n == replicas || replicas == 0 && tier.Limits.MaxStore != 0) {
			return tier, n, nil
		}
	}
	return jetstream.Tier{}, 0, unfit("the account has no disk storage for %d replicas, and its tiers are %s; set AGENTFOLD_REPLICAS to match one",
		cmp.Or(replicas, 3), strings.Join(slices.Sorted(maps.Keys(account.Tiers)), ", "))
}

// checkRoomFor refuses an account that does not allow a number of further streams.
func checkRoomFor(account *jetstream.AccountInfo, streams, replicas int) error {
	if streams == 0 {
		return nil
	}
	tier, _, err := tierFor(account, replicas)
	if limit := tier.Limits.MaxStreams; limit > 0 && tier.Streams+streams > limit {
		return unfit("the account allows %d streams and has %d, and agentfold needs %d more; raise its max_streams, or delete other streams",
			limit, tier.Streams, streams)
	}
	return err
}

// percentOfFree says how much of the storage that is not reserved yet a new stream takes, where every stream must have a
// size. In the order of the layout, that leaves about an eighth for users' projections and later versions.
func (s *Store) percentOfFree(stream string) int64 {
	switch stream {
	case s.NS.LogStream(), s.Snapshots.Stream:
		return 40
	case objectsStream(s.NS):
		return 50
	case s.Sessions.Stream, s.NS.InboxStream():
		return 10
	}
	if slices.Contains(s.Streams(), stream) {
		return 4
	}
	return 25
}

// size returns the max_bytes of a new stream on an account that requires one.
func (s *Store) size(account *jetstream.AccountInfo, tier jetstream.Tier, want *jetstream.StreamConfig) (int64, error) {
	var bounds []int64
	if limit := tier.Limits.MaxStore; limit >= 0 {
		if len(account.Tiers) == 0 { // only a tier's limit is per replica
			limit /= int64(want.Replicas)
		}
		bounds = append(bounds, limit-int64(tier.ReservedStore))
	}
	if s.budget > 0 {
		bounds = append(bounds, s.budget-s.reserved)
	}
	for i := range bounds {
		bounds[i] = bounds[i] / 100 * s.percentOfFree(want.Name)
	}
	if limit := tier.Limits.StoreMaxStreamBytes; limit > 0 {
		bounds = append(bounds, limit)
	}
	if len(bounds) == 0 {
		return 0, unfit("the account requires a size for every stream, and has no storage limit to divide; set AGENTFOLD_MAX_STORE")
	}
	size := slices.Min(bounds)
	if size < minStreamBytes {
		return 0, unfit("only %s are left for the stream %s; raise the account's storage limit or AGENTFOLD_MAX_STORE, or shrink other streams",
			humanize.IBytes(uint64(max(size, 0))), want.Name)
	}
	return size, nil
}

// create makes a stream, or returns the one that another process made meanwhile.
func (s *Store) create(ctx context.Context, want jetstream.StreamConfig, replicas int) (*jetstream.StreamInfo, error) {
	var reply infoReply
	err := s.withinLimits(ctx, want, replicas, func(fitted jetstream.StreamConfig) error {
		return s.api(ctx, "", "STREAM.CREATE."+want.Name, fitted, &reply)
	})
	if err == nil {
		return &reply.StreamInfo, nil
	}
	// The other process may also have taken the room that this one counted on.
	if errorCode(err) == codeNameInUse || errors.Is(err, ErrUnfit) {
		if info, infoErr := s.Info(ctx, want.Name); !errors.Is(infoErr, ErrNotSetUp) {
			return info, infoErr
		}
	}
	return nil, err
}

// withinLimits calls request with a stream's configuration, fitted to the limits of the account and of the server. Some
// of those show only in a refusal, so it may call request several times.
func (s *Store) withinLimits(ctx context.Context, want jetstream.StreamConfig, replicas int, request func(jetstream.StreamConfig) error) error {
	account, err := s.account(ctx)
	if err != nil {
		return err
	}
	tier, replicas, err := tierFor(account, replicas)
	if err != nil {
		return err
	}
	if want.Replicas, want.MaxConsumers = cmp.Or(replicas, 3), maxConsumers; tier.Limits.MaxConsumers > 0 {
		want.MaxConsumers = min(maxConsumers, tier.Limits.MaxConsumers)
	}
	if replicas == 0 && s.standalone() {
		want.Replicas = 1
	}
	if tier.Limits.MaxBytesRequired {
		if want.MaxBytes, err = s.size(account, tier, &want); err != nil {
			return err
		}
	}
	err = request(want)
	switch code := errorCode(err); {
	case err == nil:
		return nil
	case code == codeNotClustered && replicas == 0:
		return s.withinLimits(ctx, want, 1, request)
	case code == codeInvalidConfig && want.Duplicates != 0 && strings.Contains(err.Error(), "duplicates window"):
		// The refusal ends with the limit. Without one, the server takes its default, which is within it.
		limit, _ := time.ParseDuration(err.Error()[strings.LastIndexByte(err.Error(), ' ')+1:])
		if limit >= want.Duplicates {
			limit = 0
		}
		want.Duplicates = limit
		return s.withinLimits(ctx, want, replicas, request)
	}
	return explainRefusal(&want, err)
}

// standalone reports whether the streams are known to be on a server that is in no cluster.
func (s *Store) standalone() bool { return !s.overLeaf() && s.Conn.ConnectedClusterName() == "" }

func explainRefusal(want *jetstream.StreamConfig, err error) error {
	switch code := errorCode(err); {
	case code == codeNotClustered:
		return unfit("it is no cluster, so it cannot keep %d replicas; unset AGENTFOLD_REPLICAS", want.Replicas)
	case code == codeNoPeers:
		return fmt.Errorf("cannot place %d replicas of the stream %s; start more servers, or lower AGENTFOLD_REPLICAS: %w", want.Replicas, want.Name, err)
	case code == codeSubjectsOverlap:
		return unfit("another stream already takes the subjects %s; set AGENTFOLD_NAMESPACE to another name", want.Subjects[0])
	case code == codeTooManyStreams:
		return unfit("the account allows no further stream, and agentfold needs %s; raise its max_streams, or delete other streams", want.Name)
	case errors.Is(err, ErrFull) && want.MaxBytes > 0:
		return unfit("it cannot reserve %s for the stream %s; set AGENTFOLD_MAX_STORE to what the server can hold",
			humanize.IBytes(uint64(want.MaxBytes)), want.Name)
	case errors.Is(err, ErrFull):
		return unfit("it has no storage left for the stream %s; raise the storage limit of the account or the server", want.Name)
	case code != 0 && code != codeNameInUse && !errors.Is(err, ErrUnavailable):
		return unfit("it refuses the stream %s; change that limit of the server or the account: %v", want.Name, err)
	}
	return fmt.Errorf("creating the stream %s: %w", want.Name, err)
}

// deleteUnused deletes those of some streams that nobody has written to. That may fail, since a worker's user need not be
// allowed to delete streams, and the next start then goes on with them.
func (s *Store) deleteUnused(ctx context.Context, streams []string) {
	for _, stream := range streams {
		if info, err := s.Info(ctx, stream); err == nil && info.State.LastSeq == 0 {
			_ = s.DeleteStream(ctx, stream)
		}
	}
}
