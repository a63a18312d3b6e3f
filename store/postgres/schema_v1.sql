CREATE TABLE troupe_conversations (
	id         text COLLATE "C" PRIMARY KEY,
	revision   text NOT NULL DEFAULT '',
	-- The revision that began the log, which tells it from a later log of the same id.
	generation text NOT NULL DEFAULT '',
	-- The log is the chunks numbered below this. Any others belong to an unfinished append.
	chunks     bigint NOT NULL DEFAULT 0,
	bytes      bigint NOT NULL DEFAULT 0,
	updated    timestamptz,
	-- A path need not be text in the database's encoding.
	workspace  bytea NOT NULL DEFAULT '',
	-- Null if there is a log. Otherwise the row is swept a day after this.
	emptied    timestamptz
);

CREATE INDEX troupe_conversations_emptied ON troupe_conversations (emptied) WHERE emptied IS NOT NULL;

CREATE TABLE troupe_chunks (
	id     text COLLATE "C" REFERENCES troupe_conversations ON DELETE CASCADE,
	number bigint,
	data   bytea NOT NULL,
	PRIMARY KEY (id, number)
);

-- A row exists while a conversation is held or waited for. Each Lock has a random token.
CREATE TABLE troupe_locks (
	id             text COLLATE "C" PRIMARY KEY,
	-- The holder may write until it is replaced, which it may be once its lease expires.
	holder         text NOT NULL,
	expires        timestamptz NOT NULL,
	-- The next holder: whoever has waited longest, for as long as it keeps asking.
	waiter         text NOT NULL DEFAULT '',
	waiter_since   timestamptz NOT NULL DEFAULT '-infinity',
	waiter_expires timestamptz NOT NULL DEFAULT '-infinity'
);
