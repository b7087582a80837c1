package bench

import (
	"testing"
	"time"
)

// connections is the adapters' pool for one host.
const connections = 128

// batches are the kinds of work that a message can be: the last of these types, after the others.
var batches = []struct {
	name  string
	types []string
}{
	{"stored", []string{"payment"}},
	{"parked", []string{"warehouse"}},
	{"released", []string{"payment", "logistics", "warehouse"}},
	{"waking", []string{"warehouse", "payment", "logistics"}},
}

// oneOfEach returns a message of one type for each of n orders.
func oneOfEach(n int, typ string) []message {
	all := make([]message, n)
	for order := range all {
		all[order] = message{order: order, typ: typ}
	}
	return all
}

// batch times an invocation with a hundred independent messages against one with a single message.
func batch(types []string) simulation {
	return func(t *testing.T) figures {
		timeOf := func(n int) (took float64) {
			m := newModel(t).deploy()
			m.table.Connections = make(chan struct{}, connections)
			for _, typ := range types {
				start := time.Now()
				m.consume(records(oneOfEach(n, typ)))
				took = milliseconds(time.Since(start))
			}
			return took
		}
		one, hundred := timeOf(1), timeOf(100)
		return figures{"one-ms": one, "hundred-ms": hundred, "x-one": hundred / one}
	}
}

func BenchmarkBatch(b *testing.B) {
	for _, kind := range batches {
		b.Run(kind.name, batch(kind.types).benchmark)
	}
}

func TestBatchTarget(t *testing.T) {
	for _, kind := range batches {
		t.Run(kind.name, func(t *testing.T) { batch(kind.types).run(t).atMost(t, "x-one", 1.5) })
	}
}
