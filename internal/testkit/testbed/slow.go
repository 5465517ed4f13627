package testbed

import (
	"flag"
	"os"
	"testing"
)

var all = flag.Bool("all", false, "also run the slow tests, and run the others at full size, as CI does")

// thorough reports whether the variable CI or the flag -all asks for everything. The flag -short overrides both.
func thorough() bool { return !testing.Short() && (*all || os.Getenv("CI") != "") }

// Slow skips a test unless CI or -all asks for it. why says what takes the time.
func Slow(t testing.TB, why string) {
	t.Helper()
	if !thorough() {
		t.Skip(why + "; ask for that with -all")
	}
}

// Size returns a number of seeds or of events: the full one if CI or -all asks for it, and otherwise the quick one.
func Size[N int | uint64](quick, full N) N {
	if thorough() {
		return full
	}
	return quick
}
