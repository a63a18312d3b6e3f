package cluster

import (
	"cmp"
	"errors"
	"strings"
	"syscall"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/messages"
)

const (
	minTrialDelay = 2 * time.Second
	maxTrialDelay = time.Minute

	faultStoreFull = "its store has no space left"
)

// health says whether a node should take work. One that would fail its runs
// fails them faster than the others finish theirs, and so would get most of them.
//
// A full disk is measured. A fault that only runs reveal is over once a run
// succeeds, so the node takes one run as a trial, after a delay that grows.
type health struct {
	fullDisk string // why a folder cannot be written, or ""
	fault    string // why runs fail, or ""
	// alone means that no other node is well. Then this one takes work, so that callers learn the cause.
	alone bool

	changed time.Time // when fault was last set or cleared
	delay   time.Duration
	trial   string // the id of the call that is on trial, or ""
}

// problem says why the node is unwell, or is "".
func (h *health) problem() string { return cmp.Or(h.fullDisk, h.fault) }

func (h *health) takesWork(now time.Time) bool {
	return h.problem() == "" || h.alone || h.fullDisk == "" && h.trial == "" && now.Sub(h.changed) >= h.delay
}

// begin notes that the node has taken a call.
func (h *health) begin(callID string) {
	if h.fault != "" && h.trial == "" {
		h.trial = callID
	}
}

// end notes that a call is over. A trial that showed nothing may be repeated at once.
func (h *health) end(callID string) {
	if h.trial == callID {
		h.trial = ""
	}
}

// report takes note of a run's error, which may be nil.
func (h *health) report(req messages.CallRequest, err error, began, now time.Time) {
	if began.Before(h.changed) {
		return // it says nothing new
	}
	if fault := faultOf(req, err); fault != "" {
		h.fault, h.changed, h.delay = fault, now, min(max(2*h.delay, minTrialDelay), maxTrialDelay)
	} else if err == nil && h.isTestedBy(req) {
		h.fault, h.changed, h.delay = "", now, 0
	}
}

// isTestedBy reports whether there is a fault, and a run of req would meet it.
func (h *health) isTestedBy(req messages.CallRequest) bool {
	return h.fault == faultStoreFull || h.fault != "" && usesNodeKey(req)
}

// faultOf says what err shows to be wrong with the node, or returns "". It never quotes err, which may quote a key.
func faultOf(req messages.CallRequest, err error) string {
	turn, _ := errors.AsType[*harness.TurnError](err)
	switch {
	case errors.Is(err, harness.ErrTryAgain) && isNoSpace(err):
		return faultStoreFull
	case !usesNodeKey(req):
	case errors.Is(err, harness.ErrAuth):
		return "its API key is missing, or the model refuses it"
	case errors.Is(err, harness.ErrNoBalance):
		return "its account with the model has no balance"
	case turn != nil && (turn.Code == messages.CodeTransport || turn.Code == messages.CodeTimeout):
		return "it cannot reach the model"
	}
	return ""
}

// usesNodeKey reports whether a run calls the model with the node's endpoint and key alone. Only such a run says anything about them.
func usesNodeKey(req messages.CallRequest) bool {
	return req.Agent == nil || req.Agent.Endpoint.APIKey == "" && req.Agent.Endpoint.BaseURL == "" && len(req.Agent.Endpoint.Headers)+len(req.Agent.Fallbacks) == 0
}

// isNoSpace goes by the text, which is all that a run's error keeps of a store's.
func isNoSpace(err error) bool {
	text := strings.ToLower(err.Error())
	return strings.Contains(text, syscall.ENOSPC.Error()) || strings.Contains(text, syscall.EDQUOT.Error())
}
