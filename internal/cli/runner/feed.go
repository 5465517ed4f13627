package runner

import (
	"context"
	"errors"
	"sync"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/write/pool"
)

// errRewound means that an agent remembers turns that its session has withdrawn, so it must take no further prompt.
var errRewound = errors.New("the session was rewound, and the agent that is running still remembers what was withdrawn")

// feed chooses the items of a session's inbox that are for one runtime: each prompt once its claim has won, and the
// answers and cancels for its own work. claimPrompts and listen run side by side.
type feed struct {
	backend Backend
	session string
	runtime pool.Runtime
	deliver func(*envelope.InboxItem) // is never called concurrently

	mu          sync.Mutex
	turns       map[string]bool     // all that it has claimed
	current     string              // the last of them
	claiming    string              // the turn whose verdict is awaited
	earlyCancel *envelope.InboxItem // a cancel of that turn that came before the verdict
	rewinds     int64               // the session's count of rewinds at the first prompt
	rewound     bool
}

func newFeed(backend Backend, session string, runtime pool.Runtime, deliver func(*envelope.InboxItem)) *feed {
	runtime.Serial = true // a prompt stays in the session's queue, where it can be cancelled, until the agent is free
	return &feed{backend: backend, session: session, runtime: runtime, deliver: deliver, turns: map[string]bool{}}
}

// claimed notes a turn that the runtime has won.
func (f *feed) claimed(item *envelope.InboxItem) {
	if f.current == "" {
		f.rewinds = item.Rewind.Count
	}
	f.turns[item.TurnID], f.current = true, item.TurnID
}

// noteRewind needs the lock.
func (f *feed) noteRewind(item *envelope.InboxItem) {
	f.rewound = f.rewound || f.current != "" && item.Rewind.Count > f.rewinds
}

// claimPrompts claims the prompts that wait, in order, and delivers those that it wins. It calls ready before each claim.
func (f *feed) claimPrompts(ctx context.Context, options envelope.InboxOptions, ready func(*envelope.InboxItem) error) error {
	for item, err := range f.backend.Inbox(ctx, f.session, options) {
		if err == nil && item.Kind == envelope.InboxPrompt {
			if err = ready(&item); err == nil {
				err = f.claim(ctx, item)
			}
		}
		if err != nil && !errors.Is(err, pool.ErrTaken) {
			return err
		}
	}
	return nil
}

func (f *feed) claim(ctx context.Context, item envelope.InboxItem) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.noteRewind(&item); f.rewound {
		return errRewound
	}
	f.claiming, f.earlyCancel = item.TurnID, nil
	f.mu.Unlock()
	claim, err := f.backend.AwaitClaim(ctx, f.runtime, item)
	f.mu.Lock()
	if f.claiming = ""; err != nil {
		return err
	}
	f.claimed(&claim.Item)
	f.deliver(&claim.Item)
	if f.earlyCancel != nil && f.earlyCancel.Seq > item.Seq { // an earlier one was for an earlier attempt
		f.deliver(f.earlyCancel)
	}
	return nil
}

// listen delivers the answers and cancels that the session accepts after a sequence of its log. It returns
// pool.ErrFenced once the runtime has been replaced.
func (f *feed) listen(ctx context.Context, after uint64) error {
	return f.backend.Listen(ctx, f.session, f.runtime.Epoch, after, func(item envelope.InboxItem) {
		f.mu.Lock()
		defer f.mu.Unlock()
		switch f.noteRewind(&item); {
		case item.Kind == envelope.InboxCancel && item.Background:
			f.deliver(&item)
		case item.RuntimeID != f.runtime.ID: // such as the cancel of a queued prompt
		case item.Kind == envelope.InboxAnswer:
			f.deliver(&item)
		case item.Kind != envelope.InboxCancel:
		case item.TurnID == f.claiming:
			f.earlyCancel = &item
		case item.TurnID == f.current || !f.turns[item.TurnID]: // an agent may also start turns of its own
			f.deliver(&item)
		}
	})
}
