package sequencer

import (
	"fmt"
	"strconv"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

// admit decides whether and when an event applies: by its epoch, then its identity, then its sequence.
func (s *Sequencer) admit(e *envelope.Event, position envelope.Position, loggedAt time.Time) {
	if s.ImportedAt = e.LoggedAt; !e.LoggedAt.IsZero() {
		loggedAt = e.LoggedAt
	}
	a := &s.arrival
	a.Event, a.ID, a.Position, a.LoggedAt, a.Claim, a.Late = e, e.EventID, position, loggedAt, "", false
	s.start()
	epoch := e.Epoch
	if epoch.IsZero() {
		epoch = s.EpochLabel
	}
	if s.Fence != "" && !e.LoggedAt.IsZero() && epoch.String() == s.Fence { // an export brings the deleted epoch back
		s.Fence = ""
	}
	switch {
	case e.Type == envelope.Invalid:
		s.admitInvalid(a, epoch)
		return
	case e.Type != envelope.ModelDelta && envelope.IsControl(e.Type):
		s.admitControl(a, epoch)
		return
	case envelope.IsClaim(e.Type):
		s.admitClaim(a, epoch)
		return
	case e.Type == envelope.FileStored && !e.Sequenced():
		s.observe(a, Silent, "")
		return
	}
	if a.ID == "" {
		a.ID = implicitID(epoch, e)
	}
	if epoch != s.EpochLabel {
		if s.replaced(epoch) {
			s.fence(a)
			return
		}
		s.openEpoch(epoch)
	}
	st := s.editStream(epoch, e.RuntimeID)
	if !s.recordID(a.ID) {
		s.duplicate(a)
		s.useUp(st, e.Sequence)
		return
	}
	if loggedAt.After(st.LastSeen) { // any event renews the lease
		st.LastSeen = loggedAt
	}
	s.order(st, a)
}

// start loads the row store before the first input, so that a damaged page fails that call and not a later save.
func (s *Sequencer) start() {
	if !s.started {
		s.started = true
		s.rows.Load()
	}
}

func (s *Sequencer) admitInvalid(a *Arrival, epoch envelope.Epoch) {
	e := a.Event
	if a.ID != "" && !s.recordID(a.ID) {
		s.duplicate(a)
	} else {
		s.Invalid++
		s.Degraded = true
		s.report(Fault{Code: "invalid_event", Title: "Invalid event", Detail: e.Detail, At: a.LoggedAt, Position: a.Position})
		s.observe(a, Invalid, e.Detail)
	}
	// It opens no epoch, but it may use up a sequence number of one that the next event will open.
	if e.Sequenced() && (epoch == s.EpochLabel || !s.replaced(epoch)) {
		s.useUp(s.editStream(epoch, e.RuntimeID), e.Sequence)
	}
}

// admitControl takes an event of a person, an operator or a worker. It belongs to no runtime and waits for none.
func (s *Sequencer) admitControl(a *Arrival, epoch envelope.Epoch) {
	e := a.Event
	if e.Type == envelope.ClockTick { // it needs no identity, since a repeated one is harmless
		s.tick(a.LoggedAt)
		s.observe(a, Silent, "")
		return
	}
	if a.ID == "" {
		a.ID = e.Type + "/" + implicitID(epoch, e)
	}
	deleted := s.DeletedAt != 0 && e.LoggedAt.IsZero() && s.rows.Seen(seenEvent, deletedPrompt+a.ID)
	if deleted || !s.rows.See(seenEvent, a.ID) {
		s.duplicate(a)
		return
	}
	if a.Total = nil; !s.prepare(a) {
		return
	}
	switch reason := s.refusal(a); {
	case reason != "":
		s.observe(a, Refused, reason)
	case e.Type == envelope.SessionDeleted:
		s.delete(a)
	default:
		s.accept(a)
	}
}

// refusal says why a control event does not apply, or returns "".
func (s *Sequencer) refusal(a *Arrival) string {
	switch {
	case len(a.Event.Payload) > envelope.MaxInputBytes:
		return fmt.Sprintf("it is larger than the limit of %d KiB", envelope.MaxInputBytes>>10)
	case a.Event.Type == envelope.SessionDeleted:
		// A fold that starts at the deletion, since all before it was purged, has counted nothing.
		if count, given := a.Payload.Get("ifEventCount").Int(); given && s.Count != count && s.Count != 0 {
			return "the session has gone on"
		}
	case s.reducer.Refuse != nil:
		return s.reducer.Refuse(a)
	}
	return ""
}

// deletedPrompt sets the ids of deleted prompts apart from those of events that came: an export may bring them back.
const deletedPrompt = "\x00deleted "

// delete forgets all but the deletion itself and the epoch that it fences, whose runtime may still be publishing.
func (s *Sequencer) delete(a *Arrival) {
	s.Reset()
	s.DeletedAt = max(a.Position.Seq, 1)
	s.rows.See(seenEvent, a.ID)
	s.Fence = a.Payload.Text("fence")
	for _, id := range a.Payload.Get("prompts").Items() { // so that a client's retry cannot bring one back
		s.rows.See(seenEvent, deletedPrompt+id.Text())
	}
	if s.reducer.Deleted != nil {
		s.reducer.Deleted()
	}
	s.observe(a, Silent, "")
}

func (s *Sequencer) duplicate(a *Arrival) {
	s.Duplicates++
	s.observe(a, Duplicate, "an event with this identity came before")
}

// fence drops an event of a replaced epoch. One that came before, while its epoch was current, is only a duplicate.
func (s *Sequencer) fence(a *Arrival) {
	if c, n := s.counterOf(a.ID); c != nil && n <= c.Through || s.rows.Seen(seenEvent, a.ID) {
		s.duplicate(a)
		return
	}
	s.Fenced++
	s.observe(a, Fenced, "its epoch has been replaced")
}

// epochName tells the label "1" from the number 1.
func epochName(epoch envelope.Epoch) string {
	if _, numbered := epoch.Number(); numbered || epoch.IsZero() {
		return epoch.String()
	}
	return "'" + epoch.String()
}

// Seen reports whether a control event with an id has come.
func (s *Sequencer) Seen(id string) bool {
	return s.rows.Seen(seenEvent, id) || s.DeletedAt != 0 && s.rows.Seen(seenEvent, deletedPrompt+id)
}

// Replaced reports whether the events of an epoch are fenced.
func (s *Sequencer) Replaced(epoch envelope.Epoch) bool {
	return !epoch.IsZero() && epoch != s.EpochLabel && s.replaced(epoch)
}

// replaced reports whether an epoch that is not the current one lies in the past.
func (s *Sequencer) replaced(epoch envelope.Epoch) bool {
	if n, numbered := epoch.Number(); numbered {
		return n < s.NextNumber
	}
	return s.Fence != "" && epoch.String() == s.Fence || s.rows.Seen(seenEpoch, epoch.String())
}

func (s *Sequencer) openEpoch(epoch envelope.Epoch) {
	s.GiveUpHoles()
	s.Gaps, s.GapsLost, s.OnlyGaps = 0, s.GapsLost || s.Gaps > 0, false
	for _, st := range s.watchedStreams() {
		st.Working, st.Lost = false, false
		s.rows.Put(st)
	}
	if s.Lost = 0; s.reducer.EpochEnded != nil {
		s.reducer.EpochEnded()
	}
	if n, numbered := epoch.Number(); numbered {
		s.NextNumber = n + 1
	} else {
		s.rows.See(seenEpoch, epoch.String())
	}
	s.Epoch++
	s.EpochLabel = epoch
}

// implicitID is the identity of an event that has no id. It has the form <prefix>#<n>, so a counter covers it.
func implicitID(epoch envelope.Epoch, e *envelope.Event) string {
	return epochName(epoch) + "/" + e.RuntimeID + "#" + strconv.FormatInt(e.Sequence, 10)
}

// counterOf returns the counter and the number of an id of the form <prefix>#<n>, and nil for any other.
func (s *Sequencer) counterOf(id string) (*counter, int64) {
	cut := len(id) - 1
	for cut > 0 && id[cut]-'0' <= 9 {
		cut--
	}
	if id[cut] != '#' || cut == len(id)-1 || id[cut+1] == '0' {
		return nil, 0
	}
	n, counted := jsonx.Digits(id[cut+1:])
	if !counted {
		return nil, 0
	}
	if s.lastCounter == nil || s.lastCounter.Prefix != id[:cut] {
		if s.lastCounter = rowstore.Find[*counter](s.rows, counterKey, id[:cut]); s.lastCounter == nil {
			s.lastCounter = &counter{Prefix: id[:cut]}
		}
	}
	return s.lastCounter, n
}

// recordID remembers an event's id, and reports whether it is new.
func (s *Sequencer) recordID(id string) bool {
	c, n := s.counterOf(id)
	if c == nil {
		return s.rows.See(seenEvent, id)
	}
	if n <= c.Through {
		return false
	}
	c.Rev = s.Count + 1
	if s.rows.Put(c); n > c.Through+1 {
		c.Strays = true
		return s.rows.See(seenEvent, id)
	}
	c.Through = n
	return !c.Strays || !s.rows.Seen(seenEvent, id)
}
