package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// build compiles a main package with the flags that the Makefile gives a function.
func build(b *testing.B, pkg string) string {
	binary := filepath.Join(b.TempDir(), filepath.Base(pkg))
	cmd := exec.CommandContext(b.Context(), "go", "build", "-tags", "lambda.norpc", "-ldflags", "-s -w", "-o", binary, pkg)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		b.Fatalf("build %s: %v\n%s", pkg, err, out)
	}
	return binary
}

// cpuTime is what all the threads of a running process have used. Unlike the time that has passed,
// it hardly changes on a busy machine.
func cpuTime(b *testing.B, pid int) time.Duration {
	var used unix.Timespec
	check(b, unix.ClockGettime(int32(^pid<<3|2), &used)) // as clock_getcpuclockid(3) makes it
	return time.Duration(used.Nano())
}

// peakMB is the most that a running process has had resident, or zero once it has ended. The figure
// that wait(2) gives would count its parent's memory.
func peakMB(pid int) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kilobytes float64
	_, _ = fmt.Sscan(rest, &kilobytes)
	return kilobytes / 1024
}
