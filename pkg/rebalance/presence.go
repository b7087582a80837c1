package rebalance

import "math"

// presence is how often a consumer was seen at work on a queue that had a backlog.
type presence struct{ Readings, Working int }

// attend tallies a reading of a hot queue, taken while other queues held gifts or not.
func (t *track) attend(now seconds, feeding bool) {
	tally := &t.Alone
	if feeding {
		tally = &t.Fed
	}
	if tally.Readings++; t.depth.InFlight > 0 {
		tally.Working++
	}
	if slowdown := t.slowdown(); feeding && slowdown > 1 {
		t.Solo = t.Rate * slowdown
	} else if t.Solo > 0 {
		// Now the rate can be measured, in case the estimate was too high.
		t.Solo, t.fastest, t.Old, t.New = 0, math.Inf(1), t.mark(now), t.mark(now)
	}
}

// slowdown is how many times faster a hot queue would drain if no other were fed.
//
// A consumer that also serves some of the targets is drawn away by their gifts. Depths do not tell
// which targets those are, but what the source can do once the feeding stops need not be moved.
func (s *standing) slowdown() float64 {
	alone := float64(s.Alone.Working) / float64(max(s.Alone.Readings, 1))
	fed := float64(s.Fed.Working+1) / float64(s.Fed.Readings+1)
	return max(alone/fed, 1)
}
