package rebalance

import (
	"math"
	"slices"
)

// A forest is an isolation forest over one variable, held as its sorted sample.
// In one dimension the mean over all possible trees has a closed form, so none is grown.
type forest []float64

func newForest(sample []float64) forest { return slices.Sorted(slices.Values(sample)) }

// score is 2^(-E[h]/c(n)) for x added to the sample: about 0.5 if it is ordinary, near 1 if it stands apart.
func (f forest) score(x float64) float64 {
	// A gap between neighbours is cut on the way to x if it is the first one cut between x and its far end.
	first, _ := slices.BinarySearch(f, x)
	var depth float64
	for i, near := first-1, x; i >= 0; i, near = i-1, f[i] {
		depth += (near - f[i]) / (x - f[i])
	}
	ties := 1
	for i, near := first, x; i < len(f); i, near = i+1, f[i] {
		if f[i] == x {
			ties++
		} else {
			depth += (f[i] - near) / (f[i] - x)
		}
	}
	return math.Exp2(-(depth + MeanPath(ties)) / MeanPath(len(f)+1))
}

// MeanPath is c(n), the mean depth of a point in a random tree of n.
func MeanPath(n int) float64 {
	var sum float64
	for i := 2; i <= n; i++ {
		sum += 2 / float64(i)
	}
	return sum
}
