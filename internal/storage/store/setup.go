package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentfold/agentfold/subjects"
)

const (
	// defaultPartitions is the partition count of a new log.
	defaultPartitions = 32
	// MaxPartitions bounds the partition count.
	MaxPartitions = 1024

	// format is the version of the streams' layout.
	format = 1
	// The oldest server that has all that is used here: per-message TTLs, batched direct gets, and a partition transform
	// over the whole subject. In 2.12.0 and 2.12.1, a batched get that meets a write deadlocks the server.
	minMajor, minMinor, minPatch, minAPILevel = 2, 12, 2, 2
	// minPayload holds the largest value that is written in one message, a piece of a page or an inbox item, in base64.
	minPayload = 768 << 10

	// Stream metadata. The id is random rather than the creation time, which a restore would change.
	metaFormat     = "agentfold.format"
	metaID         = "agentfold.id"
	metaPartitions = "agentfold.partitions"
)

// Config says how Ensure sets a namespace up.
type Config struct {
	Namespace  subjects.Namespace
	Domain     string // of JetStream; empty for that of the connected server
	Partitions int    // 0: as found, or defaultPartitions
	Replicas   int    // 0: as found, or 3 on a cluster and 1 elsewhere
	MaxBytes   int64  // what new streams divide, if the account requires sizes; 0: what the account has left
}

// ID names the creation of one of the namespace's streams.
func ID(info *jetstream.StreamInfo) string { return info.Config.Metadata[metaID] }

// Ensure creates the streams that are missing and refuses, with ErrUnfit, those that do not fit. It takes nothing
// from those that exist. Any number of processes may call it at once.
func Ensure(ctx context.Context, nc *nats.Conn, cfg Config) (*Store, error) {
	s, err := Bind(nc, cfg.Namespace, cfg.Domain)
	if err != nil {
		return nil, err
	}
	if cfg.Partitions < 0 || cfg.Partitions > MaxPartitions {
		return nil, unfit("the partition count must be 1 to %d, not %d", MaxPartitions, cfg.Partitions)
	}
	s.budget = cfg.MaxBytes
	account, err := s.checkServer(ctx)
	if err != nil {
		return nil, err
	}

	// Look at all of them first, so that a refusal leaves nothing behind.
	var missing []jetstream.StreamConfig
	replicas := cfg.Replicas
	for _, want := range s.layout(cmp.Or(cfg.Partitions, defaultPartitions)) {
		info, err := s.Info(ctx, want.Name)
		if errors.Is(err, ErrNotSetUp) {
			missing = append(missing, want)
			continue
		}
		if err == nil {
			err = s.checkSettings(info, cfg)
		}
		if err != nil {
			return nil, err
		}
		replicas = cmp.Or(replicas, info.Config.Replicas)
		s.allowAtomic(ctx, info.Config)
	}
	if err := checkRoomFor(account, len(missing), replicas); err != nil {
		return nil, err
	}
	var created []string
	for _, want := range missing {
		info, err := s.create(ctx, want, replicas)
		if err == nil {
			if ID(info) == want.Metadata[metaID] {
				created = append(created, want.Name)
			}
			err = s.checkSettings(info, cfg)
		}
		if errors.Is(err, ErrUnfit) {
			s.deleteUnused(ctx, created)
		}
		if err != nil {
			return nil, err
		}
		replicas = info.Config.Replicas
	}
	return s, nil
}

// checkServer refuses a server that cannot work, and returns the account's limits and usage.
func (s *Store) checkServer(ctx context.Context) (*jetstream.AccountInfo, error) {
	account, err := s.account(ctx)
	if err != nil {
		return nil, err
	}
	if limit := s.Conn.MaxPayload(); limit > 0 && limit < minPayload {
		return nil, unfit("its max_payload is %d KiB, and a snapshot's page needs %d KiB; raise it to the default of 1MB, on the server and the account",
			limit>>10, minPayload>>10)
	}
	if s.Domain == "" || s.Domain == s.Conn.ConnectedDomain() {
		return account, checkVersion(s.Conn.ConnectedServerVersion())
	}
	if account.API.Level < minAPILevel { // the streams are on another server than the one whose version is known
		return nil, unfit("the servers of the domain %q are older than %d.%d; upgrade them", s.Domain, minMajor, minMinor)
	}
	return account, nil
}

func unfit(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrUnfit, fmt.Sprintf(format, args...))
}

func checkVersion(version string) error {
	have := make([]int, 3)
	if _, err := fmt.Sscanf(version, "%d.%d.%d", &have[0], &have[1], &have[2]); err == nil && slices.Compare(have, []int{minMajor, minMinor, minPatch}) < 0 {
		return unfit("it is version %s; upgrade it to %d.%d.%d or later", version, minMajor, minMinor, minPatch)
	}
	return nil
}

// layout returns the configuration of every stream, the log first. Each refuses writes when full, rather than drop what
// it has acknowledged.
func (s *Store) layout(partitions int) []jetstream.StreamConfig {
	stream := func(name, description string, subjects ...string) jetstream.StreamConfig {
		return jetstream.StreamConfig{
			Name: name, Description: "agentfold: " + description, Subjects: subjects,
			Storage: jetstream.FileStorage, Discard: jetstream.DiscardNew, AllowDirect: true,
			Metadata: map[string]string{metaFormat: strconv.Itoa(format), metaID: rand.Text()[:12]},
		}
	}
	bucket := func(b *Bucket, description string) jetstream.StreamConfig {
		c := stream(b.Stream, description, b.prefix+">")
		c.MaxMsgsPerSubject, c.AllowRollup, c.DenyDelete, c.AllowMsgTTL = 1, true, true, true
		return c
	}

	// Rollups stay off: with them, any publisher could erase the log with one header.
	ns := string(s.NS)
	log := stream(s.NS.LogStream(), "every session's events", ns+".events.>")
	log.SubjectTransform = &jetstream.SubjectTransformConfig{Source: ns + ".events.>", Destination: fmt.Sprintf("%s.events.{{partition(%d)}}.>", ns, partitions)}
	log.RePublish = &jetstream.RePublish{Source: subjects.Log{Namespace: s.NS}.AllStored(), Destination: ns + ".tail.>"}
	log.AllowAtomicPublish = true
	log.Metadata[metaPartitions] = strconv.Itoa(partitions)

	// An item is forwarded again if its worker dies before it commits, however long the next worker takes to come.
	inbox := stream(s.NS.InboxStream(), "accepted answers, cancels and prompts", ns+".inbox.>")
	inbox.Duplicates = 24 * time.Hour

	offers := stream(s.Offers.Stream, "the work that waits for a runtime", s.Offers.prefix+">")
	offers.MaxMsgsPerSubject = 1

	objects := stream(objectsStream(s.NS), "payloads too large for a message", s.objectSubject("C", ">"), s.objectSubject("M", ">"))
	objects.AllowRollup = true

	return []jetstream.StreamConfig{
		log, bucket(s.Snapshots, "heads, pages and checkpoints"), bucket(s.Sessions, "a summary per session"),
		bucket(s.Marks, "read marks"), inbox, offers, objects,
	}
}

// checkSettings adopts an existing stream, and checks it against the settings.
func (s *Store) checkSettings(info *jetstream.StreamInfo, cfg Config) error {
	if err := s.adopt(info); err != nil {
		return err
	}
	have := info.Config
	s.reserved += max(have.MaxBytes, 0)
	if have.Name == s.NS.LogStream() && cfg.Partitions != 0 && cfg.Partitions != s.Log.Partitions {
		return unfit("the log %s has %d partitions, and that cannot change to %d; unset AGENTFOLD_PARTITIONS, or use a new AGENTFOLD_NAMESPACE",
			have.Name, s.Log.Partitions, cfg.Partitions)
	}
	if cfg.Replicas != 0 && cfg.Replicas != have.Replicas {
		return unfit(`the stream %s has %d replicas, not %d; unset AGENTFOLD_REPLICAS, or run "nats stream edit %[1]s --replicas %[3]d"`,
			have.Name, have.Replicas, cfg.Replicas)
	}
	return nil
}

// adopt checks that a stream is ours and usable, and notes its identity.
func (s *Store) adopt(info *jetstream.StreamInfo) error {
	have := info.Config
	version, err := strconv.Atoi(have.Metadata[metaFormat])
	if err != nil || ID(info) == "" {
		return unfit("it has a stream %s that agentfold did not create; set AGENTFOLD_NAMESPACE to another name", have.Name)
	}
	if version > format {
		return unfit("the stream %s has format %d, and this agentfold knows only %d; upgrade agentfold", have.Name, version, format)
	}
	switch have.Name {
	case s.NS.LogStream():
		partitions, err := strconv.Atoi(have.Metadata[metaPartitions])
		if err != nil || partitions < 1 || partitions > MaxPartitions {
			return unfit("the stream %s has lost its metadata %s; restore it", have.Name, metaPartitions)
		}
		s.Log, s.LogID = subjects.Log{Namespace: s.NS, Partitions: partitions}, ID(info)
	case s.Snapshots.Stream:
		s.Snapshots.ID = ID(info)
	case s.Sessions.Stream:
		s.Sessions.ID = ID(info)
	case s.Offers.Stream:
		s.Offers.ID = ID(info)
	}
	for _, want := range s.layout(s.Log.Partitions) {
		if want.Name != have.Name {
			continue
		}
		if setting := missingSetting(have, want); setting != "" {
			return unfit(`the stream %s was edited and needs %s; set that back with "nats stream edit %[1]s"`, have.Name, setting)
		}
	}
	s.ids[have.Name] = ID(info)
	return nil
}

// missingSetting names a setting on which correctness depends and which have lacks. Sizes, placement and compression are the
// operator's.
func missingSetting(have, want jetstream.StreamConfig) string {
	switch {
	case !slices.Equal(have.Subjects, want.Subjects):
		return fmt.Sprintf("the subjects %v", want.Subjects)
	case have.Retention != want.Retention:
		return "limits retention"
	case have.NoAck:
		return "acknowledgements"
	case !have.AllowDirect:
		return "direct gets"
	case have.AllowRollup && !want.AllowRollup:
		return "rollups off"
	case want.AllowMsgTTL && !have.AllowMsgTTL:
		return "per-message TTLs"
	case want.MaxMsgsPerSubject == 1 && (have.MaxMsgsPerSubject != 1 || have.MaxAge != 0):
		return "one message per subject and no maximum age"
	case want.SubjectTransform != nil && (have.SubjectTransform == nil || *have.SubjectTransform != *want.SubjectTransform):
		return fmt.Sprintf("the subject transform from %s to %s", want.SubjectTransform.Source, want.SubjectTransform.Destination)
	case want.RePublish != nil && (have.RePublish == nil || *have.RePublish != *want.RePublish):
		return fmt.Sprintf("a republish from %s to %s", want.RePublish.Source, want.RePublish.Destination)
	}
	return ""
}
