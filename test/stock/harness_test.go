// Package stock_test runs the real @ag-ui/client and ai packages against a real gateway.
package stock_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

var protocols = []string{"agui", "aisdk"}

// rig is a served agentfold and a Node.js process that holds the stock clients.
type rig struct {
	served *testbed.Served
	client *client.Client

	mu       sync.Mutex
	commands io.Writer
	calls    map[int]*response
	ids      int
}

func newRig(t *testing.T, env ...string) *rig {
	node := testbed.Need(t, "node")
	testbed.NodeModules(t, "ai")
	r := &rig{served: testbed.Serve(t, append(env, "AGENTFOLD_SYNC=1m")), calls: map[int]*response{}}
	var err error
	r.client, err = client.Connect(t.Context(), client.Config{URL: r.served.NATS})
	testbed.Check(t, err)
	t.Cleanup(func() { _ = r.client.Close() })

	cmd := exec.Command(node, "clients.js")
	r.commands, err = cmd.StdinPipe()
	testbed.Check(t, err)
	lines, err := cmd.StdoutPipe()
	testbed.Check(t, err)
	testbed.StartCmd(t, cmd)
	go r.read(lines)
	return r
}

func (r *rig) read(lines io.Reader) {
	scanner := bufio.NewScanner(lines)
	scanner.Buffer(nil, 1<<28)
	for scanner.Scan() {
		var line struct {
			ID       int
			Attached bool
			view
		}
		if err := json.Unmarshal(scanner.Bytes(), &line); err != nil {
			panic(err)
		}
		r.mu.Lock()
		call := r.calls[line.ID]
		r.mu.Unlock()
		if call.once.Do(func() { close(call.attached) }); !line.Attached {
			call.done <- line.view
		}
	}
}

func (r *rig) nextID() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ids++
	return r.ids
}

// item is a text, a piece of reasoning or a call, as a client holds it.
type item struct {
	Kind, Text, ID, Name, Subagent, State string
	Input                                 any
	Output                                *string
}

// view is what a client holds when a response has ended.
type view struct {
	Items     []item
	Ended     string // success, interrupt, cancelled, error or nothing
	Error     string
	Thrown    string
	Warnings  []string
	Asked     []string
	Events    []string // the custom parts that have no id
	Subagents map[string]string
	State     any
	Messages  int
}

// String is the view in few words: "user:Hi | assistant:Hello | ls(map[])=a.txt".
func (v view) String() string {
	var words []string
	for _, it := range v.Items {
		word := it.Kind + ":" + it.Text
		if it.Kind == "tool" {
			if word = fmt.Sprintf("%s(%v)", it.Name, it.Input); it.Output != nil {
				word += "=" + *it.Output
			}
		}
		if it.Subagent != "" {
			word = it.Subagent + "/" + word
		}
		words = append(words, word)
	}
	return strings.Join(words, " | ")
}

type prompt struct {
	ID   string `json:"id"`
	Text string `json:"text"`
}

type command struct {
	ID       int            `json:"id"`
	Client   string         `json:"client"`
	Protocol string         `json:"protocol"`
	Base     string         `json:"base"`
	Session  string         `json:"session"`
	Query    string         `json:"query,omitempty"`
	Token    string         `json:"token,omitempty"`
	Prompt   *prompt        `json:"prompt,omitempty"`
	Answers  map[string]any `json:"answers,omitempty"`
	Again    bool           `json:"again,omitempty"`
}

// user is one stock client, which keeps its messages from request to request.
type user struct {
	t   *testing.T
	rig *rig
	command
}

func (r *rig) user(t *testing.T, protocol, session string) *user {
	return &user{t, r, command{Client: fmt.Sprint(r.nextID()), Protocol: protocol, Base: r.served.HTTP, Session: session}}
}

type response struct {
	t        *testing.T
	once     sync.Once
	attached chan struct{}
	done     chan view
}

// start makes a request, and returns once the gateway has begun to answer it.
func (u *user) start(c command) *response {
	u.t.Helper()
	c.ID = u.rig.nextID()
	call := &response{t: u.t, attached: make(chan struct{}), done: make(chan view, 1)}
	u.rig.mu.Lock()
	u.rig.calls[c.ID] = call
	u.rig.mu.Unlock()
	testbed.Check(u.t, json.NewEncoder(u.rig.commands).Encode(c))
	select {
	case <-call.attached:
	case <-time.After(testbed.Patience):
		u.t.Fatal("the response did not begin")
	}
	return call
}

func (u *user) attach() *response { return u.start(u.command) }

// waiting makes the user wait for the next turn if there is none.
func (u *user) waiting() *user {
	u.Query = "?wait=1"
	return u
}

func (u *user) say(id, text string) *response {
	c := u.command
	c.Prompt = &prompt{id, text}
	return u.start(c)
}

func (u *user) answer(id string, payload any) *response {
	c := u.command
	c.Answers = map[string]any{id: payload}
	return u.start(c)
}

func (u *user) approve(id string, approved bool) *response {
	return u.answer(id, map[string]any{"approved": approved})
}

// outcome waits for the end of the response, however that is.
func (r *response) outcome() view {
	r.t.Helper()
	select {
	case v := <-r.done:
		return v
	case <-time.After(testbed.Patience):
		r.t.Fatal("the response did not end")
		return view{}
	}
}

// end is outcome for a response of which the client must not complain.
func (r *response) end() view {
	r.t.Helper()
	v := r.outcome()
	if v.Thrown != "" || len(v.Warnings) > 0 {
		r.t.Fatalf("the client threw %q and warned %q", v.Thrown, v.Warnings)
	}
	return v
}

// want checks how the response ended and what the client then holds.
func (r *response) want(ended, holds string) view {
	r.t.Helper()
	v := r.end()
	if v.Ended != ended || v.String() != holds {
		r.t.Fatalf("\n got %s (%s): %.2000s\nwant %s: %.2000s", v.Ended, v.Error, v, ended, holds)
	}
	return v
}

func (r *rig) publish(t *testing.T, session string, events ...*envelope.Event) {
	t.Helper()
	publisher, err := r.client.Publisher(session)
	testbed.Check(t, err)
	testbed.Check(t, publisher.Publish(t.Context(), events...))
	testbed.Check(t, publisher.Close(t.Context()))
}

// scene is one session of one protocol.
type scene struct {
	*testing.T
	*rig
	protocol, session string
}

// scenes runs a test for each protocol, in a session whose id needs escaping.
func (r *rig) scenes(t *testing.T, name string, test func(*scene)) {
	for _, protocol := range protocols {
		t.Run(name+"/"+protocol, func(t *testing.T) {
			t.Parallel()
			test(&scene{t, r, protocol, fmt.Sprintf("a/b %d", r.nextID())})
		})
	}
}

func (s *scene) user() *user { return s.rig.user(s.T, s.protocol, s.session) }

// emit publishes events written as `type key=value {payload}`, each in a message of its own.
func (s *scene) emit(lines ...string) {
	s.Helper()
	for _, line := range lines {
		head, payload, hasPayload := strings.Cut(line, "{")
		words := strings.Fields(head)
		event := map[string]any{"eventId": fmt.Sprint("e", s.nextID()), "type": words[0]}
		for _, word := range words[1:] {
			key, value, _ := strings.Cut(word, "=")
			event[key] = value
		}
		if hasPayload {
			event["payload"] = json.RawMessage("{" + payload)
		}
		data, err := json.Marshal(event)
		testbed.Check(s.T, err)
		_, err = s.client.Conn().Request(s.client.Namespace().Events(s.session), data, testbed.Patience)
		testbed.Check(s.T, err)
	}
}
