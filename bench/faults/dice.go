package faults

import (
	"hash/fnv"
	"math/rand/v2"
	"time"
)

// dice make the choices about one thing. Nothing shares them, so no choice depends on which goroutine ran first.
type dice struct{ *rand.Rand }

// roll returns the dice of a named thing. They are the same whenever salt and name are.
func roll(salt uint64, name ...string) dice {
	return dice{rand.New(rand.NewPCG(salt*0x9e3779b97f4a7c15, fingerprint(name...)))}
}

func fingerprint(parts ...string) uint64 {
	h := fnv.New64a()
	for _, part := range parts {
		_, _ = h.Write([]byte(part))
		_, _ = h.Write([]byte{0})
	}
	return h.Sum64()
}

func (d dice) chance(p float64) bool { return d.Float64() < p }

// upTo is never zero, and is drawn to the nanosecond, so that two events all but never share an instant.
func (d dice) upTo(most time.Duration) time.Duration { return 1 + time.Duration(d.Int64N(int64(most))) }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }
