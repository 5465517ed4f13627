package gateway

import (
	"encoding/binary"
	"hash/crc32"
	"io"
	"net/http"
	"strings"

	"github.com/klauspost/compress/flate"
)

const (
	// A patch resembles the patches before it. A longer history costs more time.
	patchHistory = 8 << 10
	// A write that is shorter, such as one delta, is not compressed: that would save less than its packet's headers take.
	shortWrite = 256
)

// gzipStream compresses a stream write by write. A stock gzip.Writer would hold most of a megabyte for each viewer; this
// holds only the text that the next write may refer to.
type gzipStream struct {
	history []byte
	block   []byte
	crc     uint32
	length  uint32
}

func acceptsGzip(r *http.Request) bool {
	for coding := range strings.SplitSeq(r.Header.Get("Accept-Encoding"), ",") {
		if name, weight, _ := strings.Cut(strings.ReplaceAll(coding, " ", ""), ";q="); name == "gzip" {
			return weight == "" || strings.Trim(weight, "0.") != ""
		}
	}
	return false
}

// write compresses data and flushes all of it.
func (z *gzipStream) write(w io.Writer, data []byte) (err error) {
	if z.history == nil {
		z.history = make([]byte, 0, 2*patchHistory)
		if _, err := w.Write([]byte{0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 255}); err != nil { // RFC 1952: deflate, no name, no time
			return err
		}
	}
	if len(data) < shortWrite {
		z.block = appendStored(appendStored(z.block[:0], data), nil) // an empty block makes every reader flush
		_, err = w.Write(z.block)
	} else {
		err = flate.StatelessDeflate(w, data, false, z.history[max(len(z.history)-patchHistory, 0):])
	}
	z.crc, z.length = crc32.Update(z.crc, crc32.IEEETable, data), z.length+uint32(len(data))
	if data = data[max(len(data)-patchHistory, 0):]; len(z.history)+len(data) > cap(z.history) {
		z.history = z.history[:copy(z.history, z.history[len(z.history)-patchHistory:])]
	}
	z.history = append(z.history, data...)
	return err
}

// appendStored appends a block that is not compressed (RFC 1951, 3.2.4). It must follow a flush.
func appendStored(dst, data []byte) []byte {
	size := uint16(len(data))
	return append(binary.LittleEndian.AppendUint16(binary.LittleEndian.AppendUint16(append(dst, 0), size), ^size), data...)
}

// close ends a stream that has had a write.
func (z *gzipStream) close(w io.Writer) {
	if z.history != nil && flate.StatelessDeflate(w, nil, true, nil) == nil {
		_, _ = w.Write(binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, z.crc), z.length)) // the viewer may be gone
	}
}
