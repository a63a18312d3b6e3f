// Package actors holds Troupe's actor tree:
//
//	Pool             admission, placement, which runtime holds which session
//	 └─ Runtime ×N   one process: handshake, request pairing, routing, the ladder
//	     ├─ Reader   stdout → frames
//	     ├─ Writer   frames → stdin
//	     └─ Run ×M   one prompt, from its receipt through idle
//
// Most programs want package harness. One that uses proto.actor itself spawns
// [PoolProps] or [RuntimeProps] in its own tree, and talks to them in package
// messages.
package actors
