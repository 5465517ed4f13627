package embedded

import (
	"cmp"
	"io/fs"
	"math"
	"path/filepath"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

const (
	// compactEvery is how often the server compacts its files when every write is synced anyway.
	compactEvery = 5 * time.Second
	// minSpareBytes is left free for the files that compaction copies, and for values that are rewritten at the limit.
	minSpareBytes = 24 << 20
	// fastestWrites, in bytes a second, decides how soon the disk must be looked at again.
	fastestWrites = 200 << 20
	// noLimit leaves the limit to the account, since the server's own cannot be lowered while it runs.
	noLimit = math.MaxInt64 / 4
)

// limiter sets the storage limit so that it is reached before the disk is full. NATS counts only live messages against a
// limit, but its files also hold removed ones: it compacts a file only once half of that is dead.
type limiter struct {
	account  *server.Account
	dir      string
	maxStore int64 // as configured; 0 is half of disk
	disk     int64 // the most that the directory and the free space have come to
}

// adjust sets the limit, and returns when to call it again.
func (l *limiter) adjust() (time.Duration, error) {
	start := time.Now()
	onDisk := dirBytes(l.dir)
	if free, known := freeBytes(l.dir); known {
		l.disk = max(l.disk, free+onDisk)
	} else if l.disk == 0 {
		return time.Hour, nil
	}
	room := l.disk - min(max(l.disk/8, minSpareBytes), l.disk/2) - onDisk
	// A message may come to take twice its size.
	limit := max(min(cmp.Or(l.maxStore, l.disk/2), int64(l.account.JetStreamUsage().Store)+room/2), 1)
	err := l.account.UpdateJetStreamLimits(map[string]server.JetStreamAccountLimits{"": {
		MaxStore: limit, MaxMemory: -1, MaxStreams: -1, MaxConsumers: -1, MaxAckPending: -1, MemoryMaxStreamBytes: -1, StoreMaxStreamBytes: -1,
	}})
	safe := time.Duration(min(room/(fastestWrites/1000), 10_000)) * time.Millisecond
	return max(safe, 100*time.Millisecond, 20*time.Since(start)), err
}

func dirBytes(dir string) (total int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			if info, err := entry.Info(); err == nil { // the server may have just removed it
				total += info.Size()
			}
		}
		return nil
	})
	return total
}
