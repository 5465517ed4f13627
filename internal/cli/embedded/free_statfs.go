//go:build linux || darwin || freebsd

package embedded

import "syscall"

// freeBytes returns the space that this user can still fill on a directory's disk.
func freeBytes(dir string) (free int64, known bool) {
	var disk syscall.Statfs_t
	err := syscall.Statfs(dir, &disk)
	return int64(disk.Bavail) * int64(disk.Bsize), err == nil //nolint:unconvert // the types differ between systems
}
