package clients

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/testkit/packages"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

var allow, deny = client.Answer{Decision: client.Allow}, client.Answer{Decision: client.Deny}

// deployment is a server, a gateway with tokens, and a network to both that a scenario can break. The Go client uses the
// network to NATS, and the others that to the gateway.
type deployment struct {
	t        *testing.T
	program  packages.Program
	env      []string
	nats     *testbed.Proxy
	gateway  *testbed.Process
	settings []string
	lose     sync.Map // the last segments of the paths whose next response is lost
	replicas []*testbed.Process
}

func deploy(t *testing.T, program packages.Program) (*deployment, *client.Client) {
	served, address := testbed.Serve(t, nil), testbed.FreeAddr(t)
	d := &deployment{t: t, program: program, nats: testbed.NewProxy(t, served.NATS)}
	d.settings = served.Env("AGENTFOLD_HTTP_ADDR="+address, "AGENTFOLD_AUTH_SECRET=5d0c7e19a4b86f32d1e9c04a7b3f8e65")
	d.gateway = testbed.Start(t, d.settings, "gateway")
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: address})
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	proxy.ModifyResponse = func(r *http.Response) error {
		if _, lost := d.lose.LoadAndDelete(path.Base(r.Request.URL.Path)); lost {
			return errors.New("lost")
		}
		return nil
	}
	front := httptest.NewServer(proxy)
	t.Cleanup(front.Close)
	token := testbed.Output(t, d.settings, "", "token", "--all", "--rights", "publish,read")
	d.env = testbed.Environ(t, "AGENTFOLD_GATEWAY_URL="+front.URL, "AGENTFOLD_TOKEN="+token, natsVariable+"="+d.nats.URL)
	testbed.Eventually(t, func() bool {
		response, err := http.Get(front.URL + "/readyz")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	}, "the gateway")
	d.addReplica()
	return d, connect(t, served)
}

func (d *deployment) addReplica() {
	d.replicas = append(d.replicas, testbed.StartCmd(d.t, d.program.Command(d.env, "acme.")))
}

// said counts a line in the output of all replicas.
func (d *deployment) said(words ...string) (count int) {
	for _, replica := range d.replicas {
		count += strings.Count(replica.Stdout(), strings.Join(words, " ")+"\n")
	}
	return count
}

var scenarios = []struct {
	name string
	run  func(*deployment, chat)
}{
	{"everything is published and is in the history", func(_ *deployment, c chat) {
		c.prompt("all")
		const parts = `> all|reasoning:hm|a😀|big{"n":1} completed |inner|custom:card2|tagged|`
		state := c.shows(parts + "turn completed|subagent completed")
		if turn := state.Graph[0]; turn.Usage.InputTokens != 3 || turn.CostUSD != 0.5 || len(state.Diagnostics) > 0 {
			c.Errorf("the turn is %+v, with the diagnostics %+v", turn, state.Diagnostics)
		}
		c.prompt("history")
		c.shows(parts + "> history|user:all assistant:a😀 tool:2097152 assistant:tagged user:history|turn completed|subagent completed|turn completed")
	}},
	{"files go both ways", func(_ *deployment, c chat) {
		c.prompt("files", envelope.Attachment{URL: "data:text/plain,in"})
		var attached []envelope.Attachment
		testbed.Check(c, json.Unmarshal(c.shows("> files|in||turn completed").Messages[2].Attachments, &attached))
		if _, content, err := c.client.File(c.Context(), c.id, attached[0].FileID); string(content) != "out" {
			c.Errorf("the reply's file has %q: %v", content, err)
		}
	}},
	{"allow, deny and fail", func(_ *deployment, c chat) {
		c.prompt("approve")
		c.answer(allow)
		c.shows(`> approve|rm{} completed "done"|turn completed`)
		c.prompt("approve")
		c.answer(deny)
		const parts = `> approve|rm{} completed "done"|> approve|rm{} failed "denied"|`
		c.shows(parts + "turn completed|turn completed")
		c.prompt("fail")
		c.shows(parts + "> fail|turn completed|turn completed|turn failed")
	}},
	{"a cancel stops the handler and a retry replaces its reply", func(_ *deployment, c chat) {
		c.prompt("hang")
		c.shows("> hang|working|turn running")
		c.cancel()
		c.shows("> hang|working|turn canceled")
		testbed.Check(c, c.client.Retry(c.Context(), c.id, client.Retry{}))
		c.shows("> hang|again|turn completed")
	}},
	{"a cancel reaches background work", func(_ *deployment, c chat) {
		c.prompt("background")
		c.shows("> background|working|turn completed|subagent running")
		c.cancel()
		c.shows("> background|working|turn completed|subagent cancelled")
	}},
	{"a fenced handler is stopped", func(d *deployment, c chat) {
		c.prompt("hang")
		c.shows("> hang|working|turn running")
		other, err := c.client.Publisher(c.id)
		testbed.Check(c, err)
		testbed.Check(c, other.Publish(c.Context(), &envelope.Event{Type: envelope.LeaseReleased, EventID: "1", Epoch: envelope.EpochLabel("other")}))
		testbed.Eventually(c, func() bool { return d.said("stopped", c.id) == 1 }, "the handler has stopped")
		c.prompt("next")
		c.shows("> hang|working|> next|next|turn interrupted|turn completed")
	}},
	{"lost responses and a restart lose and repeat nothing", func(d *deployment, c chat) {
		for _, route := range []string{"work", "claims", "events", "inbox"} {
			d.lose.Store(route, nil)
		}
		c.prompt("count")
		testbed.Eventually(c, func() bool { return d.said("ran", c.id, "count") > 0 }, "the turn has started")
		d.nats.Cut()
		d.gateway.Kill()
		d.gateway = testbed.Start(d.t, d.settings, "gateway")
		c.answer(client.Answer{Value: []byte(`"no"`)})
		var counted strings.Builder
		for n := range 100 {
			fmt.Fprint(&counted, n, " ")
		}
		if c.shows("> count|" + counted.String() + "|no|turn completed"); d.said("ran", c.id, "count") != 1 {
			c.Error("the prompt ran twice")
		}
	}},
	{"a drain finishes what it can and a durable request outlives it", func(d *deployment, c chat) {
		slow, durable := chat{c.T, c.client, "acme.slow"}, chat{c.T, c.client, "acme.durable"}
		c.prompt("approve")
		slow.prompt("hang")
		durable.prompt("durable")
		c.shows("> approve|rm{} waiting |turn running")
		slow.shows("> hang|working|turn running")
		durable.shows("> durable|rm{} waiting |turn waiting")
		d.replicas[0].Signal(syscall.SIGTERM)
		c.answer(allow)
		if code := d.replicas[0].Wait(); code != 0 {
			c.Errorf("the replica exited with %d", code)
		}
		c.shows(`> approve|rm{} completed "done"|turn completed`)
		slow.shows("> hang|working|turn interrupted")
		d.addReplica()
		durable.answer(allow)
		durable.shows(`> durable|rm{} completed "done"|turn completed`)
	}},
	{"two replicas run each prompt of their scope once, in order", func(d *deployment, c chat) {
		d.addReplica()
		foreign := chat{c.T, c.client, "other.chat"}
		foreign.prompt("one")
		for i := range 40 {
			chat{c.T, c.client, fmt.Sprint("acme.a/../ü ", i/2)}.prompt([]string{"one", "two"}[i%2])
		}
		for i := range 20 {
			id := fmt.Sprint("acme.a/../ü ", i)
			testbed.Eventually(c, func() bool {
				history, _ := c.client.History(c.Context(), id)
				return len(history) == 4 && history[1].Text == "one" && history[3].Text == "two"
			}, id)
			if one, two := d.said("ran", id, "one"), d.said("ran", id, "two"); one != 1 || two != 1 {
				c.Errorf("the prompts of %s ran %d and %d times", id, one, two)
			}
		}
		foreign.shows("> one|turn queued")
	}},
}

func TestScenarios(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts many processes")
	}
	for name, install := range map[string]func(*testing.T) packages.Program{
		"go":         func(*testing.T) packages.Program { return packages.Program{Interpreter: os.Args[0], Script: "serve"} },
		"python":     func(t *testing.T) packages.Program { return packages.Python(t, "test/clients/testdata/runtime.py") },
		"typescript": func(t *testing.T) packages.Program { return packages.Node(t, "test/clients/testdata/runtime.js") },
	} {
		t.Run(name, func(t *testing.T) {
			if name != "go" {
				testbed.Slow(t, "it installs a package")
			}
			t.Parallel()
			d, c := deploy(t, install(t))
			for i, scenario := range scenarios { // each goes on with the replicas that the last has left
				if !t.Run(scenario.name, func(t *testing.T) { scenario.run(d, chat{t, c, fmt.Sprint("acme.", i)}) }) {
					return
				}
			}
			for _, replica := range d.replicas {
				if stray := regexp.MustCompile(`(?i)never retrieved|never awaited|unclosed|warning`).FindString(replica.Stderr()); stray != "" {
					t.Errorf("a replica printed:\n%s", replica.Stderr())
				}
			}
		})
	}
}
