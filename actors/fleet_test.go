package actors

import (
	"context"
	"testing"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/messages"
)

// readyFleet has a ready member for each processInfo.
func readyFleet(cfg Config, infos ...processInfo) *fleet {
	f := &fleet{cfg: &cfg}
	for _, info := range infos {
		m := f.add()
		m.state, m.processInfo = messages.StateReady, info
	}
	return f
}

func TestNewSessionGoesToTheLeastBusyRuntime(t *testing.T) {
	f := readyFleet(Config{Runtimes: 3, MaxRunsPerRuntime: 2}, processInfo{runs: 2}, processInfo{runs: 1, conversations: 1}, processInfo{runs: 1})
	must.Equal(t, f.place(true, false).id, 3)
	f.get(3).retired = true
	must.Equal(t, f.place(true, false).id, 2)
	f.get(2).runs = 2
	must.Equal(t, f.place(true, false), nil)
}

func TestConversationsPinFewProcesses(t *testing.T) {
	f := readyFleet(Config{Runtimes: 1, MaxRunsPerRuntime: 1}, processInfo{conversations: 1}, processInfo{conversations: 1, runs: 1}, processInfo{})
	f.get(1).retired, f.get(2).retired = true, true
	must.Equal(t, f.place(true, false).id, 2)
	must.Equal(t, f.place(false, false).id, 3)
	f.get(1).canResume = true
	must.Equal(t, f.place(true, false).id, 3)
}

func TestProcessesStartWithLoad(t *testing.T) {
	f := readyFleet(Config{Runtimes: 3, MaxRunsPerRuntime: 4}, processInfo{runs: 1, unanswered: 1})
	f.add()
	f.add()
	for waiting, want := range []int{0, 1, 2, 2} {
		must.Equal(t, len(f.toStart(waiting)), want)
	}
	f.get(3).eager = true
	must.Equal(t, f.toStart(0)[0].id, 3)
}

func TestRetiringNeedsRoomForASuccessor(t *testing.T) {
	f := readyFleet(Config{Runtimes: 1}, processInfo{sessions: recycleWithoutClose}, processInfo{sessions: recycleWithoutClose, canClose: true}, processInfo{})
	must.Equal(t, f.retireReason(f.get(1)), retireSessions)
	must.Equal(t, f.retireReason(f.get(2)), "")
	f.add()
	must.Equal(t, f.retireReason(f.get(1)), "")
}

func TestOnlyARuntimesOwnFaultsInARowRetireIt(t *testing.T) {
	f := readyFleet(Config{Runtimes: 1}, processInfo{})
	m, own, models := f.get(1), &messages.TurnError{Kind: "error", Code: "UNKNOWN"}, &messages.TurnError{Kind: "error", Code: messages.CodeAuth}
	for _, err := range []error{own, own, own, own, nil, own, own, own, own, models, context.Canceled} {
		f.recordOutcome(m, err)
		must.Equal(t, f.retireReason(m), "")
	}
	f.recordOutcome(m, &messages.RPCError{})
	must.Equal(t, f.retireReason(m), retireFailing)
	f.replaced = 1
	must.Equal(t, f.retireReason(m), "")
}

func TestAbandonedRunsTakeUpRoom(t *testing.T) {
	f := readyFleet(Config{Runtimes: 1, MaxRunsPerRuntime: 4}, processInfo{runs: 3, unanswered: 2})
	must.Equal(t, f.room(), messages.Room{Ready: true, Runs: 3})
	f.get(1).retired = true
	must.Equal(t, f.room(), messages.Room{Runs: 3})
}
