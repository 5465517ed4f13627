package projection

import (
	"strconv"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// arrival is an event with what the log knows of it.
type arrival struct {
	event    *envelope.Event
	id       string
	position envelope.Position
	loggedAt time.Time
}

// receive decides whether and when an event applies: by its epoch, then its identity, then its sequence.
func (p *Projector) receive(e *envelope.Event, position envelope.Position, loggedAt time.Time) {
	if !e.LoggedAt.IsZero() {
		loggedAt = e.LoggedAt
	}
	a := &arrival{e, e.EventID, position, loggedAt}
	p.loadTracked()
	switch {
	case e.Type == envelope.Invalid:
		p.receiveInvalid(a)
		return
	case e.Type != envelope.ModelDelta && envelope.IsControl(e.Type):
		p.receiveControl(a)
		return
	}
	epoch := p.epochOf(e)
	if a.id == "" {
		a.id = implicitID(epoch, e)
	}
	if epoch != p.core.EpochLabel {
		if p.replaced(epoch) {
			if p.knownID(a.id) {
				p.skip(a, Duplicate)
			} else {
				p.skip(a, Fenced)
			}
			return
		}
		p.openEpoch(epoch)
	}
	s := p.stream(epoch, e.RuntimeID)
	if !p.newID(a.id) {
		p.skip(a, Duplicate)
		p.fill(s, e)
		return
	}
	p.renew(s, loggedAt)
	p.order(s, a)
}

func (p *Projector) epochOf(e *envelope.Event) envelope.Epoch {
	if e.Epoch.IsZero() {
		return p.core.EpochLabel
	}
	return e.Epoch
}

// epochName tells the label "1" from the number 1.
func epochName(epoch envelope.Epoch) string {
	if _, numbered := epoch.Number(); numbered || epoch.IsZero() {
		return epoch.String()
	}
	return "'" + epoch.String()
}

// implicitID is the identity of an event that has no id. It has the form of a counted one.
func implicitID(epoch envelope.Epoch, e *envelope.Event) string {
	return epochName(epoch) + "/" + e.RuntimeID + "#" + strconv.FormatInt(e.Sequence, 10)
}

// replaced reports whether an epoch that is not the current one lies in the past.
func (p *Projector) replaced(epoch envelope.Epoch) bool {
	if n, numbered := epoch.Number(); numbered {
		return n < p.core.NextNumber
	}
	return p.hasSeen(seenEpoch, epoch.String())
}

func (p *Projector) openEpoch(epoch envelope.Epoch) {
	p.giveUpAll()
	p.settleEpoch()
	if n, numbered := epoch.Number(); numbered {
		p.core.NextNumber = n + 1
	} else {
		p.see(seenEpoch, epoch.String())
	}
	p.core.Epoch++
	p.core.EpochLabel = epoch
}

func (p *Projector) receiveInvalid(a *arrival) {
	e := a.event
	if a.id != "" && !p.newID(a.id) {
		p.skip(a, Duplicate)
	} else {
		p.cur.reset()
		p.cur.at = a.loggedAt
		p.core.Invalid++
		p.core.Degraded = true
		p.fault(codeInvalidEvent, "Invalid event", e.Detail).Position = a.position
		p.observe(a, Invalid, e.Detail)
	}
	// It opens no epoch, but may fill a sequence of one that the next event will open.
	if epoch := p.epochOf(e); e.Sequenced() && (epoch == p.core.EpochLabel || !p.replaced(epoch)) {
		p.fill(p.stream(epoch, e.RuntimeID), e)
	}
}

// skip counts an event that changes no view.
func (p *Projector) skip(a *arrival, verdict Verdict) {
	switch verdict {
	case Duplicate:
		p.core.Duplicates++
		p.observe(a, verdict, "an event with this identity came before")
	case Fenced:
		p.core.Fenced++
		p.observe(a, verdict, "its epoch has been replaced")
	default:
		p.core.Late++
		p.observe(a, verdict, "it is a delta, and its hole had been given up")
	}
}

// observe reports the outcome, with whatever the event's handler has put into it.
func (p *Projector) observe(a *arrival, verdict Verdict, reason string) {
	o := &p.outcome
	if p.options.Observe != nil && p.err == nil {
		o.Event, o.EventID, o.Position, o.LoggedAt, o.Verdict, o.Reason = a.event, a.id, a.position, a.loggedAt, verdict, reason
		o.Number, o.Epoch = p.core.Count, p.core.Epoch
		p.options.Observe(o)
	}
	o.TurnID, o.Action, o.Inbox, o.ArgumentsOf, o.Arguments, o.Ended = "", nil, nil, 0, nil, 0
}

// counter stands for the ids <Prefix>#1 to <Prefix>#<Through>.
type counter struct {
	Prefix  string `json:"prefix"`
	Through int64  `json:"through"`
	// Strays says that ids beyond Through have come out of turn, and are in the set of seen ids.
	Strays bool  `json:"strays,omitzero"`
	Rev    int64 `json:"rev"`
}

type counterRow struct {
	plain
	counter
}

func (r *counterRow) key() string { return keyOf(counterKey, r.Prefix) }
func (r *counterRow) weight() int { return 40 + len(r.Prefix) }
func (r *counterRow) rev() int64  { return r.Rev }
func (r *counterRow) export(d *document, _ int64) {
	d.Fold.Counters = append(d.Fold.Counters, r.counter)
}

// counterOf returns the counter and the number of an id of the form <prefix>#<n>, and 0 for any other.
func (p *Projector) counterOf(id string) (*counterRow, int64) {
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
	c := p.recent.counter
	if c == nil || c.Prefix != id[:cut] {
		if c = find[*counterRow](&p.table, counterKey, id[:cut]); c == nil {
			c = &counterRow{counter: counter{Prefix: id[:cut]}}
		}
		p.recent.counter = c
	}
	return c, n
}

func (p *Projector) knownID(id string) bool {
	if c, n := p.counterOf(id); c != nil && n <= c.Through {
		return true
	}
	return p.hasSeen(seenEvent, id)
}

// newID records an event's id, and reports whether this is its first time.
func (p *Projector) newID(id string) bool {
	c, n := p.counterOf(id)
	if c == nil {
		return p.see(seenEvent, id)
	}
	if n <= c.Through {
		return false
	}
	if c.Rev = p.core.Count + 1; c.filedAs == "" {
		p.file(c)
	}
	p.keep(c)
	if n > c.Through+1 {
		c.Strays = true
		return p.see(seenEvent, id)
	}
	c.Through = n
	return !c.Strays || !p.hasSeen(seenEvent, id)
}
