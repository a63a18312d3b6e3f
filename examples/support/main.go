// Support is a customer support service for several shops. Each has its own agent, key,
// orders and conversations. It finishes its replies on SIGTERM.
//
//	export ACME_TOKEN=a GLOBEX_TOKEN=g ACME_API_KEY=sk-... GLOBEX_API_KEY=sk-...
//	go run ./examples/support
//
//	acme() { curl -N -H "Authorization: Bearer $ACME_TOKEN" "127.0.0.1:8080$@"; }
//	acme /chats/7 --json '{"text": "Where is order 1001?"}'    # streams the reply
//	acme /chats/7/steer --json '{"text": "In French, please."}' # while it streams
//	acme /chats/7                                               # the history
//	acme /triage --json '{"text": "Order 1001 is on fire."}'    # a typed verdict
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
	"strings"
	"syscall"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
)

func main() {
	address := flag.String("address", "127.0.0.1:8080", "where to listen")
	flag.Parse()
	if err := run(*address); err != nil {
		log.Fatal(err)
	}
}

func run(address string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	tenants, err := loadTenants()
	if err != nil {
		return err
	}
	launch, err := bundled.Launch(ctx, bundled.Options{})
	if err != nil {
		return err
	}
	h, err := harness.New(harness.Config{
		Launch: launch,
		Limits: harness.Limits{QueuedRuns: 100}, // beyond this, a quick 503 is better than a long wait
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, h.Close()) }()
	if err := h.Start(ctx); err != nil {
		return err
	}

	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	log.Printf("listening on http://%s", listener.Addr())
	return (&service{h, tenants}).serve(ctx, listener, 25*time.Second)
}

// loadTenants returns two shops, with their secrets from the environment.
func loadTenants() ([]*tenant, error) {
	tenants := []*tenant{
		{name: "acme", instructions: "You answer Acme's customers. Be brief.", orders: map[string]order{"1001": {"anvil", "shipped"}}},
		{name: "globex", instructions: "You answer Globex's customers. Be formal.", orders: map[string]order{"2001": {"hammock", "delayed"}}},
	}
	for _, t := range tenants {
		prefix := strings.ToUpper(t.name)
		if t.token, t.apiKey = os.Getenv(prefix+"_TOKEN"), os.Getenv(prefix+"_API_KEY"); t.token == "" || t.apiKey == "" {
			return nil, fmt.Errorf("set %[1]s_TOKEN and %[1]s_API_KEY", prefix)
		}
	}
	return tenants, nil
}

// serve answers requests until ctx ends, and then waits up to grace for the runs in flight.
func (s *service) serve(ctx context.Context, listener net.Listener, grace time.Duration) error {
	server := &http.Server{Handler: s.routes(), ReadTimeout: time.Minute}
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
	drainErr := s.harness.Shutdown(draining)
	flushing, cancel := context.WithTimeout(context.Background(), writeTimeout)
	defer cancel()
	return errors.Join(drainErr, server.Shutdown(flushing))
}
