package main

import (
	"strings"
	"sync"
	"testing"
	"unicode"

	"github.com/layover/layover/pkg/rebalance/sim"
)

// BenchmarkRebalance runs each scenario on one seed: unaided, by the published method and by Layover.
// Its seconds are simulated. A drain that never ends is +Inf.
func BenchmarkRebalance(b *testing.B) {
	for _, s := range append(burstScenarios(), continuousScenarios()...) {
		s.Seed = *first
		words := strings.FieldsFunc(strings.ReplaceAll(s.name, ",0", "0"), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
		for _, method := range []struct {
			name string
			run  func(sim.Scenario) sim.Outcome
		}{{"none", sim.Scenario.Unaided}, {"published", asPublished}, {"layover", layover}} {
			once := sync.OnceValue(func() sim.Outcome { return method.run(s.Scenario) }) // a repeat would give the same
			b.Run(strings.Join(words, "-")+"/method="+method.name, func(b *testing.B) {
				o := once()
				b.ReportMetric(0, "ns/op") // the time that the simulation took means nothing
				b.ReportMetric(moved(o), "moved")
				b.ReportMetric(o.MeanWait(), "wait-s")
				if s.Duration == 0 {
					b.ReportMetric(o.Drain, "drain-s")
				}
			})
		}
	}
}
