//go:build linux

package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
)

const longTurns, sampledTurns = 1000, 50

var chat = script{deltas: 300}

// longConversation measures a turn as its conversation grows. To show how much of that the larger
// request explains, a second conversation reaches the same size in its first turn.
func longConversation() {
	var requestKB []int // the calls come one at a time
	withModel(func(call *harnesstest.ModelCall) {
		requestKB = append(requestKB, len(call.Body)>>10)
		chat.serve(call)
	}, func(modelURL, home, workspace string) {
		m := troupe().run(job{Launch: bundledLaunch(modelURL, home), Workspace: workspace, Runs: longTurns, Answer: chat.answer(), Conversation: true})
		last := len(m.TurnMillis) - 1
		fmt.Printf("ms of CPU a turn, in each %d turns: %.1f\nthe last request has %d KB\n", sampledTurns, m.TurnMillis[:last], requestKB[longTurns-1])
		fmt.Printf("a short conversation whose last request has %d KB: %.1f ms\n", requestKB[len(requestKB)-1], m.TurnMillis[last])
	})
}

// converse is the client's side of longConversation.
func converse(h *harness.Harness, j job) (millis []float64) {
	turns := func(session string, from int) float64 {
		before := allCPUSeconds(h)
		for i := from; i < from+sampledTurns; i++ {
			if answer := must.Get(h.Session(session).Run(context.Background(), strconv.Itoa(i))).FinalResponse; answer != j.Answer+strconv.Itoa(i) {
				log.Panicf("turn %d got %q", i, answer)
			}
		}
		return (allCPUSeconds(h) - before) * 1000 / sampledTurns
	}
	for from := 0; from < j.Runs; from += sampledTurns {
		millis = append(millis, turns("long", from))
	}
	must.Get(0, h.Session("long").Close(context.Background()))
	// The model repeats the prompt, so half the size is enough.
	must.Get(h.Session("large").Run(context.Background(), strings.Repeat(j.Answer, (j.Runs-sampledTurns)/2)))
	return append(millis, turns("large", 0))
}

// allCPUSeconds returns the CPU so far of this process and its runtime.
func allCPUSeconds(h *harness.Harness) float64 {
	_, stat, _ := strings.Cut(string(must.Get(os.ReadFile(fmt.Sprintf("/proc/%d/stat", h.Stats().Runtimes[0].PID)))), ") ")
	fields := strings.Fields(stat)
	const user, system, ticksPerSecond = 11, 12, 100
	return cpuSeconds() + float64(must.Get(strconv.Atoi(fields[user]))+must.Get(strconv.Atoi(fields[system])))/ticksPerSecond
}
