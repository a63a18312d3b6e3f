package messages

import "github.com/troupe/troupe/wire"

// ParseInitializeResult reads the result of the handshake, or gives a [*ProtocolError].
func ParseInitializeResult(result []byte) (wire.InitializeResult, error) {
	var fields struct {
		ServerInfo struct {
			Name    *string `json:"name"`
			Version *string `json:"version"`
		} `json:"serverInfo"`
		Capabilities wire.Capabilities `json:"sessionCapabilities"`
	}
	if wire.Decode(result, &fields) != nil || fields.ServerInfo.Name == nil || fields.ServerInfo.Version == nil {
		return wire.InitializeResult{}, &ProtocolError{Reason: "the result of initialize names no server", Payload: result}
	}
	return wire.InitializeResult{Name: *fields.ServerInfo.Name, Version: *fields.ServerInfo.Version, Capabilities: fields.Capabilities}, nil
}

// ParsePromptResult returns the id of the message that the runtime queued, or gives a [*ProtocolError].
func ParsePromptResult(result []byte) (messageID string, err error) {
	var fields struct {
		MessageID string `json:"messageId"`
	}
	if wire.Decode(result, &fields) != nil || fields.MessageID == "" {
		return "", &ProtocolError{Reason: "the result of session/prompt has no message id", Payload: result}
	}
	return fields.MessageID, nil
}
