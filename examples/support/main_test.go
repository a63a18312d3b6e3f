//go:build unix

package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/pgtest"
)

// asReplica, when set, makes the test binary run as the service.
const asReplica = "TEST_AS_REPLICA"

const (
	theRun      = "/chats/7/runs/1"
	refundOrder = `!tool refund {"id":"1001"}`
)

func TestMain(m *testing.M) {
	if os.Getenv(asReplica) != "" {
		main()
		return
	}
	goleak.VerifyTestMain(m)
}

// A site is what replicas share: a store, a scripted model and a payment service.
type site struct {
	*dshtest.Model
	t       *testing.T
	env     []string
	refunds chan refundRequest
	pay     chan struct{} // each value lets the payment service answer one request
}

type refundRequest struct{ shop, order, key string }

func newSite(t *testing.T, databaseURL string) *site {
	s := &site{Model: dshtest.Start(t), t: t, refunds: make(chan refundRequest, 10), pay: make(chan struct{}, 1)}
	payments := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.refunds <- refundRequest{r.FormValue("shop"), r.FormValue("order"), r.Header.Get("Idempotency-Key")}
		select {
		case <-s.pay:
			w.WriteHeader(http.StatusCreated)
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(payments.Close)
	home := t.TempDir()
	s.env = []string{
		asReplica + "=1", "GORACE=atexit_sleep_ms=0 halt_on_error=1", "HOME=" + home, "ADDRESS=127.0.0.1:0",
		"DATABASE_URL=" + databaseURL, "PAYMENTS_URL=" + payments.URL, "DEEPSEEK_BASE_URL=" + s.URL, "DEEPSEEK_API_KEY=test",
		"ACME_TOKEN=acme-token", "GLOBEX_TOKEN=globex-token",
	}
	return s
}

// A replica is a process of the service.
type replica struct {
	t       *testing.T
	process *exec.Cmd
	url     string
}

func (s *site) replica() *replica {
	process := exec.CommandContext(s.t.Context(), must.Get(os.Executable()))
	process.Env, process.Dir = s.env, s.t.TempDir()
	stderr := must.Get(process.StderrPipe())
	must.OK(s.t, process.Start())
	s.t.Cleanup(func() { _ = process.Wait() }) // the context has killed it
	line, _ := bufio.NewReader(stderr).ReadString('\n')
	_, url, listens := strings.Cut(strings.TrimSpace(line), "listening on ")
	must.True(s.t, listens, "the replica listens, but said %q", line)
	return &replica{s.t, process, url}
}

func (r *replica) kill() { must.OK(r.t, r.process.Process.Kill()) }

// do returns the status of a tenant's request, and its body, which is closed when the test ends.
func (r *replica) do(tenant, method, path, body, lastEventID string) (int, io.Reader) {
	request := must.Get(http.NewRequestWithContext(must.Context(r.t), method, r.url+path, strings.NewReader(body)))
	name, token, hasToken := strings.Cut(tenant, ":")
	if !hasToken {
		token = name + "-token"
	}
	request.SetBasicAuth(name, token)
	request.Header.Set("Last-Event-ID", lastEventID)
	request.Close = true
	response := must.Get(http.DefaultClient.Do(request)) //nolint:bodyclose // by Cleanup
	r.t.Cleanup(func() { _ = response.Body.Close() })
	return response.StatusCode, response.Body
}

func (r *replica) status(tenant, method, path, body string) int {
	status, _ := r.do(tenant, method, path, body, "")
	return status
}

func (r *replica) submit(tenant, path, text string) int {
	return r.status(tenant, http.MethodPut, path, fmt.Sprintf(`{"text":%q}`, text))
}

// A client reads a run's events as an EventSource does, and keeps what they come to.
type client struct {
	t                  *testing.T
	tenant, path       string
	lines              *bufio.Scanner
	lastID, data, text string
}

func (r *replica) follow(tenant, path string) *client {
	return (&client{t: r.t, tenant: tenant, path: path}).connect(r)
}

// askForRefund submits a run that will wait for an approval, and follows it.
func (r *replica) askForRefund() *client {
	must.Equal(r.t, r.submit("acme", theRun, refundOrder), http.StatusOK)
	return r.follow("acme", theRun)
}

func (c *client) connect(r *replica) *client {
	c.t.Helper()
	status, body := r.do(c.tenant, http.MethodGet, c.path, "", c.lastID)
	must.Equal(c.t, status, http.StatusOK)
	c.lines = bufio.NewScanner(body)
	return c
}

// next returns the next event's name, or "" at the end of the stream.
func (c *client) next() string {
	fields := map[string]string{}
	for c.lines.Scan() && c.lines.Text() != "" {
		name, value, _ := strings.Cut(c.lines.Text(), ": ")
		fields[name] = value
	}
	if len(fields) > 0 {
		c.lastID, c.data = fields["id"], fields["data"]
	}
	switch fields["event"] {
	case "text":
		c.text += data[string](c)
	case "retract":
		c.text = c.text[:len(c.text)-data[int](c)]
	}
	return fields["event"]
}

// expect checks that the next event other than text has that name.
func (c *client) expect(want string) *client {
	c.t.Helper()
	event := c.next()
	for event == "text" {
		event = c.next()
	}
	must.Equal(c.t, event, want)
	return c
}

// approvalPath waits for the run to need one approval, and returns where to send it.
func (c *client) approvalPath() string {
	c.t.Helper()
	approvals := data[[]harness.Approval](c.expect("approvals"))
	must.Equal(c.t, len(approvals), 1)
	must.Equal(c.t, approvals[0].Arguments, `{"id":"1001"}`)
	return c.path + "/approvals/" + approvals[0].CallID
}

func data[T any](c *client) (value T) {
	must.OK(c.t, json.Unmarshal([]byte(c.data), &value))
	return value
}

func TestAStreamResumesAfterItsReplicaIsKilled(t *testing.T) {
	for name, databaseURL := range map[string]func(*testing.T) string{
		"folder":   func(*testing.T) string { return "" },
		"postgres": func(t *testing.T) string { return pgtest.Start(t).URL() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, databaseURL(t))
			s.Handle("!greet", func(call *harnesstest.ModelCall) {
				if s.Calls("!greet") > 1 {
					call.Say("Good ", "day.")
					return
				}
				call.Stream("Grüß ")
				<-call.Context().Done()
			})
			killed := s.replica()
			must.Equal(t, killed.submit("acme", theRun, "!greet"), http.StatusOK)
			c := killed.follow("acme", theRun)
			must.Equal(t, c.next(), "text")
			must.Equal(t, c.text, "Grüß ")
			survivor := s.replica()
			killed.kill()
			c.expect("")

			must.Equal(t, c.connect(survivor).next(), "retract")
			must.Equal(t, data[string](c.expect("done")), "Good day.")
			must.Equal(t, c.text, "Good day.")
			must.Equal(t, c.connect(survivor).next(), "")
			must.Equal(t, survivor.submit("acme", theRun, "!greet"), http.StatusOK)
			must.Equal(t, survivor.follow("acme", theRun).expect("retract").expect("done").text, "Good day.")
			must.Equal(t, s.Calls("!greet"), 2)
		})
	}
}

func TestARefundThatIsCutShortIsRepeatedWithItsKey(t *testing.T) {
	t.Parallel()
	s := newSite(t, "")
	asking := s.replica()
	c := asking.askForRefund()
	approval := c.approvalPath()
	asking.kill()
	must.Equal(t, len(s.refunds), 0)

	paying := s.replica()
	must.Equal(t, paying.status("acme", http.MethodPut, approval, `{"allow":true}`), http.StatusOK)
	first := must.Receive(t, s.refunds)
	must.True(t, first.key != "", "the refund has a key")
	must.Equal(t, first, refundRequest{shop: "acme", order: "1001", key: first.key})
	paying.kill()

	survivor := s.replica()
	must.Equal(t, must.Receive(t, s.refunds), first)
	s.pay <- struct{}{}
	must.Equal(t, c.connect(survivor).expect("done").text, "201 Created")
	must.Equal(t, len(s.refunds), 0)
}

func TestShutdownFinishesARefundAndHandsItsRunOver(t *testing.T) {
	t.Parallel()
	s := newSite(t, "")
	leaving := s.replica()
	c := leaving.askForRefund()
	must.Equal(t, leaving.status("acme", http.MethodPut, c.approvalPath(), `{"allow":true}`), http.StatusOK)
	must.Receive(t, s.refunds)

	must.OK(t, leaving.process.Process.Signal(syscall.SIGTERM))
	must.Eventually(t, func() bool { return leaving.submit("acme", theRun, refundOrder) == http.StatusServiceUnavailable })
	s.pay <- struct{}{}
	must.OK(t, leaving.process.Wait())

	must.Equal(t, c.connect(s.replica()).expect("done").text, "201 Created")
	must.Equal(t, len(s.refunds), 0)
}

func TestTenantsCannotReachEachOthersRuns(t *testing.T) {
	t.Parallel()
	s := newSite(t, "")
	r := s.replica()
	c := r.askForRefund()
	approval := c.approvalPath()

	for _, chat := range []string{"7", "acme.7", "%2F..%2Facme.7"} {
		must.Equal(t, r.status("globex", http.MethodGet, strings.Replace(theRun, "7", chat, 1), ""), http.StatusNotFound)
		must.Equal(t, r.status("globex", http.MethodPut, strings.Replace(approval, "7", chat, 1), `{"allow":true}`), http.StatusNotFound)
	}
	for _, stranger := range []string{"acme:globex-token", "acme:", "other", "other:"} {
		must.Equal(t, r.status(stranger, http.MethodPut, approval, `{"allow":true}`), http.StatusUnauthorized)
	}
	must.Equal(t, r.submit("globex", theRun, "!recall"), http.StatusOK)
	must.Equal(t, r.follow("globex", theRun).expect("done").text, "nothing")

	must.Equal(t, r.status("acme", http.MethodPut, approval, `{"alow":true}`), http.StatusBadRequest)
	must.Equal(t, r.status("acme", http.MethodPut, approval, `{"allow":false,"reason":"It has arrived."}`), http.StatusOK)
	must.Equal(t, r.status("acme", http.MethodPut, approval, `{"allow":true}`), http.StatusBadRequest)
	must.Contain(t, c.connect(r).expect("done").text, "It has arrived.")
	must.Equal(t, len(s.refunds), 0)
}

func TestAReplicaNeedsAPaymentService(t *testing.T) {
	t.Setenv("PAYMENTS_URL", "")
	must.Contain(t, fmt.Sprint(serve()), "set PAYMENTS_URL")
}

func TestFailures(t *testing.T) {
	t.Parallel()
	r := newSite(t, "").replica()
	must.Equal(t, r.status("acme", http.MethodPut, theRun, "{"), http.StatusBadRequest)
	must.Equal(t, r.submit("acme", theRun, " "), http.StatusBadRequest)
	must.Equal(t, r.submit("acme", theRun, strings.Repeat("x", 64<<10)), http.StatusBadRequest)
	for lastEventID, want := range map[string]int{"": http.StatusNotFound, "3": http.StatusNotFound, "x": http.StatusBadRequest, "-1": http.StatusBadRequest} {
		status, _ := r.do("acme", http.MethodGet, theRun, "", lastEventID)
		must.Equal(t, status, want)
	}

	must.Equal(t, r.submit("acme", theRun, "!401"), http.StatusOK)
	must.Equal(t, r.submit("acme", theRun, "another prompt"), http.StatusBadRequest)
	must.Equal(t, data[string](r.follow("acme", theRun).expect("failed")), "auth")

	const forged = "a\n\nevent: failed"
	must.Equal(t, r.submit("acme", "/chats/7/runs/2", "!say "+forged), http.StatusOK)
	must.Equal(t, r.follow("acme", "/chats/7/runs/2").expect("done").text, forged)
}
