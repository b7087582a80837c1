package sim

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/layover/layover/pkg/rebalance"
)

// countLag is the seconds from the end of a minute until its counts are published.
const countLag = 180

// Failure is a consumer that takes messages and deletes none, with its queue's redrive policy.
type Failure struct {
	// From is when it starts, in seconds from the landing. It may be negative.
	From float64
	// Visibility is the seconds that a failed message stays in flight.
	Visibility float64
	// MaxReceives failures send a message to the dead-letter queue.
	MaxReceives int
}

// A failed stretch is in flight until it is due.
type failed struct {
	stretch
	due float64
}

// redrive brings back a line's failed messages that are due, or dead-letters them.
func (w *World) redrive(l *line, at float64) {
	l.failing = l.Failure != nil && at >= w.WarmUp+l.Failure.From
	for ; len(l.failed) > 0 && l.failed[0].due <= at; l.failed = l.failed[1:] {
		s := l.failed[0].stretch
		l.InFlight -= s.count
		if s.receives++; s.receives < l.Failure.MaxReceives {
			l.push(s)
			continue
		}
		if s.moved {
			w.outcome.DeadLettered += s.count
		}
		if s.kind > 0 {
			w.unfinished -= s.count
		}
	}
}

// tally closes a minute's counts.
func (l *line) tally(minute time.Time) {
	if l.count.Received+l.count.Deleted > 0 {
		l.count.Minute = minute
		l.counts = append(l.counts[max(len(l.counts)-countLag/60-1, 0):], l.count)
	}
	l.count = rebalance.Count{}
}

// Grace implements rebalance.Inspector. A good consumer's queue has the strictest policy that the default timeout allows.
func (w *World) Grace(_ context.Context, name string) (time.Duration, error) {
	if _, l := w.call(name); l.Failure != nil {
		return time.Duration(l.Failure.Visibility*float64(l.Failure.MaxReceives)) * time.Second, nil
	}
	return 30 * time.Second, nil
}

// Latest implements rebalance.Inspector. As on SQS, the counts include the mover's own calls.
func (w *World) Latest(_ context.Context, names []string, now time.Time) ([]rebalance.Count, error) {
	w.now += w.Call
	latest := make([]rebalance.Count, len(names))
	for i, name := range names {
		index, _ := strconv.Atoi(name) // one of Names
		for _, c := range slices.Backward(w.lines[index].counts) {
			if age := now.Sub(c.Minute); age.Seconds() >= 60+countLag && age <= rebalance.CountsReach {
				latest[i] = c
				break
			}
		}
	}
	return latest, nil
}
