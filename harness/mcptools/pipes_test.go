package mcptools

import (
	"context"
	"io"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/troupe/troupe/internal/must"
)

func TestAWriteEndsWithItsContextAndLeavesAWholeLine(t *testing.T) {
	r, w := io.Pipe()
	echo := newPipes(w, r)
	defer echo.Close() //nolint:errcheck // pipes in memory close without error
	ctx, cancel := context.WithCancel(t.Context())
	written := make(chan error)
	go func() { written <- echo.Write(ctx, &jsonrpc.Request{Method: "first"}) }()
	must.Eventually(t, func() bool { return len(echo.writing) == 1 })
	cancel()
	must.Is(t, must.Receive(t, written), context.Canceled)

	go func() { written <- echo.Write(t.Context(), &jsonrpc.Request{Method: "second"}) }()
	for _, method := range []string{"first", "second"} {
		must.Equal(t, must.Get(echo.Read(t.Context())).(*jsonrpc.Request).Method, method)
	}
	must.OK(t, must.Receive(t, written))
}
