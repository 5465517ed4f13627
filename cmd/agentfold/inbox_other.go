//go:build !unix

package main

import "os"

// awaitHangup cannot tell here, so a reader's end shows at the next write.
func awaitHangup(*os.File) bool { return false }
