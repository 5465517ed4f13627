package ingest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/agentfold/agentfold/adapter"
)

const (
	pollInterval = 25 * time.Millisecond
	tailBytes    = 1 << 10
)

var errReplaced = errors.New("the file was truncated or replaced")

// Follow publishes a regular file and then what is added to it, until ctx ends, which is not an error. A last line that is
// half written waits for its rest. If the file is truncated or replaced, Follow reads it again as another input, so
// what it repeats adds nothing.
func Follow(ctx context.Context, path string, sink adapter.Sink, options Options) (total adapter.Result, err error) {
	options.Growing = true
	out := newOutlet(sink, options)
	for {
		file, err := openRegular(path)
		if err != nil {
			return total, err
		}
		result, err := run(ctx, &tail{ctx: ctx, path: path, file: file}, out, options)
		file.Close()
		total = adapter.Result{Events: total.Events + result.Events, BadLines: total.BadLines + result.BadLines, MidTurn: result.MidTurn}
		switch {
		case ctx.Err() != nil && errors.Is(err, ctx.Err()):
			return total, nil
		case !errors.Is(err, errReplaced):
			return total, err
		}
	}
}

func openRegular(path string) (*os.File, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file, so it cannot be followed; a pipe streams without --follow", path)
	}
	return os.Open(path)
}

// tail reads a file, and at its end waits for more.
type tail struct {
	ctx    context.Context
	path   string
	file   *os.File
	offset int64
	last   []byte // the bytes before offset
	buffer []byte
}

// Read takes the last bytes again along with the new ones. That shows a file that was truncated and has since grown
// past the offset, which its size does not.
func (t *tail) Read(p []byte) (int, error) {
	for {
		replaced := t.replaced() // before the read, so that the old file's last lines are not missed
		t.buffer = append(t.buffer[:0], make([]byte, len(t.last)+len(p))...)
		n, err := t.file.ReadAt(t.buffer, t.offset-int64(len(t.last)))
		switch read := t.buffer[:n]; {
		case err != nil && !errors.Is(err, io.EOF):
			return 0, err
		case !bytes.HasPrefix(read, t.last):
			return 0, errReplaced
		case n > len(t.last):
			added := copy(p, read[len(t.last):])
			t.offset += int64(added)
			t.last = append(t.last[:0], read[max(n-tailBytes, 0):]...)
			return added, nil
		case replaced:
			return 0, errReplaced
		}
		select {
		case <-t.ctx.Done():
			return 0, t.ctx.Err()
		case <-time.After(pollInterval):
		}
	}
}

// replaced is false while the path names no file: its writer may be about to create the next.
func (t *tail) replaced() bool {
	now, err := os.Stat(t.path)
	if err != nil {
		return false
	}
	open, err := t.file.Stat()
	return err == nil && !os.SameFile(now, open)
}
