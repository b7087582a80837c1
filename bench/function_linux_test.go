package bench

import (
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/layover/layover/bench/call"
)

const (
	ingestPackage = "../functions/ingest"
	barePackage   = "./bare"
)

// BenchmarkCPU gives the same batches in turn to ingest, and to a bare function that repeats its calls.
func BenchmarkCPU(b *testing.B) {
	const orders, rounds = 1000, 3
	batches := slices.Collect(slices.Chunk(steady(orders, shuffled).messages(), batchSize))
	ingest := launch{binary: build(b, ingestPackage)}
	script, calls := recordScript(b, ingest, batches)
	bare := launch{binary: build(b, barePackage), script: script}

	var used [2]time.Duration
	for range rounds {
		both := []*instance{ingest.start(b), bare.start(b)}
		for i, in := range both {
			used[i] -= cpuTime(b, in.pid)
		}
		for _, batch := range batches {
			for _, in := range both {
				in.invoke(batch)
			}
		}
		for i, in := range both {
			used[i] += cpuTime(b, in.pid)
			in.mustHaveSent(orders)
			in.stop()
		}
	}
	figures{
		"cpu-ms/Korders": milliseconds(used[0]) / rounds, "bare-cpu-ms/Korders": milliseconds(used[1]) / rounds,
		"x-bare": float64(used[0]) / float64(used[1]), "calls/order": float64(calls) / orders,
	}.report(b)
}

// recordScript notes the calls that ingest makes for each batch. Those on one partition keep their order.
func recordScript(b *testing.B, ingest launch, batches [][]message) (script []byte, calls int) {
	var mu sync.Mutex
	lists := map[string][]call.Call{}
	ingest.record = func(c call.Call) {
		mu.Lock()
		defer mu.Unlock()
		lists[c.Partition()] = append(lists[c.Partition()], c)
		calls++
	}
	in := ingest.start(b)
	defer in.stop()
	var invocations [][][]call.Call
	for _, batch := range batches {
		in.invoke(batch)
		mu.Lock()
		invocations = append(invocations, slices.Collect(maps.Values(lists)))
		clear(lists)
		mu.Unlock()
	}
	script, err := json.Marshal(invocations)
	check(b, err)
	return script, calls
}

// BenchmarkColdStart starts ingest and the bare function in turn, and then gives ingest large batches.
func BenchmarkColdStart(b *testing.B) {
	const starts = 101
	both := []launch{{binary: build(b, ingestPackage)}, {binary: build(b, barePackage)}}
	var passed, used [2][]time.Duration
	for range starts {
		for i, l := range both {
			in := l.start(b)
			passed[i], used[i] = append(passed[i], in.started), append(used[i], cpuTime(b, in.pid))
			in.stop()
		}
	}

	// Batches of 100 that park, that wake and that release, for long enough for the heap to settle.
	const orders = 1000
	in := both[0].start(b)
	for batch := range slices.Chunk(steady(orders, shuffled).messages(), 100) {
		in.invoke(batch)
	}
	in.mustHaveSent(orders)

	// Other processes only ever add to a start, so a low percentile is the one that repeats.
	start, bareStart := percentile(passed[0], 10), percentile(passed[1], 10)
	figures{
		"start-ms": start, "bare-start-ms": bareStart, "x-bare": start / bareStart,
		"cpu-x-bare": percentile(used[0], 50) / percentile(used[1], 50), "peak-MB": peakMB(in.pid),
	}.report(b)
}
