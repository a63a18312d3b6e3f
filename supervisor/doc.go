// Package supervisor makes Troupe's decisions about runtimes. A [Strategy]
// decides what follows a failure, and a [Ladder] decides how a process is
// ended. Neither starts, signals or waits for anything: the actors do that.
package supervisor
