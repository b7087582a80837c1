package join

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
)

const (
	firstBackoff = 15 * time.Second
	maxBackoff   = time.Hour
	// MaxPostponement is how long a release may go undelivered. Its needs are sure to last twice that.
	MaxPostponement = Grace / 2
	// MaxReasonBytes keeps a wait within a write unit.
	MaxReasonBytes = 400
	markTries      = 5
)

// finish records how a send went. Its error is for the parcel's origin: a failed release is not
// one, as long as the sweeper will retry it.
func (r *run) finish(ctx context.Context, p *parcel) error {
	switch {
	case p.claim != nil && p.err == nil:
		return r.mark(ctx, p.claim, p.outcome.Kind)
	case p.claim != nil:
		return r.backOff(ctx, p.claim, p.err)
	case p.err == nil:
		r.cfg.Observe(Event{Kind: p.outcome.Kind, Ref: p.outcome.Ref})
	}
	return p.err
}

var finalStates = map[State]State{StateReleasing: StateReleased, StateExpiring: StateExpired, StateAbandoning: StateUndeliverable}

// mark ends a wait whose outcome was sent, even if its lease has passed to another: it was sent all the same.
func (r *run) mark(ctx context.Context, v *visit, kind Kind) error {
	w, marked, err := r.recordSent(ctx, v)
	// A send that goes unrecorded is repeated, so this write is worth more tries than any other.
	for try := 1; err != nil && try < markTries && ctx.Err() == nil; try++ {
		w, marked, err = r.recordSent(ctx, v)
	}
	if err != nil {
		if kind == Released {
			// The mark may have been applied with only its reply lost, and then nobody else would wake.
			r.queueWake(&wake{Subject: Ref{ID: w.ID, Type: w.Type}, Ready: 1, Keyed: w.Key != "", from: v.from})
		}
		return err
	}
	if marked {
		r.cfg.Observe(Event{Kind: kind, Ref: w.Ref, Waited: w.Claimed.Sub(w.Created)})
	}
	if kind == Released && (w.State == StateReleased || w.Key != "") {
		r.wakeFor(v.record, 0, 1, v.from)
	}
	return nil
}

func (r *run) recordSent(ctx context.Context, v *visit) (w Wait, marked bool, err error) {
	claimed := v.wait
	if claimed.State == StateReleasing {
		// Before the mark, so that a crash in between repeats it.
		if err := r.rank(ctx, v.record, readyPrefix); err != nil {
			return claimed, false, err
		}
	}
	return r.update(ctx, claimed, func(w *Wait) bool {
		ours := w.State == claimed.State && w.Generation == claimed.Generation
		if w.State = finalStates[claimed.State]; w.State == StateReleased {
			w.Reason = ""
		}
		return ours
	})
}

// backOff leaves a wait whose send failed for the sweeper, or gives up on its release.
// A dead letter is never given up on.
func (r *run) backOff(ctx context.Context, v *visit, cause error) error {
	claimed, now := v.wait, r.now()
	attempts := claimed.Attempts
	delay := min(firstBackoff<<min(attempts-1, 16), maxBackoff)
	later, isLater := errors.AsType[laterError](cause)
	if isLater || errors.Is(cause, errNoTime) {
		attempts, delay = attempts-1, later.after
	}
	if isLater && delay > MaxPostponement-now.Sub(claimed.Claimed) {
		cause = Never(fmt.Errorf("%w, which is over %d days after its needs were met", cause, MaxPostponement/(24*time.Hour)))
	}
	abandon := claimed.State == StateReleasing && (permanent(cause) || attempts >= r.cfg.Attempts)

	w, changed, err := r.update(ctx, claimed, func(w *Wait) bool {
		if w.Holder != claimed.Holder {
			return false
		}
		if w.State == StateReleasing {
			w.Reason = ClipReason(cause.Error())
		}
		if abandon {
			w.State, w.Attempts = StateAbandoning, 1
		} else {
			w.Attempts, w.Holder, w.LeaseEnd = attempts, 0, now.Add(delay)
		}
		w.Due = w.LeaseEnd
		return true
	})
	switch {
	case changed && abandon:
		v.wait = w
		r.post(&parcel{claim: v, from: v.from})
	case changed && !isLater:
		r.cfg.Observe(Event{Kind: Retried, Ref: w.Ref, Err: cause})
	}
	return err
}

// ClipReason cuts text to what a wait can keep as its reason.
func ClipReason(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), MaxReasonBytes)], "")
}
