// Package actors holds Troupe's actor tree:
//
//	Pool                 admission, placement, which runtime holds which session
//	 └─ Runtime ×N       one process: handshake, routing by session id, the ladder
//	     ├─ Reader       stdout → frames
//	     ├─ Writer       frames → stdin
//	     └─ Session ×K   one open session; serves its requests to the host
//	         └─ Run      one prompt, from its receipt through idle
//
// Most programs want package harness. One that uses proto.actor itself spawns
// [PoolProps] or [RuntimeProps] in its own tree, and sends them the messages of
// package messages, with the result of harness.Config.Actors. Set Restart.Budget to have a Pool
// escalate to your supervisor. A Runtime on its own escalates every failure, and takes only one-shot
// runs. messages.Close ends the processes by the shutdown ladder; stopping the actor kills them.
//
// The bundled runtime has no process, and so no Reader, Writer, ladder or recycling.
//
// # Rules
//
//  1. A message is a named struct, and names things by id or PID. It never points into an actor.
//     What actors share is read-only, or has its own lock.
//  2. An actor has one state. A message that is impossible in it panics, and supervision contains that.
//  3. Steps that wait on one another are straight-line Go on a goroutine, which posts one message when it is done.
//  4. Only the Session talks to the process about a session.
//  5. No blocking I/O runs in an actor, and no user code but the logger. The exception is an actor that
//     is being stopped or restarted: it waits for its own process or step, so that nothing outlives it.
//  6. A mailbox survives a restart, so a message from a timer or a goroutine names the incarnation that it is for.
//
// The actors below a Runtime use the synchronized dispatcher, so that a read from stdout wakes only
// the Runtime. That is only an optimisation: the property test also passes on the ordinary dispatcher.
//
// # A run's path
//
//  1. The Pool queues the run (scheduler.go), and finds its conversation (directory.go) or the
//     ready runtime with the fewest runs (fleet.go).
//  2. The Session has the driver lock and resume the conversation, spawns a Run, and sends the prompt.
//  3. The Reader sends the frames of one read as a batch, and the Runtime passes each straight to
//     its Run or Session (router.go). No frame passes through the Pool.
//  4. The Run reports its outcome, and the Pool answers the caller. The Session has the log flushed
//     or the turn stopped, and only then gets its next run.
//
// The Writer can take a queued line to write it, or its sender to withdraw it, but never both. That is
// why ErrNotSent is certain. A run moves to another runtime only if the process that ended never got its
// prompt, or its request to resume. So a session that crashes one runtime cannot crash the next.
//
// Each timeout is four timers in a row. If the host is paused only one expires, so answers that
// arrived during the pause are still read in time.
//
// # Supervision
//
// A Runtime fails only after it has reaped its process, and a supervisor.Strategy then decides what follows.
// The Pool times the backoff itself, because proto.actor's cannot be cancelled, and would revive an actor
// that was stopped. A Run or a Session that panics fails one run, and a Reader or a Writer its process.
//
// A stock runtime never frees a session, so it grows and slows. After RecycleAfter sessions its successor
// starts, and it is closed once it has no runs and no conversation that would be lost with it.
package actors
