// Package messages holds what a host says to Troupe's actors, and the results
// and errors that come back.
//
// Send a message with actor.Context.Request and the reply comes to your actor.
// Outside an actor, set the message's Reply to a channel with room for one
// value. Either way there is exactly one reply, unless the actor was stopped
// before it read the message.
package messages
