// Package wire holds the framing and the types of the DeepSeek Harness SDK
// protocol: JSON-RPC 2.0, one object per line.
//
// A [Framer] reads only as much of each line as routing needs. Payloads stay
// raw until an accessor such as [Event.AssistantMessage] asks for them.
package wire
