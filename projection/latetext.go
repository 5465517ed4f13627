package projection

import (
	"cmp"
	"slices"
	"sort"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

// gapsToKeep bounds the gaps that are remembered of one message. A delta for an older one only counts in the timeline.
const gapsToKeep = 1024

// gapsRow says where deltas may be missing from the parts of one message, or from one scope's parts with no message id.
// It exists only for text that streamed while events were missing.
type gapsRow struct {
	rowstore.Meta `json:"-"`
	Name          string `json:"name"`
	Gaps          []gap  `json:"gaps,omitempty"`
	// Pieces is a tool's streamed arguments, while they fit its row. Since is the number of the event that added the second.
	Pieces []piece `json:"pieces,omitempty"`
	Since  int64   `json:"since,omitzero"`
}

// gap is the place of the sequences From to Through in a part's text.
type gap struct {
	Part    int64 `json:"part"` // its Order
	From    int64 `json:"from"`
	Through int64 `json:"through"`
	At      int   `json:"at,omitzero"`   // in bytes
	Page    int64 `json:"page,omitzero"` // the text after At is in later pages than this, or in the row
	// High and Low are the halves of surrogate pairs on either side of the gap. The text has filler at At for them.
	High rune `json:"high,omitzero"`
	Low  rune `json:"low,omitzero"`
}

func (g *gap) filler() string {
	if g.High == 0 && g.Low == 0 {
		return ""
	}
	return string(utf16.DecodeRune(g.High, g.Low))
}

type piece struct {
	Sequence int64  `json:"sequence,omitzero"`
	Text     string `json:"text"`
}

func (r *gapsRow) AppendKey(dst []byte) []byte { return rowstore.AppendKey(dst, gapsKey, r.Name) }
func (r *gapsRow) Revision() int64             { return 0 }
func (r *gapsRow) export(d *document, _ int64) { d.Fold.Gaps = append(d.Fold.Gaps, *r) }
func (r *gapsRow) Size() int {
	return 30 + len(r.Name) + 60*len(r.Gaps) + 30*len(r.Pieces) + min(len(r.Pieces), 1)*PreviewBytes
}

func (p *Projector) gapsOf(names ...string) *gapsRow {
	name := strconv.QuoteToASCII(keyOf(names...))
	return cmp.Or(rowstore.Find[*gapsRow](p.rows, gapsKey, name), &gapsRow{Name: name})
}

func (p *Projector) gapsOfPart(r *partRow) *gapsRow {
	return p.gapsOf(partClass(r.Type, r.Role), r.MessageID, r.scopeName.of(&r.Scope))
}

// markGap notes that deltas with these sequences belong at the present end of a part's text.
func (p *Projector) markGap(r *partRow, from, through int64) {
	row := p.gapsOfPart(r)
	g := gap{Part: r.Order, From: from, Through: through, At: r.TextFrom + len(r.Text), Page: p.rows.Pages, High: r.HalfRune}
	if r.HalfRune != 0 {
		r.noteLength()
		p.edit(r, func() { r.append([]byte(g.filler())) })
		r.HalfRune, r.reshaped = 0, true
	}
	row.Gaps = append(row.Gaps[max(len(row.Gaps)-gapsToKeep+1, 0):], g)
	p.rows.Put(row)
}

// forgetGaps is called when a part gets its whole text, which lacks nothing.
func (p *Projector) forgetGaps(r *partRow) {
	if p.seq.Gaps == 0 {
		return
	}
	if row := p.gapsOfPart(r); len(row.Gaps) > 0 {
		for i := range row.Gaps {
			if row.Gaps[i].Part == r.Order {
				row.Gaps[i].At = -1
			}
		}
		p.rows.Put(row)
	}
}

// lateDelta puts a late delta in its place, and reports whether any part had one for it.
func (p *Projector) lateDelta(class, messageID string) bool {
	c := &p.cur
	row, sequence := p.gapsOf(class, messageID, p.scopeName()), c.event.Sequence
	at := slices.IndexFunc(row.Gaps, func(g gap) bool { return g.From <= sequence && sequence <= g.Through })
	if at < 0 {
		return false
	}
	r := rowstore.Find[*partRow](p.rows, partKey, class, messageID, p.scopeName())
	if messageID == "" {
		r = rowstore.Find[*partRow](p.rows, partKey, strconv.FormatInt(row.Gaps[at].Part, 36))
	}
	if r == nil {
		return false
	}
	first := r.deltas.EventCount == 0
	r.noteLength()
	if p.countDelta(&r.deltas, r.Order); first {
		r.deltas.Status = entryStatuses[r.State]
	}
	r.reshaped = true
	p.rows.Put(r)
	// The attempt that it belongs to may have been withdrawn, or its text given whole.
	if r.Order == row.Gaps[at].Part && r.State != Retracted && row.Gaps[at].At >= 0 {
		p.fillGap(r, row, at, sequence, c.payload.Get("delta", "text"))
	}
	return true
}

// continueGap takes an in-order delta that starts with the second half of a character whose first half is, or may be,
// missing. It reports whether it did.
func (p *Projector) continueGap(r *partRow, delta jsonx.Value) bool {
	if low, _ := cutLowHalf(delta); low == 0 || r.HalfRune != 0 {
		return false
	}
	row := p.gapsOfPart(r)
	last := len(row.Gaps) - 1
	if last < 0 {
		return false
	}
	g := row.Gaps[last]
	if g.Part != r.Order || g.At < 0 || g.Low != 0 || g.At+len(g.filler()) != r.TextFrom+len(r.Text) {
		return false
	}
	low, rest := cutLowHalf(delta)
	p.rewrite(r, row, g.At, len(g.filler()), func() string {
		row.Gaps[last].Low = low
		return row.Gaps[last].filler() + string(joinDelta(rest, &r.HalfRune))
	})
	return true
}

// fillGap splits a gap around a delta.
func (p *Projector) fillGap(r *partRow, row *gapsRow, at int, sequence int64, delta jsonx.Value) {
	old := row.Gaps[at]
	before, after := old, old
	before.Through, after.From, after.High = sequence-1, sequence+1, 0
	before.Low, delta = cutLowHalf(delta)
	text := string(joinDelta(delta, &after.High))
	if text == "" && before.Low == 0 && after.High == 0 {
		return
	}
	text = before.filler() + text
	after.At += len(text)
	text += after.filler()
	p.rewrite(r, row, old.At, len(old.filler()), func() string {
		for i := at + 1; i < len(row.Gaps); i++ {
			if g := &row.Gaps[i]; g.Part == r.Order {
				g.At += len(text) - len(old.filler())
			}
		}
		kept := slices.DeleteFunc([]gap{before, after}, func(g gap) bool { return g.From > g.Through && (g.High == 0 || g.Low != 0) })
		row.Gaps = slices.Replace(row.Gaps, at, at+1, kept...)
		return text
	})
}

// rewrite replaces n bytes of a part's text with what change returns. First it brings the text after the part's gaps back
// from the pages, so its cost follows the text since the oldest gap, and not the session.
func (p *Projector) rewrite(r *partRow, row *gapsRow, at, n int, change func() string) {
	oldest := row.Gaps[slices.IndexFunc(row.Gaps, func(g gap) bool { return g.Part == r.Order && g.At >= 0 })]
	var paged []byte
	if oldest.At < r.TextFrom {
		p.rows.ReadPages(oldest.Page+1, func(record rowstore.Record) (more bool) {
			next := oldest.At + len(paged)
			if old, ok := record.(*partRow); ok && old.Order == r.Order && old.TextFrom <= next && next < old.TextFrom+len(old.Text) {
				paged = append(paged, old.Text[next-old.TextFrom:]...)
			}
			return oldest.At+len(paged) < r.TextFrom
		})
		if p.rows.Err() != nil {
			return
		}
		r.Text, r.TextFrom = string(paged[:r.TextFrom-oldest.At])+r.Text, oldest.At
	}
	p.edit(r, func() { r.Text = r.Text[:at-r.TextFrom] + change() + r.Text[at+n-r.TextFrom:] })
	r.buffer, r.grewFrom, r.reshaped = nil, 0, true
	for i := range row.Gaps {
		if row.Gaps[i].Part == r.Order {
			row.Gaps[i].Page = p.rows.Pages
		}
	}
	p.rows.Put(row)
}

// cutLowHalf takes the second half of a surrogate pair off the start of a JSON string.
func cutLowHalf(delta jsonx.Value) (low rune, rest jsonx.Value) {
	if delta.IsString() {
		if low = escapedUnit(delta[1:]); utf16.DecodeRune(0xD800, low) != utf8.RuneError {
			return low, append(jsonx.Value(`"`), delta[1+escapeBytes:]...)
		}
	}
	return 0, delta
}

// orderInput is appendInput for a session in which events are or were missing. It keeps the arguments by sequence.
func (p *Projector) orderInput(r *toolRow, delta []byte, restart bool) {
	c, ref := &p.cur, rowID(sourceInput, r.Order)
	if r.InputRef != "" {
		if source := rowstore.Find[*sourceRow](p.rows, sourceKey, ref); c.late && source != nil && source.Streamed {
			source.LastLate = p.nextRev()
			p.rows.Put(source)
		}
		return
	}
	row := p.gapsOf(ref)
	if restart || len(row.Pieces) == 0 {
		row.Pieces, row.Since = []piece{{Text: r.InputPreview + string(r.Input)}}, p.nextRev()
	}
	added := piece{max(c.event.Sequence, row.Pieces[len(row.Pieces)-1].Sequence), string(delta)}
	if c.late {
		added.Sequence = c.event.Sequence
	}
	at := sort.Search(len(row.Pieces), func(i int) bool { return row.Pieces[i].Sequence > added.Sequence })
	row.Pieces = slices.Insert(row.Pieces, at, added)
	var text strings.Builder
	for _, piece := range row.Pieces {
		text.WriteString(piece.Text)
	}
	if p.showInput(r, text.String(), Source{Number: row.Since, Start: row.Pieces[0].Text, LastLate: p.nextRev()}); r.InputRef != "" {
		row.Pieces = nil
	}
	p.rows.Put(row)
}
