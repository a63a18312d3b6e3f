-- A row exists while a conversation has work to be done.
CREATE TABLE troupe_inboxes (
	id       text COLLATE "C" PRIMARY KEY,
	revision text NOT NULL DEFAULT gen_random_uuid(),
	data     bytea NOT NULL,
	-- From when it may be claimed.
	due      timestamptz NOT NULL DEFAULT now()
);

CREATE INDEX troupe_inboxes_due ON troupe_inboxes (due);

CREATE TABLE troupe_suspended (id text COLLATE "C" PRIMARY KEY);

-- One lease for all of a program's locks, whose tokens begin with its id and a dot.
CREATE TABLE troupe_programs (
	id      text PRIMARY KEY,
	expires timestamptz NOT NULL
);
