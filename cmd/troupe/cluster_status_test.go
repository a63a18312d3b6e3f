package main

import (
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
)

func httpGet(t *testing.T, url string) (status int, body string) {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(url)
	must.OK(t, err)
	defer func() { must.OK(t, response.Body.Close()) }()
	return response.StatusCode, string(must.Get(io.ReadAll(response.Body)))
}

func TestMetricsHealthAndStatus(t *testing.T) {
	becomeNewUser(t)
	node := startNode(t, "--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0", "--runs-per-runtime", "1", "--model", "small")
	url, site := listeningAt.FindString(node.stderr.String()), regexp.MustCompile(`http://[^/]+`).FindString(node.stderr.String())
	awaitHealth := func(want int, says string) {
		t.Helper()
		must.Eventually(t, func() bool {
			status, body := httpGet(t, site+"/healthz")
			return status == want && strings.Contains(body, says)
		})
	}
	awaitHealth(http.StatusOK, "ok")
	invoke(t, "run", "--nats", url, "--session", "secret-session", "secret-prompt").exits(exitOK)
	invoke(t, "run", "--nats", url, "fail").exits(exitFailed)
	awaitHealth(http.StatusServiceUnavailable, "unwell: its API key")

	hold := newHold(t)
	running := invoke(t, "run", "--nats", url, hold.prompt)
	must.Receive(t, hold.reached)
	waiting := invoke(t, "run", "--nats", url, "waits")
	must.Eventually(t, func() bool {
		return invoke(t, "status", "--nats", url, "--backlog").exits(exitOK).stdout.String() == "1\n"
	})
	table := invoke(t, "status", "--nats", url).exits(exitOK).stdout.String()
	must.Contain(t, strings.Join(strings.Fields(table), " "), "unwell 1/1 1 0 1 1 small", "is unwell: its API key", "failed runs: 1 auth", "backlog: 1")

	_, text := httpGet(t, site+"/metrics")
	must.Get(new(expfmt.TextParser).TextToMetricFamilies(strings.NewReader(text)))
	must.Contain(t, text, "\ntroupe_node_runs 1\n", "\ntroupe_node_capacity 1\n", "\ntroupe_node_healthy 0\n", "\ntroupe_cluster_backlog 1\n",
		`troupe_runs_total{gen_ai_provider_name="deepseek",gen_ai_request_model="small",outcome="auth"} 1`, "troupe_run_duration_seconds_bucket")
	must.NotContain(t, text, "secret")

	waiting.interrupt()
	waiting.exits(exitFailed)
	node.interrupt()
	awaitHealth(http.StatusServiceUnavailable, "draining")
	hold.release()
	running.exits(exitOK)
	node.exits(exitOK)
}

func TestBadMetricsAddress(t *testing.T) {
	becomeNewUser(t)
	busy := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	defer func() { must.OK(t, busy.Close()) }()
	for _, address := range []string{"9464", "127.0.0.1:99999", busy.Addr().String()} {
		c := invoke(t, "node", "--fake", "--listen", "127.0.0.1:0", "--metrics", address).exits(exitUsage, "--metrics")
		must.Equal(t, strings.Count(c.stderr.String(), "\n"), 1)
	}
}

func TestStatusTable(t *testing.T) {
	now, text := time.Now(), hostile+"\n\tforged"
	ready := harness.Stats{Runtimes: []harness.RuntimeStats{{State: harness.StateReady}}}
	dead := string(statusTable([]cluster.NodeStatus{{ID: "a", Silent: true, Runs: 3, Capacity: 8, Stats: ready, Seen: now.Add(-3 * time.Second)}}, 7, now))
	must.Contain(t, dead, "silent", "3s ago", "nodes: 0, slots in use: 0 of 0, backlog: 7")
	must.NotContain(t, dead, "serving")
	must.NotContain(t, dead, "ready")

	table := string(statusTable([]cluster.NodeStatus{{
		ID: text, Host: text, Model: text, Unwell: text, Outcomes: map[string]int{text: 1},
		Stats: harness.Stats{Runtimes: []harness.RuntimeStats{{State: harness.RuntimeState(text)}}},
	}}, 0, now))
	must.Equal(t, sanitize(table), table)
	must.Equal(t, strings.Count(table, "\n"), 6)
	must.Contain(t, string(statusJSON([]cluster.NodeStatus{{Model: "\u009b2J"}})), `"state":"serving"`, `"model":"\u009b2J"`)
}
