package cluster

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	// version changes with anything that an older member would misread.
	version = "2"
	// version1 stored the same session records, so its clusters can be upgraded in place.
	version1 = "1"
)

func checkVersion(theirs string) error {
	if theirs != version {
		return fmt.Errorf("%w: cluster protocol version %q, where this program speaks %q", errors.ErrUnsupported, theirs, version)
	}
	return nil
}

// upgrade marks a version 1 cluster as version 2, so that no version 1 member can
// open it again. It refuses while a version 1 node holds a lease.
func (c *connection) upgrade(ctx context.Context, queue jetstream.StreamConfig) error {
	if queue.Metadata["version"] == version {
		return nil
	}
	leases, err := c.listLeases(ctx)
	if err != nil {
		return err
	}
	for _, entry := range leases {
		if entry.Version == "" {
			return permanentError{fmt.Errorf("%w: node %s on %s speaks cluster protocol version %q, where this program speaks %q: "+
				"stop every version 1 node, then start the new ones (the lease of a node that was killed lasts up to %v more)",
				errors.ErrUnsupported, entry.Node.ID, entry.Node.Host, version1, version, c.lease)}
		}
	}
	queue.Metadata["version"] = version
	_, err = c.js.UpdateStream(ctx, queue)
	return err
}

// checkCluster returns an error if the queue is out of reach, and a permanent one
// if another version has upgraded it since it was opened.
func (c *connection) checkCluster(ctx context.Context) error {
	info, err := c.queue.Info(ctx)
	if err != nil {
		return err
	}
	if err := checkVersion(info.Config.Metadata["version"]); err != nil {
		return permanentError{err}
	}
	return nil
}
