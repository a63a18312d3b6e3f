package actors

import (
	"testing"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/messages"
)

func TestDirectoryRemembersOnlyHistoriesThatNoLogHolds(t *testing.T) {
	d := newDirectory()
	d.get("lost").history = driver.HistoryPrompted
	stored := d.get("stored")
	stored.history, stored.stored = driver.HistoryAnswered, true
	for _, id := range []string{"lost", "stored", "never ran"} {
		d.deactivate(d.get(id))
	}
	must.Equal(t, len(d.active), 0)
	must.Equal(t, len(d.unstored), 1)
	must.Equal(t, d.get("lost").history, driver.HistoryPrompted)
}

func TestConversationsNextStep(t *testing.T) {
	stock := &member{state: messages.StateReady}
	closes := &member{state: messages.StateReady, processInfo: processInfo{canClose: true}}
	retired := &member{state: messages.StateReady, retired: true, processInfo: processInfo{canClose: true}}
	retiredStock := &member{state: messages.StateReady, retired: true}
	answered := func(state conversationState) conversation {
		return conversation{state: state, history: driver.HistoryAnswered}
	}
	withCloser := func(c conversation) conversation {
		c.closers = make([]caller[messages.Done], 1)
		return c
	}
	for name, test := range map[string]struct {
		conversation
		runWaiting bool
		owner      *member
		want       conversationStep
	}{
		"runs take turns":                       {answered(conversationBusy), true, closes, stepWait},
		"a run waits for a close":               {answered(conversationClosing), true, closes, stepWait},
		"a run goes before a closer":            {withCloser(answered(conversationIdle)), true, closes, stepStartRun},
		"a closer goes when no run waits":       {withCloser(answered(conversationIdle)), false, stock, stepClose},
		"it leaves a retired runtime first":     {answered(conversationIdle), true, retired, stepClose},
		"unless that would lose it":             {answered(conversationIdle), true, retiredStock, stepStartRun},
		"one that never ran is closed":          {conversation{}, false, stock, stepClose},
		"one that is kept is not closed again":  {withCloser(answered(conversationUnclosable)), false, retired, stepAnswerClosers},
		"an idle one is timed if it can resume": {answered(conversationIdle), false, closes, stepStartIdleTimer},
		"and otherwise stays":                   {answered(conversationIdle), false, stock, stepWait},
		"one that nobody holds is dropped":      {answered(conversationIdle), false, nil, stepDeactivate},
	} {
		t.Run(name, func(t *testing.T) { must.Equal(t, test.next(test.runWaiting, test.owner), test.want) })
	}
}
