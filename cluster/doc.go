// Package cluster spreads runs over many machines, on NATS with JetStream.
//
// A [Node] serves a local [harness.Harness]. A [Client] is a [harness.Runner]
// whose runs go to the nodes, with the same results and typed errors. Both work
// on a connection that the host supplies, and leave it open.
//
// # How a run reaches a node
//
// A node has one slot for each run that its Harness can have in flight. A client
// with waiting runs puts tickets in a work queue; a ticket holds only the client's
// address. A node with a free slot takes a ticket, and offers the slot to that client.
//
// The two then talk directly, in a call. A call has one stream of records in each
// direction. The client sends the request, and replies to the runtime's own
// requests. The node sends notifications, those requests, and the outcome. Streams
// travel in chunks that are addressed by offset, so any message can be sent again.
//
// A prompt is never in the queue, and its client sends the last chunk of it on one
// call only. That is why no redelivery can run it twice.
//
// # Where a session's turns go
//
// Nodes whose Harnesses share a store, such as the cluster's own [Store], each take
// any turn. Otherwise a session's runs go to the node that owns it, for as long as
// that node holds its lease. Leases and ownership are kept in two key-value buckets.
//
// A new owner first writes to the old lease, so that its holder cannot renew it, and then takes
// the session's record by compare-and-set. The record stays in the bucket troupe_NAME_sessions until
// the session is deleted, so that it never begins anew by accident. On a stock runtime, wait until
// the owner has left, and delete the record's key, which is the id in unpadded URL-safe base64.
//
// A node that cannot renew its lease cancels its runs after 7/8 of Config.Lease,
// and starts no more until it has joined again.
//
// # The store
//
// A conversation is one subject. Each message has its whole state, lock included. A write names the
// message that it follows, and is refused if there is a later one. A lock is not renewed: a waiter
// asks the holder once a second, and takes the lock after five questions without an answer.
// A deleted conversation leaves one message of about 200 bytes. Listing more than 32 makes short-lived
// consumers of the stream. It is slower if the account's limits or the user's permissions allow none.
//
// # Limits
//
// A prompt or a handler's reply may have up to 256 MiB. A node refuses another protocol version or an
// unknown field, with errors.ErrUnsupported. It sends 1 MiB of notifications ahead of a slow observer,
// holds the rest up to its Limits.BacklogBytes, and remembers the last 10,000 conversations that it served.
package cluster
