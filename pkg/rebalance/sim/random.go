package sim

import (
	"math"
	"math/rand/v2"
)

// Random returns a group of 2 to 144 unequal queues, with a backlog of at most the given size.
//
// Consumers differ by up to 16 times, around 10 to 200 messages a second, and arrivals use up to 70%
// of each. Up to a quarter of the queues are hot. In one group in four, a tenth of the consumers are dead.
func Random(seed, backlog int) Scenario {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	between := func(low, high float64) float64 { return low * math.Pow(high/low, random.Float64()) }
	queues := make([]Queues, int(between(2, 145)))
	typical, dying := between(10, 200), random.IntN(4) == 0
	for i := range queues {
		// The last two live, so that there is always somewhere to move to.
		if !dying || i >= len(queues)-2 || random.IntN(10) > 0 {
			queues[i].Rate = typical * between(0.25, 4)
			queues[i].Arrivals = 0.7 * random.Float64() * queues[i].Rate
		}
	}
	hot := int(between(1, float64(len(queues))/4+1))
	size := min(between(20, 600)*typical*float64(len(queues)), float64(backlog)) / float64(hot)
	for i := range hot {
		queues[i].Backlog = int(size * between(0.3, 1))
	}
	s := New(queues...)
	s.Seed = seed
	return s
}
