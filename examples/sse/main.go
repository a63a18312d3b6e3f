// Sse is an HTTP service that streams runs as server-sent events. It cancels a
// run when its client disconnects, answers 503 when too many runs wait, and drains on SIGTERM.
//
//	go run ./examples/sse -fake
//	curl -N --json '{"prompt": "say hi"}' http://127.0.0.1:8080/run
//
// Whoever can send a prompt can run commands on this machine. The example has
// no authentication, so it listens on loopback only: add yours before you change that.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/harness/harnesstest"
)

var echo = harnesstest.Register("echo", harnesstest.Runtime{
	Turn: func(t *harnesstest.Turn) { t.Say("[fake] ", t.Prompt) },
})

func main() {
	harnesstest.Main()
	port := flag.Int("port", 8080, "the port on 127.0.0.1")
	fake := flag.Bool("fake", false, "use a fake runtime that repeats the prompt: no model, Node or key")
	flag.Parse()
	if err := run(*port, *fake); err != nil {
		log.Fatal(err)
	}
}

func run(port int, fake bool) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	launch := echo.Launch()
	if !fake {
		if launch, err = bundled.Launch(ctx, bundled.Options{Progress: os.Stderr}); err != nil {
			return err
		}
	}
	h, err := harness.New(harness.Config{
		Launch:   launch,
		Runtimes: 2,
		Limits:   harness.Limits{QueuedRuns: 100}, // beyond this, a quick 503 is better than a long wait
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, h.Close()) }()
	if err := h.Start(ctx); err != nil {
		return err
	}

	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return err
	}
	log.Printf("listening on http://%s", listener.Addr())
	return serve(ctx, listener, h, 25*time.Second)
}

// serve answers requests until ctx ends, and then waits up to grace for the runs in flight.
func serve(ctx context.Context, listener net.Listener, h *harness.Harness, grace time.Duration) error {
	mux := http.NewServeMux()
	mux.Handle("POST /run", runHandler{h})
	server := &http.Server{Handler: localOnly(mux), ReadTimeout: time.Minute}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}

	// Shut the harness down first. It refuses new runs, and fails those still running after
	// grace, so that each handler can send a last event before the server stops.
	draining, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	drainErr := h.Shutdown(draining)
	flushing, cancel := context.WithTimeout(context.Background(), writeTimeout)
	defer cancel()
	return errors.Join(drainErr, server.Shutdown(flushing))
}

// localOnly refuses requests from web pages, which could otherwise reach loopback through their visitor's browser.
func localOnly(next http.Handler) http.Handler {
	return http.NewCrossOriginProtection().Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if host, _, _ := net.SplitHostPort(r.Host); host != "127.0.0.1" && host != "localhost" {
			http.Error(w, "this service answers only as 127.0.0.1 or localhost", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	}))
}
