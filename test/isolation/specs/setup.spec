# Helpers that the other specs share. It runs first, and has no teardown.
#
# Training is not reproducible across engines, so specs print verdicts against table scans.

setup {
  SET check_function_bodies = off;

  -- The watcher's snapshots would keep dead rows from VACUUM at random.
  DO $$ BEGIN
    EXECUTE format('ALTER DATABASE %I SET gpuivfpq.watch_recall = off', current_database());
  END $$;

  CREATE FUNCTION vector_for(id bigint) RETURNS real[] IMMUTABLE
    RETURN ARRAY(SELECT hashint8extended(id, d) / 2 ^ 63 FROM generate_series(1, 16) d);

  CREATE TABLE points WITH (autovacuum_enabled = off) AS
    SELECT id, vector_for(id) AS embedding, id % 3 AS shelf, 0 AS note
    FROM generate_series(1, 12000) id;

  CREATE PROCEDURE create_items(size integer, fillfactor integer DEFAULT 100)
  LANGUAGE plpgsql AS $$
  BEGIN
    EXECUTE format('CREATE TABLE items WITH (autovacuum_enabled = off, fillfactor = %s) AS
                    SELECT * FROM points WHERE id <= %s', fillfactor, size);
  END $$;

  CREATE PROCEDURE add_items(first integer, count integer) LANGUAGE sql AS $$
    INSERT INTO items
    SELECT id, vector_for(id), id % 3, 0 FROM generate_series(first, first + count - 1) id
  $$;

  -- These two use the CPU, which spares the start of CUDA.
  CREATE PROCEDURE create_index() LANGUAGE sql SET gpuivfpq.device = cpu AS $$
    CREATE INDEX items_index ON items USING gpuivfpq (embedding, shelf)
    WITH (lists = 16, subvectors = 4, refine = on, auto_train = off)
  $$;
  CREATE FUNCTION train() RETURNS boolean LANGUAGE sql SET gpuivfpq.device = cpu
    AS $$ SELECT gpuivfpq_train('items_index') $$;

  -- Waits until no earlier transaction, such as autovacuum's, holds back VACUUM or a new index.
  CREATE PROCEDURE await_horizon() LANGUAGE plpgsql AS $$
  DECLARE
    now xid := pg_snapshot_xmax(pg_current_snapshot())::xid;
  BEGIN
    WHILE EXISTS (
      SELECT FROM pg_stat_activity
      WHERE pid <> pg_backend_pid() AND application_name !~ '^isolation/'
        AND (age(backend_xid) > age(now)
             OR age(backend_xmin) > age(now) AND datname = current_database()))
    LOOP
      PERFORM pg_sleep(0.01), pg_stat_clear_snapshot();
    END LOOP;
  END $$;
}

# Each way to search items. A query gives a TID and a distance, and a table scan runs its truth.
setup {
  CREATE VIEW searches (kind, query, truth, ordered) AS
    WITH common (start) AS (VALUES ('SELECT ctid, embedding <-> vector_for(0) FROM items '))
    SELECT kind, start || rest, start || rest, ordered
    FROM common, (VALUES ('ordered', 'ORDER BY 2', true),
                         ('nearest', 'ORDER BY 2 LIMIT 10', true),
                         ('filtered', 'WHERE shelf = 1 ORDER BY 2', true),
                         ('range', 'WHERE embedding <-> vector_for(0) < 3.4', false))
                 scans (kind, rest, ordered)
    UNION ALL
    SELECT 'batch', 'SELECT tid, distance FROM gpuivfpq_search(''items_index'', vector_for(0), 200)',
           start || 'ORDER BY 2 LIMIT 200', true
    FROM common;

  CREATE FUNCTION uses_index(query text) RETURNS boolean LANGUAGE plpgsql AS $$
  DECLARE
    plan json;
  BEGIN
    EXECUTE 'EXPLAIN (FORMAT json) ' || query INTO plan;
    RETURN plan::text ~ 'items_index|gpuivfpq_search';
  END $$;

  CREATE TYPE hit AS (tid tid, distance float8);

  CREATE FUNCTION hits_of(query text) RETURNS hit[] LANGUAGE plpgsql AS $$
  DECLARE
    hits hit[];
  BEGIN
    EXECUTE format('SELECT ARRAY(SELECT found::hit FROM (%s) found)', query) INTO hits;
    RETURN hits;
  END $$;

  CREATE FUNCTION by_table(query text) RETURNS hit[]
  LANGUAGE plpgsql SET enable_indexscan = off SET enable_seqscan = on AS $$
  BEGIN
    ASSERT NOT uses_index(query), 'wrong plan for: ' || query;
    RETURN hits_of(query);
  END $$;

  CREATE FUNCTION agree(found hit[], truth hit[], ordered boolean) RETURNS boolean
    RETURN ARRAY(SELECT h FROM unnest(found) h ORDER BY distance, tid)
             = ARRAY(SELECT h FROM unnest(truth) h ORDER BY distance, tid)
           AND (NOT ordered OR ARRAY(SELECT distance FROM unnest(found))
                                 = ARRAY(SELECT distance FROM unnest(truth)));

  CREATE FUNCTION compare(
    OUT kind text, OUT indexed boolean, OUT rows integer, OUT exact boolean, OUT on_cpu boolean)
  RETURNS SETOF record LANGUAGE plpgsql
  SET gpuivfpq.target_recall = 1 SET enable_seqscan = off SET jit = off AS $$
  DECLARE
    search record;
    truth hit[];
    device text;
  BEGIN
    LOAD 'gpuivfpq';
    device := current_setting('gpuivfpq.device');
    FOR search IN SELECT * FROM searches LOOP
      kind := search.kind;
      indexed := uses_index(search.query);
      truth := by_table(search.truth);
      rows := cardinality(truth);
      exact := agree(hits_of(search.query), truth, search.ordered);
      SET LOCAL gpuivfpq.device = cpu;
      on_cpu := agree(hits_of(search.query), truth, search.ordered);
      PERFORM set_config('gpuivfpq.device', device, true);
      RETURN NEXT;
    END LOOP;
  END $$;
}

session tester
step tell_wrong_answers {
  SELECT agree(truth, truth, true) AS same, agree(truth[2:], truth, false) AS short,
         agree(truth || truth[1], truth, false) AS repeated,
         agree(truth[2:] || truth[1], truth, true) AS disordered
  FROM by_table('SELECT ctid, embedding <-> vector_for(0) FROM points ORDER BY 2 LIMIT 5') truth;
}
