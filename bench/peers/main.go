//go:build linux

// Peers is the benchmark's client for other Go libraries. It takes the same job as Troupe's,
// and prints the same measurement. It is a module of its own, so that Troupe does not depend on them.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

type job struct {
	Launch                 struct{ BaseURL, APIKey string }
	Warmup, Runs, Parallel int
	Answer, Streamed       string
	Conversation           bool
}

// An agent answers a prompt, and writes its text to streamed as that comes.
// In a Conversation it keeps the history, and is called once at a time.
type agent func(ctx context.Context, prompt string, streamed *strings.Builder) (answer string, err error)

var libraries = map[string]func(job) agent{"openai-go": newOpenAI, "Fantasy": newFantasy, "Eino": newEino}

// Every agent has these, and the tool echo.
const (
	modelName       = "deepseek-flash"
	instructions    = "You are a helpful agent."
	echoDescription = "Returns its text."
)

type echoInput struct {
	Text string `json:"text"`
}

// httpClient keeps all its connections, where the default one keeps two.
var httpClient = &http.Client{Transport: &http.Transport{ForceAttemptHTTP2: true, MaxIdleConnsPerHost: 1 << 14}}

func main() {
	var j job
	must(0, json.Unmarshal([]byte(os.Args[2]), &j))
	answer := libraries[os.Args[1]](j)
	idle := statusMB("VmRSS")
	j.runAll(answer, 0, j.Warmup)
	cpuBefore, began := cpuSeconds(), time.Now()
	j.runAll(answer, j.Warmup, j.Warmup+j.Runs)
	must(0, json.NewEncoder(os.Stdout).Encode(map[string]float64{
		"CPU": cpuSeconds() - cpuBefore, "Wall": time.Since(began).Seconds(), "IdleMB": idle, "PeakMB": statusMB("VmHWM"),
	}))
}

func (j job) runAll(answer agent, from, to int) {
	var taken atomic.Int64
	var workers sync.WaitGroup
	for range min(j.Parallel, to-from) {
		workers.Go(func() {
			for i := from + int(taken.Add(1)) - 1; i < to; i = from + int(taken.Add(1)) - 1 {
				var streamed strings.Builder
				prompt := strconv.Itoa(i)
				if got := must(answer(context.Background(), prompt, &streamed)); got != j.Answer+prompt || streamed.String() != j.Streamed+prompt {
					log.Panicf("run %d answered %q, and streamed %q", i, got, &streamed)
				}
			}
		})
	}
	workers.Wait()
}

func cpuSeconds() float64 {
	var usage syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
}

func statusMB(field string) float64 {
	match := regexp.MustCompile(fmt.Sprintf(`%s:\s*(\d+)`, field)).FindSubmatch(must(os.ReadFile("/proc/self/status")))
	return must(strconv.ParseFloat(string(match[1]), 64)) / 1024
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}
