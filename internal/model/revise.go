package model

import (
	"strings"

	"github.com/troupe/troupe/messages"
)

// avoid changes the draft so that f may not happen again, and reports whether it did.
// Every change uses something up, so a call cannot revise for ever.
func (d *draft) avoid(f *failure) bool {
	switch f.Code {
	case messages.CodeContextOverflow:
		d.window = smallestKnown(d.window, f.ContextWindow)
		return d.lowerCap(f) || d.isSummary() && d.shorten(f.InputTokens)
	case messages.CodeInvalidRequest:
		if 0 < f.replyCap && f.replyCap < f.sentCap {
			d.replyCap = f.replyCap
			return true
		}
		return d.toggleFields(f.detail) || d.dropSchema()
	}
	return false
}

// lowerCap answers an overflow that the cap on the reply caused, and not the input.
func (d *draft) lowerCap(f *failure) bool {
	if f.ContextWindow > 0 && f.InputTokens > 0 && d.counted == 0 {
		room := d.window - f.InputTokens
		if room < d.minReply() || 0 < f.sentCap && f.sentCap <= room {
			return false
		}
		d.counted, d.replyCap = f.InputTokens, smallestKnown(d.replyCap, room)
		return true
	}
	input := max(d.inputTokens(), f.InputTokens)
	if f.sentCap <= d.minReply() || input >= d.window || !f.blamesCap && input+f.sentCap <= d.window {
		return false
	}
	d.replyCap = max(f.sentCap/2, d.minReply())
	return true
}

// toggleFields omits the optional fields that a complaint names, or sends them again if
// they were omitted: a router's next provider may need what its last one refused.
func (d *draft) toggleFields(complaint string) bool {
	var named fields
	for field, name := range fieldNames {
		if strings.Contains(complaint, name) {
			named |= field
		}
	}
	named &= d.optional() &^ d.toggled
	d.omitted ^= named
	d.toggled |= named
	return named != 0
}

// insistOnText takes away what a model chose in place of a summary: tools, and then reasoning.
func (d *draft) insistOnText() {
	if len(d.tools) > 0 {
		d.tools, d.counted = nil, 0
	} else {
		d.effort = effortOff
	}
}
