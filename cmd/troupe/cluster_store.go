package main

import (
	"context"

	"github.com/troupe/troupe/cluster"
)

// openStore returns the cluster's store on a connection of its own, and a function that closes both.
func (f *clusterFlags) openStore(ctx context.Context) (*cluster.Store, func() error, error) {
	conn, err := f.connect(ctx)
	if err != nil {
		return nil, nil, err
	}
	s, err := cluster.OpenStore(ctx, conn, cluster.Config{Name: f.name})
	if err != nil {
		conn.Close()
		return nil, nil, joinError(ctx, err)
	}
	return s, func() error { defer conn.Close(); return s.Close() }, nil
}
