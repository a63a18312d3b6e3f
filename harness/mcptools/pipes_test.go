package mcptools

import (
	"context"
	"io"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/troupe/troupe/internal/must"
)

// newEcho returns pipes that read what they write.
func newEcho(t *testing.T) *pipes {
	r, w := io.Pipe()
	echo := newPipes(w, r)
	t.Cleanup(func() { must.OK(t, echo.Close()) })
	return echo
}

func readMethod(p *pipes) (string, error) {
	message, err := p.Read(context.Background())
	if err != nil {
		return "", err
	}
	return message.(*jsonrpc.Request).Method, nil
}

func TestACancelledCallIsNotSent(t *testing.T) {
	echo := newEcho(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for range 50 { // select picks at random
		must.Is(t, echo.Write(ctx, &jsonrpc.Request{Method: "cancelled"}), context.Canceled)
	}
	go func() { _ = echo.Write(t.Context(), &jsonrpc.Request{Method: "wanted"}) }()
	must.Equal(t, must.Get(readMethod(echo)), "wanted")
}

func TestALogIsSkippedButABadMessageIsAnError(t *testing.T) {
	const message = `{"jsonrpc":"2.0","method":"a}{b"}`
	for line, isLog := range map[string]bool{
		"":          true,
		"listening": true,
		`{"level":"debug","got":` + message + `}`: true,
		`{"error":"no cache","level":"warning"}`:  true,
		`{"method":"GET","status":200}`:           true,
		`{"id":1,"result":{}}`:                    false,
		`{"jsonrpc":"2.0","id":1,"result":`:       false,
		message + message:                         false,
	} {
		method, err := readMethod(newPipes(nil, io.NopCloser(strings.NewReader(line+"\r\n"+message+"\r\n"))))
		if isLog != (err == nil) || isLog && method != "a}{b" {
			t.Errorf("after %s: %q, %v", line, method, err)
		}
	}
}

func TestAWriteEndsWithItsContextAndLeavesAWholeLine(t *testing.T) {
	echo := newEcho(t)
	ctx, cancel := context.WithCancel(t.Context())
	written := make(chan error)
	go func() { written <- echo.Write(ctx, &jsonrpc.Request{Method: "first"}) }()
	must.Eventually(t, func() bool { return len(echo.writing) == 1 })
	cancel()
	must.Is(t, must.Receive(t, written), context.Canceled)

	go func() { written <- echo.Write(t.Context(), &jsonrpc.Request{Method: "second"}) }()
	for _, method := range []string{"first", "second"} {
		must.Equal(t, must.Get(readMethod(echo)), method)
	}
	must.OK(t, must.Receive(t, written))
}
