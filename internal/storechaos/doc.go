// Package storechaos has only tests. They run each store under the bundled runtime, on Linux.
//
// In TestChaos three host processes take racing turns on 100 conversations, while the hosts and the
// store are killed and paused. Most turns make payments, with a tool or in a subagent. This is its long form:
//
//	go test ./internal/storechaos -v -timeout 1h -run Chaos -turns 3400
//
// In TestSubmittedRuns they finish submitted runs, and are also shut down. There is a kill or a pause for every 100 runs:
//
//	go test ./internal/storechaos -v -timeout 6h -run SubmittedRuns/postgres -runs 100000
//
// -seed fixes the order of faults and conversations, and what each turn does, though not their timing.
package storechaos
