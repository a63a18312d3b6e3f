// Package harness runs prompts on DeepSeek Harness runtimes, which it starts,
// supervises and stops.
//
// A [Harness] is a pool of runtime processes. Every run on it ends with the
// right answer or a typed error, and no prompt is sent twice. If the error
// matches [ErrNotSent], the prompt did not run; otherwise it may have, and the
// [Result] holds what was collected.
//
// A [Client] is the protocol itself, on one process. Package bundled installs a
// runtime, and package harnesstest fakes one.
package harness
