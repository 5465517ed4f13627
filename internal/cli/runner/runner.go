// Package runner drives agents that know nothing of agentfold. It is behind "agentfold run", and behind the two ends of
// the pipe "agentfold inbox | claude | agentfold publish". Package adapter reads what an agent prints; this package
// claims the agent's work, and writes to it.
package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentfold/agentfold/internal/base/syncx"
	"github.com/agentfold/agentfold/internal/write/pool"
)

// Options describe one replica.
type Options struct {
	pool.Options
	Format string
	// Command is started for each session that has work. The format "agui" has an AgentURL in its place.
	Command     []string
	AgentURL    string
	AgentHeader http.Header
	// Idle is how long a command is kept after its last work. Drain is how long turns get to finish at the end.
	Idle, Drain time.Duration
	Log         *slog.Logger
}

const formatAGUI = "agui"

// Formats lists the formats that Run can drive.
func Formats() []string {
	return slices.Sorted(slices.Values(append(slices.Collect(maps.Keys(protocols)), formatAGUI)))
}

// Check returns what is wrong with the options, in the words of the command's flags.
func (o *Options) Check() error {
	switch {
	case !slices.Contains(Formats(), o.Format):
		return fmt.Errorf("--format must be one of %s", strings.Join(Formats(), ", "))
	case o.Concurrency < 1 || o.MaxAttempts < 1:
		return errors.New("--concurrency and --max-attempts must be at least 1")
	case o.Lease < time.Second:
		return errors.New("--lease must be at least 1s")
	case o.Idle < 0 || o.Drain < 0:
		return errors.New("--idle and --drain cannot be negative")
	case o.Format == formatAGUI && len(o.Command) > 0:
		return errors.New("--format agui takes an --agent-url, and no command")
	case o.Format == formatAGUI:
		return checkAgentURL(o.AgentURL)
	case o.AgentURL != "" || len(o.AgentHeader) > 0:
		return errors.New("--agent-url and --agent-header need --format agui")
	case len(o.Command) == 0:
		return errors.New(`give the agent's command after "--"`)
	}
	_, err := exec.LookPath(o.Command[0])
	return err
}

// replica is one call of Run.
type replica struct {
	Options
	backend  Backend
	watchdog *watchdog
	// servesMany is set once a command has printed something for its second prompt.
	servesMany atomic.Bool

	mu       sync.Mutex
	sessions []*session // those that take up a place, oldest first
}

// Run serves the sessions of a scope. When ctx ends it takes no more work, lets the running turns finish within Drain,
// stops its commands, and returns ctx's cause.
func Run(ctx context.Context, backend Backend, o Options) (err error) {
	r := &replica{Options: o, backend: backend}
	if len(o.Command) > 0 {
		if r.watchdog, err = startWatchdog(); err != nil {
			return err
		}
		defer r.watchdog.close()
	}
	turns, release := syncx.Linger(ctx, o.Drain)
	defer release()
	defer context.AfterFunc(ctx, func() { o.Log.Info("draining: taking no more work") })()
	return backend.Serve(ctx, o.Options, func(claim *pool.Claim) {
		log := o.Log.With("session", claim.Item.SessionID)
		if err := r.serve(turns, ctx, claim, log); err != nil {
			log.Warn("stopped serving the session", "cause", err)
		}
	})
}

// serve holds a session from a claim until it is idle or lost. The session takes further prompts until claiming ends.
func (r *replica) serve(ctx, claiming context.Context, claim *pool.Claim, log *slog.Logger) error {
	ctx, lose := context.WithCancelCause(ctx)
	defer lose(nil)
	out, err := newOutput(ctx, r.backend, claim, lose)
	if err != nil {
		return err
	}
	s := &session{replica: r, id: claim.Item.SessionID, log: log, out: out, done: make(chan struct{})}
	s.claiming, s.retire = context.WithCancel(claiming)
	defer s.retire()
	out.begin(&claim.Item)

	r.mu.Lock()
	earlier := slices.Clone(r.sessions)
	r.sessions = append(r.sessions, s)
	r.mu.Unlock()
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.sessions = slices.DeleteFunc(r.sessions, func(other *session) bool { return other == s })
		close(s.done)
	}()
	r.makeRoom()
	for _, other := range earlier {
		if other.id == s.id { // this claim has fenced it, but its command may still be saving what the next one resumes
			other.out.lose(pool.Fenced(s.id))
			<-other.done
		}
	}
	err = s.run(ctx, claim)
	return cmp.Or(err, out.close())
}

// makeRoom retires an idle session if all places are taken, so that an idle command never keeps a prompt waiting.
func (r *replica) makeRoom() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.sessions) < r.Concurrency || len(r.Scope.Sessions) == 1 {
		return
	}
	if i := slices.IndexFunc(r.sessions, func(s *session) bool { return !s.out.working() }); i >= 0 {
		r.sessions[i].retire()
	}
}
