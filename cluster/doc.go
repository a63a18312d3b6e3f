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
package cluster
