-- PostgreSQL database dump

-- Dumped from database version 18.6
-- Dumped by pg_dump version 18.6

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE public.troupe_chunks (
    id text NOT NULL COLLATE pg_catalog."C",
    number bigint NOT NULL,
    data bytea NOT NULL
);

CREATE TABLE public.troupe_conversations (
    id text NOT NULL COLLATE pg_catalog."C",
    revision text DEFAULT ''::text NOT NULL,
    generation text DEFAULT ''::text NOT NULL,
    chunks bigint DEFAULT 0 NOT NULL,
    bytes bigint DEFAULT 0 NOT NULL,
    updated timestamp with time zone,
    workspace bytea DEFAULT '\x'::bytea NOT NULL,
    emptied timestamp with time zone
);

CREATE TABLE public.troupe_locks (
    id text NOT NULL COLLATE pg_catalog."C",
    holder text NOT NULL,
    expires timestamp with time zone NOT NULL,
    waiter text DEFAULT ''::text NOT NULL,
    waiter_since timestamp with time zone DEFAULT '-infinity'::timestamp with time zone NOT NULL,
    waiter_expires timestamp with time zone DEFAULT '-infinity'::timestamp with time zone NOT NULL
);

CREATE TABLE public.troupe_schema (
    version integer NOT NULL
);

INSERT INTO public.troupe_chunks (id, number, data) VALUES ('ticket/42', 0, '\x6f6e650a');
INSERT INTO public.troupe_chunks (id, number, data) VALUES ('ticket/42', 1, '\x74776f00ff0a');
INSERT INTO public.troupe_chunks (id, number, data) VALUES ('held', 0, '\x6265666f7265');

INSERT INTO public.troupe_conversations (id, revision, generation, chunks, bytes, updated, workspace, emptied) VALUES ('ticket/42', 'J75SKWT2B6735ZTVALAYAV6RGU-0-7a372192', 'VNWTLMXPGWSSF6OBQEOE3WW7VW-0-f817a89f', 2, 10, '2027-01-15 08:00:00.123+00', '\x2f7372762f617070', NULL);
INSERT INTO public.troupe_conversations (id, revision, generation, chunks, bytes, updated, workspace, emptied) VALUES ('held', 'SGZJDNV5HI22JM4JM3YQQEX7CO-0-d83b5dae', 'SGZJDNV5HI22JM4JM3YQQEX7CO-0-d83b5dae', 1, 6, '2027-01-15 08:00:00.123+00', '\x2f7372762f617070', NULL);
INSERT INTO public.troupe_conversations (id, revision, generation, chunks, bytes, updated, workspace, emptied) VALUES ('deleted', 'XAKJ3BGLWOPDAVGIVOV4RUAEDL-0-00000000', '', 0, 0, NULL, '\x', '2027-01-01 03:41:42.799651+00');

INSERT INTO public.troupe_locks (id, holder, expires, waiter, waiter_since, waiter_expires) VALUES ('held', 'HRZVTZHJETDBOAZRYMDNIPIM4N', '2027-01-01 03:41:47.760805+00', '', '-infinity', '-infinity');

INSERT INTO public.troupe_schema (version) VALUES (1);

ALTER TABLE ONLY public.troupe_chunks
    ADD CONSTRAINT troupe_chunks_pkey PRIMARY KEY (id, number);

ALTER TABLE ONLY public.troupe_conversations
    ADD CONSTRAINT troupe_conversations_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.troupe_locks
    ADD CONSTRAINT troupe_locks_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.troupe_schema
    ADD CONSTRAINT troupe_schema_pkey PRIMARY KEY (version);

CREATE INDEX troupe_conversations_emptied ON public.troupe_conversations USING btree (emptied) WHERE (emptied IS NOT NULL);

ALTER TABLE ONLY public.troupe_chunks
    ADD CONSTRAINT troupe_chunks_id_fkey FOREIGN KEY (id) REFERENCES public.troupe_conversations(id) ON DELETE CASCADE;

-- PostgreSQL database dump complete

