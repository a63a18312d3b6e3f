package postgres

import (
	"context"
	_ "embed" // for the migrations
	"fmt"
)

//go:embed schema_v1.sql
var schemaV1 string

//go:embed schema_v2.sql
var schemaV2 string

// migrations[n] takes the tables from version n to n+1. Never edit one that has been released.
var migrations = []string{schemaV1, schemaV2}

// migrationSQL applies a migration, unless another replica has just done so.
// The advisory lock's key is "troupe" in ASCII.
const migrationSQL = `
	DO $migration$ BEGIN
		PERFORM pg_advisory_xact_lock(x'74726f757065'::bigint);
		CREATE TABLE IF NOT EXISTS troupe_schema (version integer PRIMARY KEY);
		INSERT INTO troupe_schema VALUES (%d) ON CONFLICT DO NOTHING;
		IF FOUND THEN
			%s
		END IF;
	END $migration$`

// migrate only reads if the tables are up to date, so that the role need not own them.
func migrate(ctx context.Context, db *database, migrations []string) error {
	for {
		version, err := schemaVersion(ctx, db)
		switch {
		case err != nil, version == len(migrations):
			return err
		case version > len(migrations):
			return fmt.Errorf("postgres: a newer Troupe has migrated the tables to version %d, and this one knows only version %d: upgrade it",
				version, len(migrations))
		}
		if err := db.do(ctx, durable, sql(fmt.Sprintf(migrationSQL, version+1, migrations[version]))); err != nil {
			return fmt.Errorf("making version %d of Troupe's tables: %w", version+1, err)
		}
	}
}

func schemaVersion(ctx context.Context, db *database) (version int, err error) {
	var exists bool
	err = db.do(ctx, sql(`SELECT to_regclass('troupe_schema') IS NOT NULL`).into(&exists))
	if err == nil && exists {
		err = db.do(ctx, sql(`SELECT coalesce(max(version), 0) FROM troupe_schema`).into(&version))
	}
	return version, err
}
