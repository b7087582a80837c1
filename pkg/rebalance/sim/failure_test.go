package sim

import (
	"fmt"
	"testing"

	"github.com/layover/layover/pkg/rebalance"
)

// withFailing has a backlog that takes over ten minutes, and one target that fails everything.
func withFailing(arrivals float64, f Failure) Scenario {
	return New(usual(1, 100, 200_000), usual(3, 100, 0), Queues{Rate: 100, Arrivals: arrivals, Failure: &f})
}

func TestAFailingConsumerCostsAtMostItsTrial(t *testing.T) {
	const long, lately = -600, -20
	for _, c := range []struct {
		from, arrivals float64
		counts         bool
		atRisk         int
	}{
		{long, 20, true, 0}, {long, 20, false, 1}, {long, 0.1, true, 0}, {long, 0, true, 1},
		{lately, 20, true, 1}, {lately, 20, false, 1}, {lately, 0, true, 1}, {lately, 0, false, 1},
	} {
		for _, staleness := range []float64{2, 10, 60} {
			t.Run(fmt.Sprint(c, staleness), func(t *testing.T) {
				s := withFailing(c.arrivals, Failure{From: c.from, Visibility: 30, MaxReceives: 5})
				s.Staleness = staleness
				o, err := s.Run(t.Context(), Layover(func(r *rebalance.Rebalancer) {
					if !c.counts {
						r.Inspector = nil
					}
				}), rebalance.SampleEvery)
				if ideal, _ := s.Ideal(); err != nil || o.DeadLettered > c.atRisk || o.Drain > ideal+45+5*staleness {
					t.Errorf("%d dead-lettered in %.0f s, of an ideal %.0f s: %v", o.DeadLettered, o.Drain, ideal, err)
				}
			})
		}
	}
}

func TestATrialThatIsDeadLetteredDoesNotPassForFinished(t *testing.T) {
	for _, f := range []Failure{{-20, 30, 1}, {-20, 5, 3}} {
		for _, arrivals := range []float64{0, 20} {
			for _, staleness := range []float64{2, 10, 60} {
				s := withFailing(arrivals, f)
				s.Staleness = staleness
				if o := rebalanced(t, s); o.DeadLettered != 1 {
					t.Errorf("%+v, %v arrivals, %v s stale: %d dead-lettered", f, arrivals, staleness, o.DeadLettered)
				}
			}
		}
	}
}

func TestAConsumerThatStartsToFailIsDropped(t *testing.T) {
	for _, receives := range []int{1, 5} {
		// What it had been given cannot be called back: up to half a minute of its spare 80 a second.
		if o := rebalanced(t, withFailing(20, Failure{From: 100, Visibility: 30, MaxReceives: receives})); o.DeadLettered > 30*80 {
			t.Errorf("%d receives: %d dead-lettered", receives, o.DeadLettered)
		}
	}
}
