package cluster_test

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
)

var echo = harnesstest.Register("echo", harnesstest.Runtime{})

func Example() {
	ctx := context.Background()
	conn, disconnect := connect()
	defer disconnect()

	// On each machine that does the work:
	h, err := harness.New(harness.Config{Launch: echo.Launch()})
	if err != nil {
		panic(err)
	}
	defer func() { _ = h.Close() }()
	node, err := cluster.Serve(ctx, conn, h, cluster.Config{})
	if err != nil {
		panic(err)
	}
	defer func() { _ = node.Shutdown(ctx) }()

	// Wherever the prompts come from:
	client, err := cluster.Connect(ctx, conn, cluster.Config{})
	if err != nil {
		panic(err)
	}
	defer func() { _ = client.Close() }()
	for _, outcome := range client.RunAll(ctx, []string{"one", "two"}) {
		if outcome.Err != nil {
			panic(outcome.Err)
		}
		fmt.Println(outcome.Result.FinalResponse)
	}
	// Output:
	// one
	// two
}

// connect stands in for nats.Connect(url, nats.MaxReconnects(-1)), with a server inside this process.
func connect() (conn *nats.Conn, disconnect func()) {
	dir, err := os.MkdirTemp("", "nats")
	if err != nil {
		panic(err)
	}
	s, err := server.NewServer(&server.Options{DontListen: true, NoSigs: true, JetStream: true, StoreDir: dir})
	if err != nil {
		panic(err)
	}
	s.Start()
	if conn, err = nats.Connect("", nats.InProcessServer(s), nats.Timeout(time.Minute)); err != nil {
		panic(err)
	}
	return conn, func() {
		conn.Close()
		s.Shutdown()
		_ = os.RemoveAll(dir)
	}
}
