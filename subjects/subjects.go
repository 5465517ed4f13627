// Package subjects names what belongs to a session on a NATS server: its subjects, its keys and its place in the log.
package subjects

import (
	"fmt"
	"hash/fnv"
	"regexp"
	"strconv"
	"strings"
)

// DefaultNamespace is the namespace of a deployment that sets none.
const DefaultNamespace Namespace = "agent"

// Namespace prefixes every name, so that several deployments can share a server.
type Namespace string

var namespacePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,31}$`)

// Check says why ns cannot be a namespace, or returns nil.
func (ns Namespace) Check() error {
	if !namespacePattern.MatchString(string(ns)) {
		return fmt.Errorf(`the namespace %q must be 1 to 32 letters, digits, "-" or "_", starting with a letter or digit`, string(ns))
	}
	return nil
}

// Events is the subject on which a session's events are published.
func (ns Namespace) Events(session string) string { return ns.subject("events", session) }

// Tail is the subject on which the server republishes each of a session's messages once it is stored.
func (ns Namespace) Tail(session string) string { return ns.subject("tail", session) }

// Inbox is the stored subject of the answers, cancels and prompts that a session accepted.
func (ns Namespace) Inbox(session string) string { return ns.subject("inbox", session) }

// Sync is the subject of a session's replay requests.
func (ns Namespace) Sync(session string) string { return ns.subject("sync", session) }

// Epoch is the subject on which workers announce a session's current epoch and the verdicts on its claims.
func (ns Namespace) Epoch(session string) string { return ns.subject("epoch", session) }

// Workers is the subject of one kind of message among workers and their operators, such as "heartbeat".
func (ns Namespace) Workers(kind string) string { return string(ns) + ".workers." + kind }

// Offer is the stored subject of the work in a session that waits for a runtime. Only workers write it.
func (ns Namespace) Offer(session string) string { return ns.OfferPrefix() + inSubject(session) }

// OfferPrefix is what every Offer subject starts with.
func (ns Namespace) OfferPrefix() string { return ns.Workers("offers.") }

// OffersStream is the stream that stores the offers.
func (ns Namespace) OffersStream() string { return string(ns) + "_offers" }

func (ns Namespace) subject(kind, session string) string {
	return string(ns) + "." + kind + "." + inSubject(session)
}

// AllSyncs matches the Sync subject of every session.
func (ns Namespace) AllSyncs() string { return string(ns) + ".sync.>" }

// Session returns the session that an Events, Tail, Inbox, Sync or Epoch subject names.
func (ns Namespace) Session(subject string) string {
	_, escaped, _ := strings.Cut(strings.TrimPrefix(subject, string(ns)+"."), ".")
	return Unescape(escaped)
}

// InboxStream is the stream that stores the inboxes.
func (ns Namespace) InboxStream() string { return string(ns) + "_inbox" }

// LogStream is the stream that stores the events.
func (ns Namespace) LogStream() string { return string(ns) + "_events" }

// ObjectsBucket is the object store for payloads that do not fit a message.
func (ns Namespace) ObjectsBucket() string { return string(ns) + "_objects" }

// AllSessionKeys matches every SessionKey.
const AllSessionKeys = "session.>"

// SessionKey is the key of a session's head, and of its summary.
func SessionKey(session string) string { return "session." + InKey(session) }

// SessionOfKey is the inverse of SessionKey.
func SessionOfKey(key string) string { return Unescape(strings.TrimPrefix(key, "session.")) }

// PageKey is the key of one page of a session. The id "*" matches them all, and no other session's.
func PageKey(session, id string) string { return "page." + InKey(session) + "." + id }

// CheckpointKey is the key of a partition's checkpoint.
func CheckpointKey(partition int) string { return "checkpoint." + strconv.Itoa(partition) }

// MarkKey is the key of one user's read mark on a session.
func MarkKey(user, session string) string { return UserMarks(user) + InKey(session) }

// UserMarks is what all of a user's MarkKeys start with. The user is one token, so "mark.*." stands for every user.
func UserMarks(user string) string {
	return "mark.u" + strings.ReplaceAll(InKey(user), ".", "=2E") + "."
}

// Log names the parts of a namespace's partitioned log.
type Log struct {
	Namespace  Namespace
	Partitions int
}

// AllStored matches every stored subject. It is the source of the stream's republish.
func (l Log) AllStored() string { return string(l.Namespace) + ".events.*.>" }

// Filter matches the stored subjects of one partition.
func (l Log) Filter(partition int) string { return l.stored(partition, ">") }

// Partition returns the partition of a session.
func (l Log) Partition(session string) int { return l.partitionOf(inSubject(session)) }

// partitionOf computes what the server's transform does: FNV-1a of the whole subject, as it was published.
func (l Log) partitionOf(escaped string) int {
	h := fnv.New32a()
	_, _ = h.Write([]byte(string(l.Namespace) + ".events." + escaped))
	return int(h.Sum32() % uint32(l.Partitions))
}

// Stored is the subject under which the stream keeps a session's messages.
func (l Log) Stored(session string) string { return l.storedAs(inSubject(session)) }

// Misspelled returns the stored subjects of the other spellings that Unescape turns into a session's id: the one for keys,
// and the id with its "=" not escaped.
func (l Log) Misspelled(id string) (stored []string) {
	canonical := inSubject(id)
	if key := InKey(id); key != canonical {
		stored = append(stored, l.storedAs(key))
	}
	if id != canonical && id == strings.ReplaceAll(canonical, "=3D", "=") && Unescape(id) == id {
		stored = append(stored, l.storedAs(id))
	}
	return stored
}

func (l Log) storedAs(escaped string) string { return l.stored(l.partitionOf(escaped), escaped) }

func (l Log) stored(partition int, rest string) string {
	return string(l.Namespace) + ".events." + strconv.Itoa(partition) + "." + rest
}

// ParseStored reads a stored subject. canonical is false if the publisher did not escape the session id as Events
// does; such a message may be in a different partition from its session. err is set if the subject names no valid session.
func (l Log) ParseStored(subject string) (partition int, session string, canonical bool, err error) {
	number, escaped, _ := strings.Cut(subject[min(len(subject), len(l.Namespace)+len(".events.")):], ".")
	partition, err = strconv.Atoi(number)
	if err != nil || partition < 0 || partition >= l.Partitions {
		return 0, "", false, fmt.Errorf("the subject %q has no partition", subject)
	}
	session = Unescape(escaped)
	return partition, session, inSubject(session) == escaped, CheckSession(session)
}
