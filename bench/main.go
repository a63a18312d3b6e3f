//go:build linux

// Bench measures Troupe, other Go libraries and the official clients on the same work,
// and checks every answer. docs/performance.md describes the method.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/must"
)

var (
	only = flag.String("only", "trivial,tools,tls,long,paced,turn200,memory,width,start,client,coding-trivial,coding,coding-paced",
		"the parts to run; there are also dsh-trivial, dsh, dsh-paced, dsh-heap, stock, heap, live and pacing")
	repeats = flag.Int("repeats", 3, "how often a quick comparison is run; the median is reported")
	scale   = flag.Int("scale", 1, "multiplies the runs beside the Go peers, for steadier figures or a profile")
	alone   = flag.Bool("alone", false, "measure only Troupe")
)

const modelPace = time.Second / 50

var (
	withTools = script{deltas: 300, calls: 3}

	codingTrivial = workload{runs: 500, parallel: 50, script: script{bash: true}}
	coding        = workload{runs: 64, parallel: 64, script: script{bash: true, deltas: 2000, calls: 5}}
	codingPaced   = workload{runs: 64, parallel: 64, script: script{bash: true, deltas: 2000, calls: 5, gap: modelPace}}
)

var parts = map[string]func(){
	"trivial": workload{warmup: 200, runs: 2000, parallel: 50}.besidePeers,
	"tools":   workload{warmup: 64, runs: 128, parallel: 64, script: withTools}.besidePeers,
	"tls":     workload{warmup: 64, runs: 128, parallel: 64, script: script{deltas: 300, calls: 3, tls: true}}.besidePeers,
	"long":    workload{warmup: 16, runs: 32, parallel: 16, script: script{deltas: 2000, calls: 5}}.besidePeers,
	"paced":   workload{runs: 64, parallel: 64, script: script{deltas: 300, calls: 3, gap: modelPace}}.besidePeers,
	"turn200": workload{warmup: 180, runs: 40, parallel: 1, script: script{deltas: 300, conversation: true}}.besidePeers,
	"memory":  memory, "width": width, "start": start, "client": clientCost,

	"coding-trivial": codingTrivial.besideSDK(bundledStack), "coding": coding.besideSDK(bundledStack), "coding-paced": codingPaced.besideSDK(bundledStack),
	"dsh-trivial": codingTrivial.besideSDK(dshStack), "dsh": coding.besideSDK(dshStack), "dsh-paced": codingPaced.besideSDK(dshStack),

	"heap": heap(bundledStack, 200_000), "dsh-heap": heap(dshStack, 5000), "stock": stockRuntime, "live": live, "pacing": pacing,
}

// scratch holds the programs that are built, and the runs' folders.
var scratch string

func main() {
	flag.Parse()
	switch flag.Arg(0) {
	case "fake":
		serveFake(must.Get(strconv.Atoi(flag.Arg(1))), must.Get(strconv.Atoi(flag.Arg(2))))
	case "troupe":
		runTroupe(flag.Arg(1))
	default:
		scratch = must.Get(os.MkdirTemp("", "troupe-bench-"))
		defer func() { must.Get(0, os.RemoveAll(scratch)) }()
		for name := range strings.SplitSeq(*only, ",") {
			if parts[name] == nil {
				log.Panicf("there is no part %q", name)
			}
			fmt.Printf("\n== %s\n", name)
			parts[name]()
		}
	}
}
