package main

import (
	"cmp"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/troupe/troupe/internal/environ"
	"github.com/troupe/troupe/internal/userdir"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/store/postgres"
)

// storeFlags say where conversations are kept. No message quotes the URL, since it may have a password.
type storeFlags struct{ stateDir, url string }

func (f *storeFlags) register(set *pflag.FlagSet) {
	set.StringVar(&f.stateDir, "state-dir", "", "the `FOLDER` for saved conversations (default ~/.local/state/troupe on Linux)")
	set.StringVar(&f.url, "store", "", "keep conversations in the Postgres at `URL` (default $"+environ.Store+", the safer place for a password)")
}

// database returns the URL of the user's database, or "".
func (f *storeFlags) database() string { return cmp.Or(f.url, os.Getenv(environ.Store)) }

const databaseSource = "--store or " + environ.Store

// openStore returns the database if there is one, and otherwise the state folder.
func (f *storeFlags) openStore(a *app) (store.Store, error) {
	if f.database() != "" {
		return openPostgres(a, databaseSource, f.database())
	}
	return openFolder(f.stateDir)
}

func openFolder(stateDir string) (_ store.Store, err error) {
	if stateDir == "" {
		if stateDir, err = userdir.State(); err != nil {
			return nil, usagef("state folder: %w", err)
		}
	}
	return store.NewFolder(stateDir), nil
}

// openPostgres opens the database at url, which the user gave in source.
func openPostgres(a *app, source, url string) (store.Store, error) {
	if !strings.HasPrefix(url, "postgres://") && !strings.HasPrefix(url, "postgresql://") {
		return nil, usagef("%s must be a URL such as postgres://user@host/database", source)
	}
	database, err := postgres.Open(a.draining, url)
	if err != nil {
		return nil, usagef("cannot open the database in %s: %w", source, err)
	}
	a.onExit(database.Close)
	return database, nil
}
