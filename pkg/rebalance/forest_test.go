package rebalance

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

// sampledPath grows one random tree over a sorted sample, as far as x.
func sampledPath(random *rand.Rand, part []float64, x float64) float64 {
	low, high := part[0], part[len(part)-1]
	if low == high {
		return MeanPath(len(part))
	}
	cut := low + random.Float64()*(high-low)
	i, _ := slices.BinarySearch(part, cut)
	if x < cut {
		return 1 + sampledPath(random, part[:i], x)
	}
	return 1 + sampledPath(random, part[i:], x)
}

func TestTheExactScoreIsThatOfSampledTrees(t *testing.T) {
	const trees = 4000
	random := rand.New(rand.NewPCG(1, 1))
	for _, size := range []int{1, 7, routineMinutes} {
		sample := make([]float64, size)
		for i := range sample {
			sample[i] = math.Floor(3 * random.ExpFloat64()) // with many ties
		}
		for _, x := range []float64{-4, 0, 2, 2.5, 15, 1000} {
			all := newForest(append(slices.Clone(sample), x))
			var depth float64
			for range trees {
				depth += sampledPath(random, all, x)
			}
			want := math.Exp2(-depth / trees / MeanPath(len(all)))
			if got := newForest(sample).score(x); math.Abs(got-want) > 0.01 {
				t.Errorf("%v among %d: %.3f, but trees give %.3f", x, size, got, want)
			}
		}
	}
}
