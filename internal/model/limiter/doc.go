// Package limiter paces the model calls that share an endpoint, a key and a model.
//
// It holds nothing back, fixed [Limits] aside, until the provider refuses calls
// with 429 or 503. A refusal on its own is tried again, after its Retry-After if
// it has one. Three close together, or any while a pace is set, lead to these:
//
// A pause. No call starts until Retry-After has passed or, without the header,
// for a time that grows to 5 s. Then one call probes. If it is refused the
// pause goes on, and if not the others follow, a few at first. After 503 they
// wait for the probe's answer. A pause of more than 2 s for 503 is an outage,
// and teaches no pace.
//
// A pace. Starts are spaced at the rate that the provider accepted between the last
// two pauses. The rate then rises, slowly and then steeply, until there is another
// refusal or it no longer holds any call. The more calls it was measured on, and
// the more time a refusal costs, the later it rises.
//
// A ceiling. Calls at once are held to the number that were in flight at the refusal.
// Soon one more is tried. If it is accepted the ceiling goes on rising. If not, the
// limit is on calls at once: there is no pause, and the next try waits four times as long.
//
// A refusal does not say which kind of limit it comes from, so both the pace and the
// ceiling are set, and the one that does not apply rises out of the way.
//
// Some providers refuse calls at random, and slowing down does not help there. After three
// lone refusals, or a pace that keeps falling, it takes nine in twelve calls to show a limit.
package limiter
