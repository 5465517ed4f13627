//go:build linux

// Failover measures, on real processes, how long sessions stall when a worker or a server goes, and how much memory a
// worker takes.
//
//	go run ./test/failover
package main

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"testing"
)

var (
	active = flag.Int("active", 2000, "sessions that are active during a failover; 0 skips that part")
	rate   = flag.Float64("rate", 1, "events a second in each active session")
	trials = flag.Int("trials", 3, "how often each failure is tried")
	stored = flag.Int("sessions", 100_000, "sessions for the measurement of memory; 0 skips that part")
)

func main() {
	flag.Parse()
	if *active < 0 || *stored < 0 || *rate <= 0 || *trials < 1 || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	testing.Init()
	fmt.Printf("%d cores, %s\n", runtime.NumCPU(), runtime.Version())
	if *active > 0 {
		measure(failover)
	}
	if *stored > 0 {
		measure(memory)
	}
}

// measure lends a function the test bed, which starts processes and stops them again.
func measure(part func(testing.TB)) {
	finished := false
	testing.Benchmark(func(b *testing.B) {
		if !finished { // the library calls again if it thinks that was quick
			part(loud{b})
			finished = true
		}
	})
	if !finished {
		os.Exit(1)
	}
}

// loud prints what a benchmark outside "go test" would keep to itself.
type loud struct{ *testing.B }

func (l loud) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (l loud) Fatalf(format string, args ...any) {
	l.Logf(format, args...)
	l.FailNow()
}

func (l loud) Fatal(args ...any) { l.Fatalf("%s", fmt.Sprintln(args...)) }
