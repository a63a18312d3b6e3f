// Package cluster spreads runs over many machines, on NATS with JetStream.
//
// A [Node] serves a local [harness.Harness]. A [Client] is a [harness.Runner]
// whose runs go to the nodes, with the same results and typed errors. Both work
// on a connection that the host supplies, and leave it open.
//
// # How a run travels
//
// A client with runs to place puts tickets in a work queue. A node with a free
// slot takes one, and offers that slot to the client. The two then talk
// directly, in a call: the client writes the prompt and reads the outcome, in
// chunks that it addresses by offset, so any message can be sent again.
//
// A prompt is never in the queue, and its client finishes writing it to one call
// only. That is why no redelivery can run it twice.
//
// A conversation's runs go to the node that owns it, for as long as that node
// holds its lease. Leases and owners are kept in two key-value buckets.
package cluster
