package main

import (
	"bytes"
	"encoding/json"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// orderMatters names the cases whose outcomes depend on what came first.
var orderMatters = []string{"bad-neighbours", "shopify"}

func TestExamplesAndCases(t *testing.T) {
	examples, _ := filepath.Glob("../../events/examples/*/messages.jsonl")
	cases, _ := filepath.Glob("testdata/cases/*/messages.jsonl")
	if len(examples) == 0 || len(cases) == 0 {
		t.Fatal("found no examples or no cases")
	}
	for _, path := range append(examples, cases...) {
		name := filepath.Base(filepath.Dir(path))
		t.Run(name, func(t *testing.T) {
			t.Chdir(filepath.Dir(path))
			lines, expected := readLines(t, "messages.jsonl"), decodeLines(t, readLines(t, "expected.jsonl"))
			for seed := range uint64(25) {
				outcomes := runLines(t, lines)
				if !contains(expected, outcomes) {
					t.Fatalf("for\n%s\ngot\n%v", strings.Join(lines, "\n"), outcomes)
				}
				checkParentsGoFirst(t, outcomes)
				if slices.Contains(orderMatters, name) {
					break
				}
				rand.New(rand.NewPCG(seed, 0)).Shuffle(len(lines), func(i, j int) { lines[i], lines[j] = lines[j], lines[i] })
			}
		})
	}
}

func TestAnOutcomeOverOneMiBIsPrintedWhole(t *testing.T) {
	pad := strings.Repeat("x", 900<<10)
	outcomes := runLines(t, []string{`{"type":"b","id":1,"needs":["a"],"pad":"` + pad + `"}`, `{"type":"a","id":1,"pad":"` + pad + `"}`})
	want := decodeLines(t, []string{`{"type":"a"}`, `{"message":{"pad":"` + pad + `"},"needs":[{"message":{"pad":"` + pad + `"}}]}`})
	if !contains(want, outcomes) {
		t.Error("the join is not whole")
	}
}

func runLines(t *testing.T, lines []string) []any {
	var out bytes.Buffer
	root := newRoot()
	root.SetArgs([]string{"run"})
	root.SetIn(strings.NewReader(strings.Join(lines, "\n")))
	root.SetOut(&out)
	root.SetErr(io.Discard)
	if err := root.ExecuteContext(t.Context()); err != nil {
		t.Fatal(err)
	}
	return decodeLines(t, slices.Collect(strings.Lines(out.String())))
}

func readLines(t *testing.T, path string) []string {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return strings.Split(strings.TrimSpace(string(text)), "\n")
}

func decodeLines(t *testing.T, lines []string) []any {
	values := make([]any, len(lines))
	for i, line := range lines {
		decoder := json.NewDecoder(strings.NewReader(line))
		decoder.UseNumber()
		if err := decoder.Decode(&values[i]); err != nil {
			t.Fatalf("%.200s: %v", line, err)
		}
	}
	return values
}

// contains lets an object have more fields, and a list be in any order.
func contains(want, got any) bool {
	switch want := want.(type) {
	case map[string]any:
		object, ok := got.(map[string]any)
		for name, member := range want {
			ok = ok && contains(member, object[name])
		}
		return ok
	case []any:
		list, ok := got.([]any)
		if !ok || len(list) != len(want) {
			return false
		}
		for i := range list {
			if contains(want[0], list[i]) && contains(want[1:], append(list[:i:i], list[i+1:]...)) {
				return true
			}
		}
		return len(want) == 0
	}
	return want == got
}

func checkParentsGoFirst(t *testing.T, outcomes []any) {
	joined := map[[2]any]bool{}
	for _, outcome := range outcomes {
		o := outcome.(map[string]any)
		if o["outcome"] != "released" {
			continue
		}
		if joined[[2]any{o["type"], o["id"]}] {
			t.Fatalf("%v %v left after a message that needed it", o["type"], o["id"])
		}
		for _, need := range o["needs"].([]any) {
			joined[[2]any{need.(map[string]any)["type"], need.(map[string]any)["id"]}] = true
		}
	}
}
