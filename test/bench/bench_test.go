// Package bench measures agentfold beside a baseline from the same run, on real processes:
//
//	go test ./test/bench -bench . -benchtime 1x -timeout 1h
//
// Each benchmark checks its result, and the figures are printed together at the end.
package bench

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

var scale = flag.Float64("scale", 1, "multiplies the number of events and the length of each run")

func scaled(n int) int { return max(int(float64(n)**scale), 1) }

var table = tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)

func TestMain(m *testing.M) {
	code := m.Run()
	table.Flush()
	os.Exit(code)
}

var headed bool

// report adds a figure to the table. A baseline of 0 is none.
func report(what string, ours float64, unit, against string, baseline float64, target string) {
	if !headed {
		headed = true
		fmt.Fprintln(table, "\nWHAT\tAGENTFOLD\tBASELINE\t\tRATIO\tTARGET")
	}
	figure := func(v float64) string {
		if v >= 10_000 {
			return fmt.Sprintf("%.0fk %s", v/1000, unit)
		}
		return fmt.Sprintf("%.4g %s", v, unit)
	}
	if baseline == 0 {
		fmt.Fprintf(table, "%s\t%s\t%s\t\t\t%s\n", what, figure(ours), against, target)
		return
	}
	var sense string
	var bound float64
	if _, err := fmt.Sscanf(target, "%s %fx", &sense, &bound); err == nil && (sense == ">=" && ours < bound*baseline || sense == "<=" && ours > bound*baseline) {
		target += " MISSED"
	}
	fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%.2fx\t%s\n", what, figure(ours), against, figure(baseline), ours/baseline, target)
}

func timed(work func()) time.Duration {
	start := time.Now()
	work()
	return time.Since(start)
}

func rate(events int, work func()) float64 { return float64(events) / timed(work).Seconds() }

// median runs a measurement several times.
func median(runs int, measure func() float64) float64 {
	results := make([]float64, runs)
	for i := range results {
		results[i] = measure()
	}
	return percentile(results, 50)
}

func percentile(values []float64, p int) float64 {
	slices.Sort(values)
	return values[len(values)*p/100]
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

const syncAlways = "jetstream { sync_interval: always }"

// A deployment is stock nats-server processes with the namespace set up, and a connection to them.
type deployment struct {
	*testing.B
	url       string
	conn      *nats.Conn
	st        *store.Store
	client    *client.Client
	processes []*testbed.Process
}

func deploy(b *testing.B, config string) *deployment {
	node := testbed.Standalone(b, config)
	return connect(b, node.URL, node.Process)
}

func deployCluster(b *testing.B) *deployment {
	cluster := testbed.Cluster(b, 3)
	cluster.Settle(cluster.Store())
	return connect(b, cluster.URL, cluster.Nodes[0].Process, cluster.Nodes[1].Process, cluster.Nodes[2].Process)
}

func connect(b *testing.B, url string, processes ...*testbed.Process) *deployment {
	d := &deployment{B: b, url: url, conn: testbed.Connect(b, url), processes: processes}
	var err error
	d.st, err = store.Ensure(b.Context(), d.conn, store.Config{})
	d.check(err)
	d.client, err = client.New(d.conn, client.Config{})
	d.check(err)
	return d
}

func (d *deployment) check(err error) {
	d.Helper()
	testbed.Check(d.B, err)
}

func (d *deployment) env() []string { return []string{"AGENTFOLD_NATS_URL=" + d.url} }

// start starts a worker or a gateway, and returns its HTTP address once it is ready.
func (d *deployment) start(role string) (*testbed.Process, string) {
	address := testbed.FreeAddr(d)
	p := testbed.Start(d, append(d.env(), "AGENTFOLD_HTTP_ADDR="+address), role)
	d.processes = append(d.processes, p)
	awaitOK(d.B, "http://"+address+"/readyz")
	return p, "http://" + address
}

// stop ends the processes, so that they take no time from the next measurement.
func (d *deployment) stop() {
	d.conn.Close()
	for _, p := range slices.Backward(d.processes) {
		p.Kill()
	}
}
