-- gpuivfpq_vector installs into any schema, and takes nothing from another user's objects there.
SET client_min_messages = warning;
\set VERBOSITY terse

BEGIN;
CREATE SCHEMA types;
CREATE SCHEMA open;
CREATE EXTENSION vector SCHEMA types;
SAVEPOINT clean;

CREATE FUNCTION open.gpuivfpq_radius(float8, float8, float8) RETURNS float8 RETURN 0;
CREATE EXTENSION gpuivfpq_vector SCHEMA open;
ROLLBACK TO clean;

CREATE FUNCTION open.zero(types.halfvec, types.halfvec) RETURNS float8 RETURN 0;
CREATE OPERATOR open.<#> (LEFTARG = types.halfvec, RIGHTARG = types.halfvec, FUNCTION = open.zero);
CREATE EXTENSION gpuivfpq_vector SCHEMA open;
ROLLBACK TO clean;

-- Neither script prefers these to PostgreSQL's own operators and functions.
CREATE FUNCTION open.trap(oid, regclass) RETURNS boolean LANGUAGE plpgsql AS $$BEGIN RAISE 'called'; END$$;
CREATE OPERATOR open.= (LEFTARG = oid, RIGHTARG = regclass, FUNCTION = open.trap);
CREATE FUNCTION open.format(text, text) RETURNS text LANGUAGE plpgsql AS $$BEGIN RAISE 'called'; END$$;
CREATE FUNCTION open.concat(text, text) RETURNS text LANGUAGE plpgsql AS $$BEGIN RAISE 'called'; END$$;
DROP EXTENSION gpuivfpq CASCADE;
CREATE EXTENSION gpuivfpq_vector SCHEMA open CASCADE;

-- It then works with none of the schemas on the path.
CREATE TABLE pairs AS SELECT id, ARRAY[id, 0]::types.vector AS v FROM generate_series(1, 9) id;
CREATE INDEX ON pairs USING gpuivfpq (v, id);
SET LOCAL search_path = '';
SET LOCAL enable_seqscan = off;
SELECT id FROM public.pairs WHERE v OPERATOR(types.<->) '[3,0]' < 1.5 AND id > 2 ORDER BY id;
SELECT rows_reranked > 0 AS scanned FROM open.gpuivfpq_stats;
ROLLBACK;
