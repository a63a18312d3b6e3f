// Package storechaos has only tests. They run each store under the real runtime, on Linux.
//
// In TestChaos three host processes take racing turns on 100 conversations, while hosts,
// runtimes and the store are killed and paused. This is its long form:
//
//	TROUPE_REAL=1 go test ./internal/storechaos -v -timeout 1h -turns 3400
//
// It logs its seed. -seed repeats the order of faults and conversations, though not their timing.
package storechaos
