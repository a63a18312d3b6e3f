// Package supervisor holds Troupe's policy: when a failed runtime is restarted,
// after how long, when to give up, and the rungs that end a process. It starts
// and signals nothing itself.
package supervisor
