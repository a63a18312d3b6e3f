// Package storetest checks that a [store.Store] keeps its contract, and measures it.
//
//	func TestStore(t *testing.T) {
//		storetest.Run(t, func(t *testing.T) func() store.Store {
//			database := newEmptyDatabase(t)
//			return func() store.Store { return connect(t, database) }
//		})
//	}
//
// Fencing, outages and retries are checked too if the stores are wrapped in a type
// that is a [Pauser], a [Disconnecter] or an [AckLoser]. Otherwise those checks are skipped,
// as are those of a [store.Queue] for a store that is none.
package storetest

import (
	"testing"

	"github.com/troupe/troupe/store"
)

// A Pauser is a replica that can act as if its program were paused.
type Pauser interface {
	// Pause stops whatever keeps the replica's locks alive. Until it calls
	// resume, the suite calls no method of the replica or of its Writers.
	Pause() (resume func())
}

// A Disconnecter is a replica that can be cut off from its server.
type Disconnecter interface {
	// Disconnect leaves all the replica's requests unanswered until reconnect is called.
	Disconnect() (reconnect func())
}

// An AckLoser is a replica that can lose an acknowledgement.
type AckLoser interface {
	// LoseAck keeps the replica from learning that its next Append was stored.
	// That Append may then fail, or try again by itself.
	LoseAck()
}

// Run runs each check as a subtest. create makes an empty store that lasts as long as t,
// and each call of its open returns another replica: a view of that store, as
// another program would have it. The checks that wait for locks to lapse run in parallel.
func Run(t *testing.T, create func(t *testing.T) (open func() store.Store)) {
	for _, c := range checks {
		t.Run(c.name, func(t *testing.T) {
			if c.slow {
				t.Parallel()
			}
			c.run(newTester(t, func() func() store.Store { return create(t) }))
		})
	}
}

type check struct {
	name string
	run  func(*tester)
	slow bool
}

var checks = []check{
	{name: "NeverWritten", run: neverWritten},
	{name: "AppendsInOrder", run: appendsInOrder},
	{name: "OddIDs", run: oddIDs},
	{name: "AnyBytes", run: anyBytes},
	{name: "LargeEntries", run: largeEntries},
	{name: "Info", run: infoFollowsAppends},
	{name: "Delete", run: deleteRemoves},
	{name: "RevisionsNeverRepeat", run: revisionsNeverRepeat},
	{name: "ReadFrom", run: readFrom},
	{name: "ReadBesideAppends", run: readBesideAppends},
	{name: "ReadBesideDelete", run: readBesideDelete},
	{name: "ReadContext", run: readContext},

	{name: "MutualExclusion", run: mutualExclusion},
	{name: "LocksAreIndependent", run: locksAreIndependent},
	{name: "WaiterContext", run: waiterContext},
	{name: "LockOutlivesContext", run: lockOutlivesContext},
	{name: "NoStarvation", run: noStarvation},
	{name: "AfterUnlock", run: afterUnlock},
	{name: "LockLasts", run: lockLasts, slow: true},

	{name: "Pages", run: pages},
	{name: "PagesBesideChanges", run: pagesBesideChanges},
	{name: "Prefixes", run: prefixes},
	{name: "BadCursor", run: badCursor},

	{name: "LostAck", run: lostAck, slow: true},
	{name: "Fencing", run: fencing, slow: true},
	{name: "Outage", run: outage, slow: true},

	{name: "Inbox", run: inboxKeepsOrder},
	{name: "Settle", run: settleGivesState},
	{name: "SettleBesideSends", run: settleBesideSends},
	{name: "Stat", run: statFollowsLog},
	{name: "DeleteRemovesRuns", run: deleteRemovesRuns},
	{name: "ClaimInOrder", run: claimInOrder},
	{name: "ClaimOnce", run: claimOnce, slow: true},
	{name: "ClaimFromPaused", run: claimFromPaused, slow: true},
	{name: "Suspended", run: suspendedPages},
}
