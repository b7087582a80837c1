// Package bench holds the benchmarks that docs/performance.md reports, and tests of the targets
// that do not depend on the machine.
//
// Modelled benchmarks run the real worker in virtual time, on the metered services of package meter.
// Measured ones run the built binaries, and read their CPU time and memory from Linux.
package bench
