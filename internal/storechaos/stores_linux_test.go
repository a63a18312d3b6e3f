package storechaos

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/pgtest"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/store/postgres"
)

// stores each start an empty store. They return its address, and its server if it has one.
var stores = []struct {
	name  string
	start func(testing.TB) (address string, server process)
}{
	{"folder", func(t testing.TB) (string, process) { return t.TempDir(), nil }},
	{"postgres", func(t testing.TB) (string, process) {
		s := pgtest.Start(t)
		return s.URL(), s
	}},
	{"jetstream", func(t testing.TB) (string, process) {
		s := &natsServer{settings: natsSettings{Port: freePort(), Dir: t.TempDir()}}
		must.OK(t, s.Start())
		t.Cleanup(func() { must.OK(t, s.Kill()) })
		return fmt.Sprint("nats://127.0.0.1:", s.settings.Port), s
	}},
}

func openStore(ctx context.Context, address string) (s store.Store, closeStore func() error, err error) {
	switch scheme, _, _ := strings.Cut(address, "://"); scheme {
	case "postgres":
		s, err := postgres.Open(ctx, address)
		return s, s.Close, err
	case "nats":
		conn, err := nats.Connect(address, nats.MaxReconnects(-1), nats.ReconnectWait(250*time.Millisecond), nats.PingInterval(2*time.Second),
			nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})) // the default one prints
		if err != nil {
			return nil, nil, err
		}
		s, err := cluster.OpenStore(ctx, conn, cluster.Config{})
		if err != nil {
			conn.Close()
		}
		return s, func() error { defer conn.Close(); return s.Close() }, err
	}
	return store.NewFolder(address), func() error { return nil }, nil
}

// useStore opens a store for as long as t lasts.
func useStore(t testing.TB, address string) store.Store {
	s, closeStore, err := openStore(must.Context(t), address)
	must.OK(t, err)
	t.Cleanup(func() { must.OK(t, closeStore()) })
	return s
}

// A natsServer is a child that keeps its port and its data across restarts.
type natsServer struct {
	*child
	settings natsSettings
}

type natsSettings struct {
	Port int
	Dir  string
}

func (s *natsServer) Start() (err error) {
	if s.child, err = startChild(asNATS, s.settings); err == nil {
		_, err = bufio.NewReader(s.child).ReadString('\n')
	}
	return err
}

func serveNATS(settings natsSettings) error {
	s, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: settings.Port, NoSigs: true, JetStream: true, StoreDir: settings.Dir, SyncAlways: true,
	})
	if err != nil {
		return err
	}
	if s.Start(); !s.ReadyForConnections(time.Minute) {
		return errors.New("the NATS server did not start")
	}
	fmt.Println("ready")
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

// freePort picks from below the ports that the system hands out, so that it stays free while its server is down.
func freePort() int {
	for {
		port := 30_000 + rand.N(2000)
		if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil && listener.Close() == nil {
			return port
		}
	}
}
