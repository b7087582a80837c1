package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

const benchmarkLine = `{"event":%q,"order_id":"A-%07d","at":"2027-01-05T10:00:00.000Z","customer":{"id":%[2]d,"name":"Ada Example",` +
	`"email":"ada@example.com","tier":"gold"},"lines":[{"sku":"SKU-1001","quantity":2,"cents":1250},{"sku":"SKU-2002","quantity":1,"cents":899}],` +
	`"address":{"street":"12 Harbour Road","city":"Springfield","postcode":"12345"},"note":"Leave it with the neighbour, please","gift":false}` + "\n"

// BenchmarkRun replays shuffled messages of 400 bytes, three to an order. Its baseline only decodes and encodes them.
func BenchmarkRun(b *testing.B) {
	for _, messages := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint(messages), func(b *testing.B) {
			path := writeOrders(b, messages)
			b.Run("layover", func(b *testing.B) {
				for b.Loop() {
					root := newRoot()
					root.SetArgs([]string{"run", "--rules", "../../events/examples/supply-chain/layover.yaml", path})
					root.SetOut(io.Discard)
					root.SetErr(io.Discard)
					if err := root.ExecuteContext(b.Context()); err != nil {
						b.Fatal(err)
					}
				}
			})
			b.Run("baseline", func(b *testing.B) {
				for b.Loop() {
					text, err := os.ReadFile(path)
					for line := range bytes.Lines(text) {
						var v any
						if err = json.Unmarshal(line, &v); err == nil {
							err = json.NewEncoder(io.Discard).Encode(v)
						}
					}
					if err != nil {
						b.Fatal(err)
					}
				}
			})
		})
	}
}

func writeOrders(b *testing.B, messages int) string {
	var text []byte
	for _, n := range rand.New(rand.NewPCG(1, 1)).Perm(messages) {
		text = fmt.Appendf(text, benchmarkLine, []string{"payment", "logistics", "warehouse"}[n%3], n/3)
	}
	path := filepath.Join(b.TempDir(), "messages.jsonl")
	if err := os.WriteFile(path, text, 0o600); err != nil {
		b.Fatal(err)
	}
	return path
}
