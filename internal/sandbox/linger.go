package sandbox

import (
	"context"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/proc"
)

// A command lingers while processes that it started outlive its shell. That takes up to three of the host's descriptors.
const (
	maxLingering  = 256                    // in a session, which also gets no more than a quarter of the host's places
	lingerGrace   = 250 * time.Millisecond // for a command to end by itself, or a place to become free
	tooManyLinger = "The processes that this command left running were ended, because too many earlier commands still have some. " +
		"End those first, or start several from one command."
)

var hostLingering = sync.OnceValue(func() chan struct{} { return make(chan struct{}, max(1, DescriptorLimit()/16)) })

// linger serves the processes that a command left running. If there is no place for them, it ends them and returns false.
func (s *Sandbox) linger(r *started) bool {
	var held sync.WaitGroup
	held.Go(func() { s.discard(r.stdout) })
	held.Go(func() { s.discard(r.stderr) })
	gone := make(chan struct{})
	go func() {
		s.processes.waitTree(r.tree)
		held.Wait()
		close(gone)
	}()

	grace := time.After(lingerGrace)
	for _, places := range []chan struct{}{s.lingering, hostLingering()} {
		select {
		case places <- struct{}{}:
			go func() { <-gone; <-places }()
		case <-gone:
			return true
		case <-grace:
			s.processes.stopTree(r.tree)
			_, _ = r.stdout.Close(), r.stderr.Close()
			return false
		}
	}
	return true
}

// discard keeps a stream open for the processes that a command left running.
func (s *Sandbox) discard(stream *proc.Pipe) {
	if !s.opts.KeepDaemons {
		defer context.AfterFunc(s.closed, func() { _ = stream.Close() })()
	}
	stream.Discard()
	_ = stream.Close()
}
