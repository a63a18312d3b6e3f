package dirlock

import "context"

// A gate lets one goroutine at a time queue for a lock, so that the others need not poll.
type gate struct {
	entered chan struct{} // full while a goroutine is inside
	users   int           // inside or waiting; guarded by Dir.mu
}

func (d *Dir) enter(ctx context.Context, name string) error {
	d.mu.Lock()
	g := d.gates[name]
	if g == nil {
		d.gates[name] = &gate{entered: make(chan struct{}, 1), users: 1}
		d.gates[name].entered <- struct{}{}
		d.mu.Unlock()
		return nil
	}
	g.users++
	d.mu.Unlock()

	select {
	case g.entered <- struct{}{}:
		return nil
	case <-ctx.Done():
		d.dropGate(name)
		return ctx.Err()
	}
}

func (d *Dir) leave(name string) { <-d.dropGate(name).entered }

func (d *Dir) dropGate(name string) *gate {
	d.mu.Lock()
	defer d.mu.Unlock()
	g := d.gates[name]
	if g.users--; g.users == 0 {
		delete(d.gates, name)
	}
	return g
}
