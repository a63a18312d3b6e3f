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
// package messages. docs/architecture.md says which file does what.
package actors
