// Package harness runs prompts on agent runtimes, which it starts, supervises and
// stops: Troupe's own loop (package bundled), or DeepSeek Harness (package dsh).
//
// A [Harness] is a pool of runtimes. Make one with [New], and call
// [Harness.Run], or [Harness.Session] for a conversation. Every run ends with the
// right answer or a typed error, and no prompt is sent twice. If the error
// matches [ErrNotSent], the prompt did not run. Otherwise it may have, and the
// [Result] holds what was collected.
//
// An [Agent] gives a run its instructions, model and tools: see [WithAgent],
// [NewTool] and [RunAs].
//
// A [Client] speaks the protocol itself, to one process. Package harnesstest
// has a scripted model and a fake runtime.
//
// The types that the actors also use are aliases. The comment on each lists its
// fields and methods, and links to its declaration.
package harness
