package cluster

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/messages"
)

// version changes with anything that an older member would misread.
const version = "1"

const (
	headerVersion = "Troupe-Version"
	headerOp      = "Troupe-Op"
	headerCall    = "Troupe-Call"    // the call's id, which its node mints
	headerOffset  = "Troupe-Offset"  // of the chunk, in the request or in the stream
	headerSize    = "Troupe-Size"    // of the whole request
	headerRefusal = "Troupe-Refusal" // in a reply: why not
	headerClient  = "Troupe-Client"  // in a ticket: whom to make the offer
	headerLease   = "Troupe-Lease"   // in an offer: where the call is
)

// What a client asks of a node. Each is harmless when repeated.
const (
	opOpen     = "open"      // make a call that waits for a slot
	opOpenIdle = "open-idle" // make a call that needs no slot
	opWrite    = "write"     // take this chunk of the request; the last one starts it
	opRead     = "read"      // forget the stream before this offset, and send what follows, within a beat
	opPing     = "ping"      // the client lives, though it is not reading
	opCancel   = "cancel"    // cancel the run; the client reads on, for the outcome
	opEnd      = "end"       // cancel the run and forget the call
	opStatus   = "status"    // send a NodeStatus
)

// Why a message was refused.
const (
	refusedGone    = "gone" // no such call, or none to be had
	refusedGap     = "gap"
	refusedSize    = "size"
	refusedVersion = "version"
)

const (
	// maxRequest bounds an encoded prompt. A harness's own limit is a quarter of it by default.
	maxRequest = 256 << 20
	maxChunk   = 128 << 10
	headerRoom = 2 << 10 // headers count towards NATS's payload limit
)

func (f *fabric) chunkSize() int {
	limit := int(f.conn.MaxPayload())
	return min(maxChunk, max(limit-headerRoom, limit/4))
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

// respond replies to msg, if it wants a reply. A lost one is asked for again.
func respond(msg *nats.Msg, data []byte, header ...string) {
	reply := newMsg("", header...)
	reply.Data = data
	_ = msg.RespondMsg(reply)
}

func refuse(msg *nats.Msg, why string) { respond(msg, nil, headerRefusal, why) }

// number reads a header that counts bytes. It is negative if there is none.
func number(msg *nats.Msg, name string) int64 {
	n, err := strconv.ParseInt(msg.Header.Get(name), 10, 64)
	if err != nil {
		return -1
	}
	return n
}

func decimal[N int | int64](n N) string { return strconv.FormatInt(int64(n), 10) }

func checkVersion(theirs string) error {
	if theirs != version {
		return fmt.Errorf("%w: cluster protocol version %q, where this program speaks %q", errors.ErrUnsupported, theirs, version)
	}
	return nil
}

// A request is what a client writes to a call.
type request struct {
	Prompt  *messages.Prompt `json:"prompt,omitempty"`
	Observe bool             `json:"observe,omitempty"` // send notifications as they come
	Close   string           `json:"close,omitempty"`   // or else, the session to close
}

// A call's stream is a series of records: a kind, a length and that many bytes.
const (
	recordReady        = 'r' // the node has a slot, and waits for the request
	recordNotification = 'n'
	recordOutcome      = 'o' // the last; the only one if the node never became ready
)

// An outcome is how a call ended.
type outcome struct {
	Result *messages.Result       `json:"result,omitempty"` // without its history, which came as records
	Err    *messages.EncodedError `json:"error,omitempty"`
	// Elsewhere means that the node did nothing, and another may.
	Elsewhere bool `json:"elsewhere,omitempty"`
}

func appendRecord(stream []byte, kind byte, parts ...[]byte) []byte {
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	stream = binary.AppendUvarint(append(stream, kind), uint64(size))
	for _, part := range parts {
		stream = append(stream, part...)
	}
	return stream
}

func readRecord(stream *bufio.Reader) (kind byte, body []byte, err error) {
	if kind, err = stream.ReadByte(); err != nil {
		return 0, nil, err
	}
	size, err := binary.ReadUvarint(stream)
	if err != nil {
		return 0, nil, err
	}
	// Only bytes that arrive are allocated, whatever the length claims.
	body = make([]byte, 0, min(size, maxChunk))
	for uint64(len(body)) < size && err == nil {
		had := len(body)
		body = append(body, make([]byte, min(size-uint64(had), maxChunk))...)
		_, err = io.ReadFull(stream, body[had:])
	}
	return kind, body, err
}

// notificationParts spells n as JSON by hand, since json.Marshal would rewrite its Params.
func notificationParts(n harness.Notification) [][]byte {
	method, _ := json.Marshal(n.Method) // strings always marshal
	if len(n.Params) == 0 {
		return [][]byte{[]byte(`{"method":`), method, []byte(`}`)}
	}
	return [][]byte{[]byte(`{"method":`), method, []byte(`,"params":`), n.Params, []byte(`}`)}
}

// marshal is json.Marshal, less the escapes for HTML.
func marshal(value any) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return out.Bytes(), err
}
