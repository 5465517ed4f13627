package envelope

import "time"

// The verdicts on a claim.
const (
	ClaimWon    = "won"
	ClaimTaken  = "taken"  // the work was claimed by another, cancelled or deleted
	ClaimBusy   = "busy"   // the work still waits, but the session is not free for it
	ClaimFenced = "fenced" // the claim's epoch has been replaced
)

// What a prompt does if its session has a turn that is running, waiting or queued.
const (
	IfBusyQueue     = "queue"
	IfBusyInterrupt = "interrupt"
	IfBusyReject    = "reject"
)

// IsClaim reports whether the type is one with which a runtime asks for a turn or a session.
func IsClaim(eventType string) bool { return eventType == TurnClaimed || eventType == SessionClaimed }

// Notice is what a worker announces to a session's runtimes: which epoch was current at a place in the log, and the
// verdict on the claim that was there, if any.
type Notice struct {
	Epoch      int64  `json:"epoch"`
	EpochLabel Epoch  `json:"epochLabel"`
	Seq        uint64 `json:"seq"`
	Claim      string `json:"claim,omitempty"` // the claim's event id
	Verdict    string `json:"verdict,omitempty"`
}

// Offer describes the work in a session that waits for a runtime.
type Offer struct {
	SessionID string `json:"sessionId"`
	// Waiting counts the prompts, and the answers to durable requests. Since is when the oldest was logged.
	Waiting int       `json:"waiting"`
	Since   time.Time `json:"since,omitzero"`
	// Item is the one for which a new runtime's claim wins if it directly follows AsOf. It is nil while the session is busy.
	Item *InboxItem `json:"item,omitempty"`
	// Held says that an idle runtime still has its lease on the session, and may be about to claim the item.
	Held bool `json:"held,omitzero"`
	// AsOf is how far the log had been folded.
	AsOf Position `json:"asOf"`
}

// EpochState says which epoch a session had at a place in its log.
type EpochState struct {
	Epoch Epoch  `json:"epoch,omitzero"` // zero if no runtime has named one
	Seq   uint64 `json:"seq"`
	// Sequence is how far the runtime whose id is the epoch's label has counted its events.
	Sequence int64 `json:"sequence"`
}
