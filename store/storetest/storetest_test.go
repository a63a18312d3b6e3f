package storetest

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestCorrectStorePasses(t *testing.T) {
	Run(t, func(*testing.T) func() store.Store { return newMemory("") })
}

func TestEachCheckCatchesAFlaw(t *testing.T) {
	flaws := map[string][]string{
		"NeverWritten":         {"reads a missing log as empty"},
		"AppendsInOrder":       {"drops an entry that repeats"},
		"OddIDs":               {"ignores case"},
		"AnyBytes":             {"stores text"},
		"LargeEntries":         {"truncates at 10 MB"},
		"Info":                 {"keeps whole seconds"},
		"Delete":               {"keeps a deleted log's time", "lists deleted logs"},
		"RevisionsNeverRepeat": {"counts revisions from one"},
		"ReadFrom":             {"reads from the end for an offset past it", "rounds an offset down"},
		"ReadBesideAppends":    {"appends in two steps"},
		"ReadBesideDelete":     {"reads on into the next log"},
		"ReadContext":          {"reads past its context"},
		"MutualExclusion":      {"locks only its own replica"},
		"LocksAreIndependent":  {"has one lock"},
		"WaiterContext":        {"waits for a waiter that left"},
		"LockOutlivesContext":  {"unlocks when the context ends"},
		"NoStarvation":         {"prefers the holder's replica"},
		"AfterUnlock":          {"unlocks whoever holds", "does not fence"},
		"LockLasts":            {"never renews a lock"},
		"Pages":                {"lists deleted logs"},
		"PagesBesideChanges":   {"pages by offset"},
		"Prefixes":             {"ignores case"},
		"BadCursor":            {"takes any cursor"},
		"LostAck":              {"stores a retry twice", "drops an entry that repeats"},
		"Fencing":              {"does not fence", "keeps a dead holder's lock", "unlocks whoever holds"},
		"Outage":               {"hangs without a server", "takes an outage for a missing log"},
		"Inbox":                {"keeps only the last Send"},
		"Settle":               {"settles any revision", "takes an inbox's size for its revision", "never removes the mark"},
		"SettleBesideSends":    {"settles any revision"},
		"Stat":                 {"gives no status of the log"},
		"DeleteRemovesRuns":    {"keeps a deleted log's inbox", "deletes a new inbox"},
		"ClaimInOrder":         {"claims what is held", "sends to the back of the line", "forgets a claim"},
		"ClaimOnce":            {"forgets a claim", "claims for ever"},
		"ClaimFromPaused":      {"keeps a dead holder's lock", "does not fence"},
		"Suspended":            {"never removes the mark", "takes any cursor"},
	}
	for _, c := range checks {
		must.True(t, len(flaws[c.name]) > 0, "%s has a flaw to catch", c.name)
		for _, flaw := range flaws[c.name] {
			t.Run(c.name+"/"+flaw, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					got := record(t, c, func() func() store.Store { return newMemory(flaw) })
					must.True(t, got.failure != "", "the check fails")
					t.Log(got.failure)
					time.Sleep(time.Minute) // on the fake clock, for the flaw's timers
				})
			})
		}
	}
}

func TestChecksOfFaultsAreOptional(t *testing.T) {
	for _, c := range checks {
		if slices.Contains([]string{"LostAck", "Fencing", "Outage"}, c.name) {
			got := record(t, c, func() func() store.Store {
				open := newMemory("")
				return func() store.Store { return struct{ store.Store }{open()} }
			})
			must.Contain(t, got.skip, "is not a storetest.")
		}
	}
}

func BenchmarkMemory(b *testing.B) {
	Benchmark(b, func(*testing.B) store.Store { return newMemory("")() })
}

// A recorder keeps a check's outcome from the test that runs it.
type recorder struct {
	testing.TB
	failure, skip string
}

func record(t *testing.T, c check, create func() func() store.Store) *recorder {
	r := &recorder{TB: t}
	done := make(chan struct{})
	go func() {
		defer close(done)
		c.run(newTester(r, create))
	}()
	<-done
	return r
}

func (r *recorder) Fatalf(format string, args ...any) {
	r.failure += fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func (r *recorder) Skipf(format string, args ...any) {
	r.skip = fmt.Sprintf(format, args...)
	runtime.Goexit()
}
