package bench

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"iter"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

const cliPackage = "../cmd/layover"

func writeLines(b *testing.B, lines iter.Seq[string]) string {
	file, err := os.Create(filepath.Join(b.TempDir(), "messages.jsonl"))
	check(b, err)
	out := bufio.NewWriter(file)
	for line := range lines {
		_, _ = out.WriteString(line + "\n") // Flush reports a failure
	}
	check(b, out.Flush())
	check(b, file.Close())
	return file.Name()
}

// usage is what a piece of work took.
type usage struct {
	cpu, passed time.Duration
	peakMB      float64
}

// replay runs `layover run`, which must release so many messages and do nothing else.
func replay(b *testing.B, cli, rules, messages string, releases int) usage {
	cmd := exec.CommandContext(b.Context(), cli, "run", "--rules", rules, messages)
	var summary bytes.Buffer
	cmd.Stderr = &summary
	out, err := cmd.StdoutPipe()
	check(b, err)
	start := time.Now()
	check(b, cmd.Start())

	var u usage
	outcomes, released, sampled := 0, 0, start
	lines := bufio.NewScanner(out)
	lines.Buffer(nil, 64<<20)
	for lines.Scan() {
		if outcomes++; bytes.HasPrefix(lines.Bytes(), []byte(`{"outcome":"released"`)) && bytes.Contains(lines.Bytes(), []byte(`"missing":[]`)) {
			released++
		}
		if time.Since(sampled) > 5*time.Millisecond {
			u.peakMB, sampled = max(u.peakMB, peakMB(cmd.Process.Pid)), time.Now()
		}
	}
	check(b, lines.Err())
	if err := cmd.Wait(); err != nil || outcomes != releases || released != releases {
		b.Fatalf("%d outcomes of which %d whole releases, want %d of both: %v\n%s", outcomes, released, releases, err, &summary)
	}
	u.cpu, u.passed = cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime(), time.Since(start)
	return u
}

// recode only decodes and encodes a file.
func recode(b *testing.B, messages string) usage {
	file, err := os.Open(messages)
	check(b, err)
	defer file.Close()
	start, cpu := time.Now(), cpuTime(b, os.Getpid())
	in, out := json.NewDecoder(bufio.NewReaderSize(file, 64<<10)), json.NewEncoder(io.Discard)
	for in.More() {
		var value any
		if err := in.Decode(&value); err != nil {
			b.Fatal(err)
		}
		if err := out.Encode(value); err != nil {
			b.Fatal(err)
		}
	}
	return usage{cpu: cpuTime(b, os.Getpid()) - cpu, passed: time.Since(start)}
}

// BenchmarkRun replays the supply chain through the built CLI. The gaps are so long that the
// messages of any order may be anywhere in the file.
func BenchmarkRun(b *testing.B) {
	cli := build(b, cliPackage)
	for _, size := range []struct {
		name   string
		orders int
	}{{"100k", 33_334}, {"1M", 333_334}} {
		b.Run(size.name, func(b *testing.B) {
			tr := traffic{orders: size.orders, perSecond: size.orders, sequence: shuffled, maxGap: time.Minute}
			file := writeLines(b, func(yield func(string) bool) {
				for _, m := range tr.messages() {
					if !yield(m.body()) {
						return
					}
				}
			})
			plain, u := recode(b, file), replay(b, cli, supplyChainRules, file, size.orders)
			figures{
				"cpu-s": u.cpu.Seconds(), "json-cpu-s": plain.cpu.Seconds(), "cpu-x-json": float64(u.cpu) / float64(plain.cpu),
				"wall-s": u.passed.Seconds(), "wall-x-json": float64(u.passed) / float64(plain.passed),
				"peak-MB": u.peakMB, "peak-B/message": u.peakMB * (1 << 20) / float64(3*size.orders),
			}.report(b)
		})
	}
}
