package testbed

import (
	"crypto/sha256"
	"encoding/binary"
	"os"
	"path/filepath"
	"time"

	"github.com/minio/highwayhash"
)

// StepClockBack restarts the server as if its clock had just stepped back, by moving the times of some streams' messages
// forward. Each stream must still fit its first file, and nothing that refers to those times may be stored yet.
func (n *NATS) StepClockBack(by time.Duration, streams ...string) {
	n.t.Helper()
	n.Stop()
	for _, stream := range streams {
		dir := filepath.Join(n.Dir, "jetstream", "$G", "streams", stream, "msgs")
		block, err := os.ReadFile(filepath.Join(dir, "1.blk"))
		Check(n.t, err)
		key := sha256.Sum256([]byte(stream + "-1"))
		hash, err := highwayhash.New64(key[:])
		Check(n.t, err)
		// A record has its length, sequence, time, the subject's length, the subject, any header, the data and a checksum.
		const hasHeader = 1 << 31
		order := binary.LittleEndian
		for rest := block; len(rest) > 0; {
			flagged := order.Uint32(rest)
			record := rest[:flagged&^hasHeader]
			order.PutUint64(record[12:], order.Uint64(record[12:])+uint64(by))
			body, sum := 22+int(order.Uint16(record[20:])), len(record)-hash.Size()
			hash.Reset()
			hash.Write(record[4:20])
			if hash.Write(record[22:body]); flagged&hasHeader != 0 {
				body += 4 // the header's length
			}
			hash.Write(record[body:sum])
			copy(record[sum:], hash.Sum(nil))
			rest = rest[len(record):]
		}
		Check(n.t, os.WriteFile(filepath.Join(dir, "1.blk"), block, 0o600))
		Check(n.t, os.RemoveAll(filepath.Join(dir, "index.db")))
	}
	n.Start()
}
