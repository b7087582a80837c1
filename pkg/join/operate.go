package join

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// DeferredType is the type of every deferred or scheduled message. No other may have it, or need it.
const DeferredType = "layover:deferred"

// ErrNoWait is the error for a message that has no wait: it has not come, is only stored, or is past its TTL.
var ErrNoWait = errors.New("there is no such wait")

// NotWaitingError is the error for a wait whose outcome is already decided.
type NotWaitingError struct{ State State }

func (e NotWaitingError) Error() string { return fmt.Sprintf("it is already %s", e.State) }

func notWaiting(w *Wait) error {
	switch w.State {
	case StateWaiting:
		return nil
	case "":
		return ErrNoWait
	default:
		return NotWaitingError{w.State}
	}
}

// Admit takes in entries as [Engine.Ingest] does messages, but with no rules, and returns one
// result for each. After an error the entry may be stored without its wait: admit it again.
func (e *Engine) Admit(ctx context.Context, entries ...Entry) []error {
	r := e.newRun(ctx)
	arrivals := make([]*arrival, len(entries))
	for i, entry := range entries {
		arrivals[i] = &arrival{Entry: entry, from: origins{new(origin)}}
	}
	r.admit(ctx, arrivals)
	r.drain(ctx)
	errs := make([]error, len(entries))
	for i, a := range arrivals {
		errs[i] = a.from[0].err
	}
	return errs
}

// Force ends a waiting wait now, as a deadline with this policy would, and returns the wait as that
// left it. If something else ended it first, the error is a [NotWaitingError]. check, if set, may
// veto the state that it is shown; the wait does not change between the two.
func (e *Engine) Force(ctx context.Context, ref Ref, policy Policy, reason string, check func(Wait) error) (Wait, error) {
	return e.visitOne(ctx, ref, func(r *run, v *visit) (err error) {
		for done := false; !done && err == nil; {
			if err = notWaiting(&v.wait); err == nil && check != nil {
				err = check(v.wait)
			}
			if err == nil {
				v.wait.Reason = reason
				done, err = r.timeOut(ctx, v, policy)
			}
		}
		return err
	})
}

// Settle does for one wait what the sweeper would, due or not, and returns the wait as that left it.
func (e *Engine) Settle(ctx context.Context, ref Ref) (Wait, error) {
	return e.visitOne(ctx, ref, func(r *run, v *visit) error {
		v.sweeping = true
		return r.step(ctx, v)
	})
}

func (e *Engine) visitOne(ctx context.Context, ref Ref, do func(*run, *visit) error) (Wait, error) {
	w, err := e.Wait(ctx, ref)
	if err != nil {
		return w, err
	}
	r, from := e.newSweep(ctx), origins{new(origin)}
	r.wave(ctx, 1, func(int) { r.fail(from, do(r, &visit{wait: w, from: from})) })
	r.drain(ctx)
	w, err = e.Wait(ctx, ref)
	return w, errors.Join(from[0].err, err)
}

// Amend changes a waiting wait by compare-and-swap, calling change again whenever it loses a race.
// change may set the deadline and its policy, Held, Queue, the lease and the note, or close the wait.
// The message and its listings are kept long enough for the new deadline and lease.
func (e *Engine) Amend(ctx context.Context, ref Ref, change func(w *Wait, now time.Time) error) (Wait, error) {
	w, err := e.Wait(ctx, ref)
	for won := false; !won && err == nil; {
		next, now := w, e.now()
		if err = notWaiting(&w); err == nil {
			err = change(&next, now)
		}
		if err != nil {
			break
		}
		end := later(next.Deadline, next.LeaseEnd)
		if outlasts(end.Add(Grace), w.expires) {
			// With slack, as change may ask for a little more each time that it is called.
			w, err = e.prolong(ctx, w, end.Add(Grace+24*time.Hour))
			continue
		}
		if end.After(later(w.Deadline, w.LeaseEnd)) {
			if err = e.list(ctx, w.Listings, end.Add(Grace)); err != nil {
				break
			}
		}
		switch {
		case next.Held:
			next.Due = end
		case next.Leased(now):
			// A need that comes during the lease does not release it, so look again when that ends.
			next.Due = next.LeaseEnd
		default:
			next.Due = now
		}
		w, won, err = e.save(ctx, next)
	}
	return w, err
}

// prolong keeps a message and its wait until a time, and returns the wait as it is now.
func (e *Engine) prolong(ctx context.Context, w Wait, until time.Time) (Wait, error) {
	v := &visit{wait: w}
	if err := e.loadRecord(ctx, v); err != nil {
		return w, err
	}
	// The message goes first here: the wait's TTL is what tells the caller that both are done.
	var err error
	for err == nil && outlasts(until, v.record.expires) {
		v.record, err = e.rewrite(ctx, v.record, until)
	}
	if err == nil {
		_, err = e.renew(ctx, v.record, until)
	}
	if err != nil {
		return w, err
	}
	return e.Wait(ctx, w.Ref)
}
