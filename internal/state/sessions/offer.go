package sessions

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/storage/store"
)

// offerState keeps a session's stored offer in step with its fold. A session in which nothing waits has no offer, so
// the stream of offers is as small as the work that waits.
type offerState struct {
	written  offerKey // what is stored, or should be going by the stored head
	known    bool     // this writer has read or written the stored offer
	revision uint64   // of that
	// claimed says that a claim has been decided since. Its sender has used up the delivery of the offer, so the offer
	// is written again even if it is the same. That also replaces one that a deposed worker wrote late.
	claimed bool
}

// offerKey tells one offer from another.
type offerKey struct {
	waiting, attempt int
	since            int64
	item             string
	held             bool
}

func keyOfOffer(o envelope.Offer) offerKey {
	if o.Waiting == 0 {
		return offerKey{}
	}
	key := offerKey{waiting: o.Waiting, since: o.Since.UnixNano(), held: o.Held}
	if o.Item != nil {
		key.item, key.attempt = o.Item.ID, o.Item.Attempt
	}
	return key
}

func (w *Writer) assumeOffer() error {
	offer, err := w.projector.Offer()
	w.offer.written = keyOfOffer(offer)
	return damaged(err)
}

func (w *Writer) offerChanged() bool {
	offer, err := w.projector.Offer()
	return err != nil || keyOfOffer(offer) != w.offer.written
}

// writeOffer stores or removes the session's offer, unless a writer that has folded further was first.
func (w *Writer) writeOffer(ctx context.Context) error {
	w.ctx = ctx
	offer, err := w.projector.Offer()
	if err != nil {
		return damaged(err)
	}
	s, key := &w.offer, keyOfOffer(offer)
	// A new writer checks an offer that should be there, and a rebuild does not know what should be.
	if key == s.written && !s.claimed && (s.known || offer.Waiting == 0 && w.rebuild == nil) {
		return nil
	}
	offer.SessionID, offer.AsOf = w.id, w.head.Log.Last()
	// The first prompt of an idle session is what a person waits for, so it is offered without a read.
	read := !s.known && (s.written != offerKey{} || offer.Waiting == 0)
	for {
		if err = w.replaceOffer(ctx, offer, read); !errors.Is(err, store.ErrConflict) {
			break
		}
		read = true
	}
	if errors.Is(err, store.ErrNotSetUp) { // the worker that creates the stream visits every session
		return nil
	} else if err != nil {
		return fmt.Errorf("writing the offer: %w", err)
	}
	if s.written, s.claimed = key, false; offer.Item != nil && w.hooks.Offered != nil {
		w.hooks.Offered()
	}
	return nil
}

// restoreOffer writes the offer of the stored head, after this writer has written its own and then lost the head. Its own
// might hold a prompt that has been deleted. If this fails too, the next claim corrects the offer.
func (w *Writer) restoreOffer(ctx context.Context) {
	if winner, err := Resume(ctx, w.st, w.id, Hooks{}); err == nil {
		winner.offer.claimed = true
		_ = winner.writeOffer(ctx)
	}
}

func (w *Writer) replaceOffer(ctx context.Context, offer envelope.Offer, read bool) (err error) {
	s, key := &w.offer, strings.TrimPrefix(w.st.NS.Offer(w.id), w.st.NS.OfferPrefix())
	if read {
		data, revision, err := w.st.Offers.Get(ctx, key)
		if s.revision = revision; err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
		var stored envelope.Offer
		if jsonx.Unmarshal(data, &stored) == nil && stored.AsOf.Seq > offer.AsOf.Seq && stored.AsOf.Time.After(offer.AsOf.Time) {
			s.known, s.revision = false, 0
			return nil
		}
	}
	if offer.Waiting > 0 {
		s.revision, err = w.st.Offers.Update(ctx, key, jsonx.Must(&offer), s.revision)
	} else if s.revision > 0 {
		err = w.st.Purge(ctx, w.st.Offers.Stream, w.st.NS.Offer(w.id), s.revision+1)
		s.revision = 0
	}
	s.known = err == nil
	return err
}
