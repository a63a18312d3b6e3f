package cluster

import (
	"strconv"

	"github.com/nats-io/nats.go"
)

const (
	headerVersion = "Troupe-Version"
	headerOp      = "Troupe-Op"
	headerCall    = "Troupe-Call"    // the call's id, which its node chooses
	headerOffset  = "Troupe-Offset"  // of the chunk in its stream
	headerRefusal = "Troupe-Refusal" // in a reply: why the message was refused
	headerClient  = "Troupe-Client"  // in a ticket: where to send the offer
	headerLease   = "Troupe-Lease"   // in an offer, or the reply that opens a call: which node has the call
)

// What a client asks of a node. Each is harmless when repeated.
const (
	opOpen       = "open"         // make a call that waits for a slot
	opOpenNow    = "open-now"     // make a call only if a slot is free
	opOpenNoSlot = "open-no-slot" // make a call that needs no slot
	opWrite      = "write"        // take this chunk of the client's stream
	opRead       = "read"         // send the chunk of the node's stream at this offset, or an empty one after a heartbeat
	opCancel     = "cancel"       // cancel the run; the client goes on reading, for the outcome
	opEnd        = "end"          // cancel the run and forget the call
	opStatus     = "status"       // send a NodeStatus
	opFindMark   = "find-mark"    // from a node that joins: refuse unless the store knows this id
)

const (
	// anyLease is the address at which the server picks one of the nodes.
	anyLease   = "any"
	queueGroup = "nodes"
)

// Why a message was refused.
const (
	refusedGone    = "gone" // the call does not exist, or the receiver wants no new one
	refusedGap     = "gap"  // the offset is outside what the receiver has
	refusedNoMark  = "no-mark"
	refusedSize    = "size"
	refusedVersion = "version"
)

const (
	maxChunk    = 128 << 10
	headerBytes = 2 << 10 // set aside, because headers count towards NATS's payload limit
)

func (c *connection) chunkSize() int {
	limit := int(c.nats.MaxPayload())
	return min(maxChunk, max(limit-headerBytes, limit/4))
}

// newMsg returns a message with the version and the given header names and values.
func newMsg(subject string, header ...string) *nats.Msg {
	msg := nats.NewMsg(subject)
	msg.Header.Set(headerVersion, version)
	for i := 0; i < len(header); i += 2 {
		msg.Header.Set(header[i], header[i+1])
	}
	return msg
}

// respond replies to msg, if it wants a reply. If the reply is lost, the sender asks again.
func respond(msg *nats.Msg, data []byte, header ...string) {
	reply := newMsg("", header...)
	reply.Data = data
	_ = msg.RespondMsg(reply)
}

func refuse(msg *nats.Msg, why string) { respond(msg, nil, headerRefusal, why) }

// offsetOf returns msg's offset, or -1 if it has none.
func offsetOf(msg *nats.Msg) int64 {
	offset, err := strconv.ParseInt(msg.Header.Get(headerOffset), 10, 64)
	if err != nil {
		return -1
	}
	return offset
}

func formatOffset(offset int64) string { return strconv.FormatInt(offset, 10) }
