package driver

import "github.com/troupe/troupe/messages"

// A Server is a [Runtime] whose process leaves work to its driver.
type Server interface {
	// Service returns what answers a method for a root session, or nil. The session is empty if it is not known.
	Service(session, method string) messages.Handler
}
