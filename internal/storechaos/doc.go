// Package storechaos has only tests. They run each store under the bundled runtime, on Linux.
//
// In TestChaos three host processes take racing turns on 100 conversations, while the hosts and the
// store are killed and paused. Most turns make payments, with a tool or in a subagent. This is its long form:
//
//	go test ./internal/storechaos -v -timeout 1h -turns 3400
//
// -seed fixes the order of faults and conversations, and what each turn does, though not their timing.
package storechaos
