package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/troupe/troupe/internal/environ"
	"github.com/troupe/troupe/internal/userdir"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/store/postgres"
)

const storeVariable = environ.Store

// A storeFlag is --store, or else its variable. No message quotes it, since it may have a password.
type storeFlag struct {
	url  string
	flag *pflag.Flag
}

func (f *storeFlag) register(set *pflag.FlagSet) {
	set.StringVar(&f.url, "store", "", "keep conversations in the Postgres at `URL` (default $"+storeVariable+", which other users can't see)")
	f.flag = set.Lookup("store")
}

// given returns the name of what chose a database, or "" if nothing did. An empty
// --store counts, so that an unset shell variable does not choose another store.
func (f *storeFlag) given() string {
	switch {
	case f.flag.Changed:
		return "--store"
	case os.Getenv(storeVariable) != "":
		return storeVariable
	}
	return ""
}

func (f *storeFlag) address() string {
	if f.flag.Changed {
		return f.url
	}
	return os.Getenv(storeVariable)
}

// open returns the database if one is given, and otherwise the state folder.
func (f *storeFlag) open(ctx context.Context, stateDir string) (s store.Store, closeStore func() error, err error) {
	if f.given() == "" {
		return openFolder(stateDir)
	}
	return openPostgres(ctx, f.given(), f.address())
}

func closeNothing() error { return nil }

func openFolder(stateDir string) (s store.Store, closeStore func() error, err error) {
	if stateDir == "" {
		if stateDir, err = userdir.State(); err != nil {
			return nil, nil, usagef("state folder: %w", err)
		}
	}
	return store.NewFolder(stateDir), closeNothing, nil
}

// openPostgres opens the database at url, which came from the flag or variable name.
func openPostgres(ctx context.Context, name, url string) (s store.Store, closeStore func() error, err error) {
	if !strings.HasPrefix(url, "postgres://") && !strings.HasPrefix(url, "postgresql://") {
		return nil, nil, usagef("%s must be a URL such as postgres://user@host/database", name)
	}
	database, err := postgres.Open(ctx, url)
	if err != nil {
		return nil, nil, cmp.Or(context.Cause(ctx), usagef("cannot open the database in %s: %w", name, err))
	}
	return database, database.Close, nil
}

// openStore sets the store of the bundled runtime. Other runtimes have none.
func (f *runtimeFlags) openStore(ctx context.Context, command []string) (closeStore func() error, err error) {
	if !f.usesBundled(command) {
		return closeNothing, nil
	}
	f.config.Store, closeStore, err = f.store.open(ctx, f.stateDir)
	return closeStore, err
}

// has reports whether s has a conversation, even a damaged one. It does not wait for a turn to end.
func has(ctx context.Context, s store.Store, id string) (bool, error) {
	switch log, err := s.Read(ctx, id); {
	case err == nil:
		return true, log.Close()
	case errors.Is(err, store.ErrDamaged):
		return true, nil
	case errors.Is(err, store.ErrNotFound):
		return false, nil
	default:
		return false, fmt.Errorf("%q: %w", id, err)
	}
}
