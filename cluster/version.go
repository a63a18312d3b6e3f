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
	// upgradedFromKey, in the queue's metadata, marks a cluster to which a version 1 node may still return.
	upgradedFromKey = "upgradedFrom"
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
	if err := c.checkNoV1Node(ctx, queue); err != nil || queue.Metadata["version"] == version {
		return err
	}
	queue.Metadata["version"], queue.Metadata[upgradedFromKey] = version, version1
	_, err := c.js.UpdateStream(ctx, queue)
	return err
}

// deleteV1Consumer keeps tickets from version 1 nodes. One that was paused or cut
// off during the upgrade joins again without reading the cluster's version.
func (c *connection) deleteV1Consumer(ctx context.Context) error {
	if err := c.queue.DeleteConsumer(ctx, "nodes"); !errors.Is(err, jetstream.ErrConsumerNotFound) {
		return err
	}
	return nil
}

// checkCluster returns an error if the queue is out of reach, and a permanent one
// if another version has appeared since the cluster was opened.
func (c *connection) checkCluster(ctx context.Context) error {
	info, err := c.queue.Info(ctx)
	if err != nil {
		return err
	}
	if err := checkVersion(info.Config.Metadata["version"]); err != nil {
		return permanentError{err}
	}
	return c.checkNoV1Node(ctx, info.Config)
}

// checkNoV1Node returns a permanent error if a version 1 node holds a lease.
func (c *connection) checkNoV1Node(ctx context.Context, queue jetstream.StreamConfig) error {
	if queue.Metadata["version"] != version1 && queue.Metadata[upgradedFromKey] != version1 {
		return nil
	}
	leases, err := c.listLeases(ctx)
	for _, entry := range leases {
		if entry.Version == "" {
			return permanentError{fmt.Errorf("%w: node %s on %s speaks cluster protocol version %q, where this program speaks %q: "+
				"stop every version 1 node, then start the new ones (the lease of a node that was killed lasts up to %s more)",
				errors.ErrUnsupported, entry.Node.ID, entry.Node.Host, version1, version, queue.Metadata["lease"])}
		}
	}
	return err
}
