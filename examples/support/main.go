// Support answers the customers of several shops. Start as many replicas as you like: each
// serves any request, and goes on with the runs of one that has stopped or died.
//
//	export ACME_TOKEN=a GLOBEX_TOKEN=g DEEPSEEK_API_KEY=sk-... PAYMENTS_URL=http://127.0.0.1:9000/refunds
//	export DATABASE_URL=postgres://... # without it, replicas share this machine's state folder
//	go run ./examples/support
//
//	acme() { curl -N -u "acme:$ACME_TOKEN" "127.0.0.1:8080/chats/7/runs/$@"; }
//	acme 1 -X PUT --json '{"text": "Please refund order 1001."}'
//	acme 1                        # streams the reply, up to the approval that it needs
//	acme 1/approvals/CALL_ID -X PUT --json '{"allow": true}'
//	acme 1 -H "Last-Event-ID: ID" # streams the rest
package main

import (
	"cmp"
	"context"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/store/postgres"
)

func main() {
	if err := serve(); err != nil {
		log.Fatal(err)
	}
}

func serve() error {
	if os.Getenv("PAYMENTS_URL") == "" {
		return errors.New("set PAYMENTS_URL to the service that pays refunds")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	launch, err := bundled.Launch(ctx, bundled.Options{})
	if err != nil {
		return err
	}
	cfg := harness.Config{Launch: launch, AgentFor: agentFor}
	if database := os.Getenv("DATABASE_URL"); database != "" {
		db, err := postgres.Open(ctx, database)
		if err != nil {
			return err
		}
		defer db.Close() //nolint:errcheck // the program is ending
		cfg.Store = db
	}
	listener, err := net.Listen("tcp", cmp.Or(os.Getenv("ADDRESS"), "127.0.0.1:8080"))
	if err != nil {
		return err
	}
	h, err := harness.New(cfg)
	if err != nil {
		return err
	}
	if err := h.Start(ctx); err != nil {
		return errors.Join(err, h.Close())
	}

	mux := http.NewServeMux()
	mux.Handle("PUT /chats/{chat}/runs/{run}", forTenant(h, submit))
	mux.Handle("GET /chats/{chat}/runs/{run}", forTenant(h, stream))
	mux.Handle("PUT /chats/{chat}/runs/{run}/approvals/{call}", forTenant(h, decide))
	server := &http.Server{Handler: http.MaxBytesHandler(mux, 64<<10), ReadTimeout: time.Minute, WriteTimeout: time.Minute}
	log.Printf("listening on http://%s", listener.Addr())
	go func() { log.Print(server.Serve(listener)); stop() }()
	<-ctx.Done()

	// The Harness goes first. It lets tools finish, hands its runs over, and ends the streams that the server waits for.
	grace, cancel := context.WithTimeout(context.Background(), 25*time.Second)
	defer cancel()
	return errors.Join(h.Shutdown(grace), server.Shutdown(grace))
}

// agentFor is called on whichever replica works on a run. The agent has one tool, and a person approves each call.
func agentFor(_ context.Context, run harness.RunInfo) (harness.Agent, error) {
	return harness.Agent{
		Instructions: "You answer the customers of the shop " + run.Tenant + ". Be brief.",
		Tools:        []harness.Tool{harness.NewTool("refund", "Refunds an order.", refund).Idempotent()},
		OnApproval:   func(context.Context, harness.Approval) (bool, error) { return false, harness.ErrSuspend },
	}, nil
}

type order struct {
	ID string `json:"id" jsonschema:"The order's number, such as 1001."`
}

// refund is called again if its replica dies. The key is then the same, so the payment service pays once.
func refund(ctx context.Context, o order) (string, error) {
	call, _ := harness.CallInfo(ctx)
	query := url.Values{"shop": {call.Tenant}, "order": {o.ID}} // the model cannot choose the shop
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, os.Getenv("PAYMENTS_URL")+"?"+query.Encode(), nil)
	if err != nil {
		return "", err
	}
	request.Header.Set("Idempotency-Key", call.Key)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	return response.Status, response.Body.Close()
}

var (
	tokens   = map[string]string{"acme": os.Getenv("ACME_TOKEN"), "globex": os.Getenv("GLOBEX_TOKEN")}
	statuses = map[string]int{"invalid": 400, "unknown_run": 404, "no_run": 409, "closed": 503, "try_again": 503}
)

// forTenant gives handle the chat in the path. Its id begins with the tenant's name, so no other tenant can reach it.
func forTenant(h *harness.Harness, handle func(http.ResponseWriter, *http.Request, *harness.Session) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		tenant, token, _ := r.BasicAuth()
		if token == "" || subtle.ConstantTimeCompare([]byte(token), []byte(tokens[tenant])) != 1 {
			w.Header().Set("WWW-Authenticate", `Basic realm="support"`)
			http.Error(w, "unauthorized", http.StatusUnauthorized)
		} else if err := handle(w, r, h.Session(tenant+"."+r.PathValue("chat"))); err != nil {
			log.Printf("%s: %q", tenant, err)
			kind := harness.ErrorKind(err) // the error's text is not for clients
			http.Error(w, kind, cmp.Or(statuses[kind], http.StatusInternalServerError))
		}
	}
}

// submit returns once the message is stored. Like decide, it is safe to repeat.
func submit(_ http.ResponseWriter, r *http.Request, chat *harness.Session) error {
	var body struct{ Text string }
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
		return errors.Join(harness.ErrInvalid, err)
	}
	tenant, _, _ := r.BasicAuth()
	_, err := chat.Submit(r.Context(), r.PathValue("run"), body.Text, harness.WithTenant(tenant))
	return err
}

func decide(_ http.ResponseWriter, r *http.Request, chat *harness.Session) error {
	var body struct {
		Allow  *bool // a misspelled field must not be a refusal, which is final
		Reason string
	}
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil || body.Allow == nil {
		return errors.Join(harness.ErrInvalid, err)
	}
	return chat.Attach(r.PathValue("run")).Decide(r.Context(), r.PathValue("call"), *body.Allow, body.Reason)
}

// stream sends a run's events. A client stops at "done" or "failed". If the stream ends earlier, as it does at
// "approvals", a deploy or WriteTimeout, the client goes on from Last-Event-ID on any replica.
// "retract" takes that many bytes of UTF-8 off the end of the text.
func stream(w http.ResponseWriter, r *http.Request, chat *harness.Session) error {
	after, err := strconv.ParseUint(cmp.Or(r.Header.Get("Last-Event-ID"), "0"), 10, 63)
	if err != nil {
		return errors.Join(harness.ErrInvalid, err)
	}
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-store")
	for update, err := range chat.Attach(r.PathValue("run")).Updates(r.Context(), int64(after)) {
		switch suspended, _ := errors.AsType[*harness.SuspendedError](err); {
		case suspended != nil:
			send(w, update.Seq, "approvals", suspended.Approvals)
		case update.Result != nil && err != nil:
			send(w, update.Seq, "failed", harness.ErrorKind(err))
		case update.Result != nil:
			send(w, update.Seq, "done", update.Result.FinalResponse)
		case update.Retracted > 0:
			send(w, update.Seq, "retract", update.Retracted)
		case update.Text != "":
			send(w, update.Seq, "text", update.Text)
		case errors.Is(err, harness.ErrUnknownRun), errors.Is(err, harness.ErrInvalid), errors.Is(err, harness.ErrSessionLost):
			return err // any other only ends the stream, since an EventSource gives up at an error status
		}
	}
	return nil
}

// send writes a server-sent event. Its data is JSON, which has no newline, so the model's text cannot forge an event.
func send(w http.ResponseWriter, id int64, event string, value any) {
	data, _ := json.Marshal(value)
	_, _ = fmt.Fprintf(w, "id: %d\nevent: %s\ndata: %s\n\n", id, event, data)
	_ = http.NewResponseController(w).Flush() // a failed write ends the request's context, and so the stream
}
