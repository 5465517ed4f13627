//go:build unix

package main

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// awaitHangup blocks until nobody reads file any more. It returns false if it cannot tell.
func awaitHangup(file *os.File) bool {
	watched := []unix.PollFd{{Fd: int32(file.Fd())}} // errors and hangups are reported without being asked for
	for {
		if _, err := unix.Poll(watched, -1); !errors.Is(err, unix.EINTR) {
			return err == nil && watched[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0
		}
	}
}
