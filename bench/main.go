//go:build linux

// Bench measures Troupe and the official clients on the same work,
// and checks every answer. docs/performance.md describes the method.
package main

import (
	"flag"
	"fmt"
	"log"
	"math"
	"strconv"
	"strings"

	"github.com/troupe/troupe/internal/must"
)

var (
	repeats = flag.Int("repeats", 3, "how often each comparison is run; the median is reported")
	only    = flag.String("only", "trivial,unpaced,paced", "the parts to run; there are also width, long, live, start, soak, stock, pacing, client, heap, dsh-trivial, dsh-unpaced, dsh-paced and dsh-memory")
	alone   = flag.Bool("alone", false, "leave out the official client")
	maxRuns = flag.Int("runs", math.MaxInt, "the most runs in a part on dsh, for a quick check")
)

var parts = map[string]func(){
	"trivial": trivial.compare, "unpaced": unpaced.compare, "paced": paced.compare,
	"width": width, "long": longConversation, "start": start, "live": live, "soak": soak,
	"stock": stockRuntime, "pacing": pacing, "client": clientCost, "heap": heap,
	"dsh-trivial": besideSDK(trivial, 500), "dsh-unpaced": besideSDK(unpaced, 64), "dsh-paced": besideSDK(paced, 64), "dsh-memory": dshMemory,
}

func main() {
	flag.Parse()
	switch flag.Arg(0) {
	case "fake":
		serveFake(must.Get(strconv.Atoi(flag.Arg(1))), must.Get(strconv.Atoi(flag.Arg(2))))
	case "troupe":
		runTroupe(flag.Arg(1))
	default:
		for name := range strings.SplitSeq(*only, ",") {
			if parts[name] == nil {
				log.Fatalf("there is no part %q", name)
			}
			fmt.Printf("\n== %s\n", name)
			parts[name]()
		}
	}
}
