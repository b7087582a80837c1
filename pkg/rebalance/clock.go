package rebalance

import (
	"context"
	"time"
)

// Clock is time as the rebalancer meets it. A simulation supplies a virtual one.
type Clock interface {
	Now() time.Time
	// Sleep returns early if ctx ends.
	Sleep(ctx context.Context, d time.Duration)
	// Each overlaps n jobs, width at a time, as parallel.Each does.
	Each(n, width int, do func(i int))
}

// seconds is a span, or an instant counted from the Unix epoch. Rates are messages a second.
type seconds = float64

func instant(t time.Time) seconds { return float64(t.UnixMilli()) / 1000 }

func span(s seconds) time.Duration { return time.Duration(s * float64(time.Second)) }

func clamp[T int | float64](x, low, high T) T { return max(low, min(x, high)) }
