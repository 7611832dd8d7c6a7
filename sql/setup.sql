-- Helpers and one table that the other files share.
--
-- A query given to a helper selects an integer id and a distance. Training is not reproducible
-- across engines, so tests print verdicts, and take the truth from a table scan or arithmetic.
-- Trained builds are grouped in transactions, because each transaction opens the GPU once.

-- The watcher's snapshots would keep dead rows from VACUUM at random.
DO $$ BEGIN
  EXECUTE format('ALTER DATABASE %I SET gpuivfpq.watch_recall = off', current_database());
END $$;

-- A number that is uniform in [-1, 1), and the same on every run.
CREATE FUNCTION noise(a integer, b integer) RETURNS double precision
  LANGUAGE sql IMMUTABLE RETURN hashint4extended(a, b) / 2 ^ 63;

-- Point n of a mixture of 23 overlapping clusters. A negative n has other cluster centres, so as a
-- query it mostly lies far from all rows, and makes a search probe every list.
CREATE FUNCTION sample(n integer, dimensions integer DEFAULT 32) RETURNS real[]
  LANGUAGE sql IMMUTABLE
  RETURN ARRAY(SELECT noise(n % 23, -d) + 0.6 * noise(n, d) FROM generate_series(1, dimensions) d);

-- Point n of a topic. Topics are clusters that lie well apart, as embeddings of unrelated texts do.
CREATE FUNCTION on_topic(topic integer, n integer, spread double precision DEFAULT 0.7) RETURNS real[]
  LANGUAGE sql IMMUTABLE
  RETURN ARRAY(SELECT noise(topic, -d) + spread * noise(n, d) FROM generate_series(1, 48) d);

CREATE FUNCTION scaled(v real[], factor double precision, shift double precision DEFAULT 0)
  RETURNS real[] LANGUAGE sql IMMUTABLE STRICT
  RETURN ARRAY(SELECT x * factor + shift FROM unnest(v) x);

CREATE FUNCTION filled(value real, dimensions integer DEFAULT 32) RETURNS real[]
  LANGUAGE sql IMMUTABLE RETURN array_fill(value, ARRAY[dimensions]);

-- Creates a table (id, v) whose ids run from 1, with v an expression of id.
CREATE PROCEDURE make_table(name text, size integer, vector text DEFAULT 'sample(id)')
LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format('CREATE TABLE %I WITH (autovacuum_enabled = off) AS
                  SELECT id, %s AS v FROM generate_series(1, %s) id', name, vector, size);
  EXECUTE format('ANALYZE %I', name);
END $$;

CREATE FUNCTION plan_of(query text) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  plan json;
BEGIN
  EXECUTE 'EXPLAIN (FORMAT json, COSTS off) ' || query INTO plan;
  RETURN plan;
END $$;

CREATE FUNCTION uses_index(query text) RETURNS boolean LANGUAGE sql
  RETURN EXISTS (
    SELECT FROM jsonb_path_query(plan_of(query), 'strict $.**."Index Name"') name
      JOIN pg_class c ON c.relname = name #>> '{}'
      JOIN pg_am a ON a.oid = c.relam
    WHERE a.amname = 'gpuivfpq');

CREATE FUNCTION has_node(query text, node text) RETURNS boolean LANGUAGE sql
  RETURN jsonb_path_query_array(plan_of(query), 'strict $.**."Node Type"') ? node;

-- Whether the planner node serves the query with an approximate search.
CREATE FUNCTION uses_node(query text) RETURNS boolean LANGUAGE sql
  RETURN jsonb_path_exists(plan_of(query), 'strict $.** ? (@.Search == "approximate")');

CREATE FUNCTION analyzed_plan(query text) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  plan jsonb;
BEGIN
  ASSERT has_node(query, 'Custom Scan'), 'wrong plan for: ' || query;
  EXECUTE 'EXPLAIN (ANALYZE, BUFFERS, FORMAT json) ' || query INTO plan;
  RETURN plan;
END $$;

-- Runs a query, and returns what EXPLAIN (ANALYZE) shows of its first planner node.
CREATE FUNCTION analyzed_node(query text) RETURNS jsonb LANGUAGE sql
  RETURN jsonb_path_query_first(analyzed_plan(query), 'strict $.** ? (@."Custom Plan Provider" == "gpuivfpq")');

-- A query's rows, each as text.
CREATE FUNCTION rows_of(query text) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
  result record;
  results text[] := '{}';
BEGIN
  FOR result IN EXECUTE query LOOP
    results := results || result::text;
  END LOOP;
  RETURN results;
END $$;

CREATE FUNCTION rows_by_table(query text) RETURNS text[]
  LANGUAGE sql SET gpuivfpq.enable_scan = off SET jit = off RETURN rows_of(query);

-- Whether the query uses the index, with an index condition that contains the fragment.
CREATE FUNCTION in_index(query text, fragment text) RETURNS boolean LANGUAGE sql
  RETURN uses_index(query) AND strpos(
    jsonb_path_query_array(plan_of(query), 'strict $.**."Index Cond"')::text, fragment) > 0;

-- The table rows that the index reads to answer a query.
CREATE FUNCTION rows_read(query text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
  before bigint := sum(rows_reranked) FROM gpuivfpq_stats;
BEGIN
  ASSERT uses_index(query), 'wrong plan for: ' || query;
  EXECUTE query;
  RETURN sum(rows_reranked) - before FROM gpuivfpq_stats;
END $$;

CREATE FUNCTION answer(query text, indexed boolean, OUT ids integer[], OUT distances float8[])
LANGUAGE plpgsql AS $$
DECLARE
  id integer;
  distance float8;
BEGIN
  ASSERT uses_index(query) = indexed, 'wrong plan for: ' || query;
  ids := '{}';
  distances := '{}';
  FOR id, distance IN EXECUTE query LOOP
    ids := ids || id;
    distances := distances || distance;
  END LOOP;
END $$;

-- A query's answer through the index: by the planner node for a top-k, and otherwise by an exact
-- Index Scan. It raises an error if a row repeats or is out of order.
CREATE FUNCTION by_index(query text, OUT ids integer[], OUT distances float8[])
LANGUAGE plpgsql SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
  SELECT * INTO ids, distances FROM answer(query, true);
  ASSERT cardinality(ids) = (SELECT count(DISTINCT id) FROM unnest(ids) id),
    'a row repeats in: ' || query;
  ASSERT distances = ARRAY(SELECT d FROM unnest(distances) d ORDER BY d),
    'rows are out of order in: ' || query;
END $$;

CREATE FUNCTION by_table(query text, OUT ids integer[], OUT distances float8[])
  LANGUAGE sql SET enable_seqscan = on SET enable_indexscan = off SET jit = off
  AS 'SELECT * FROM answer(query, false)';

-- Under the current settings, does the index give a table scan's distances, row for row?
CREATE FUNCTION agrees(query text) RETURNS boolean LANGUAGE sql
  RETURN (by_index(query)).distances = (by_table(query)).distances;

CREATE FUNCTION is_exact(query text) RETURNS boolean
  LANGUAGE sql SET gpuivfpq.target_recall = 1 RETURN agrees(query);

-- Runs gpuivfpq_check on the indexes of a table, and returns how many it has.
CREATE FUNCTION check_indexes(source regclass) RETURNS bigint LANGUAGE sql
  RETURN (SELECT count(gpuivfpq_check(indexrelid)) FROM pg_index JOIN pg_class c ON c.oid = indexrelid
          WHERE indrelid = source AND relam = (SELECT oid FROM pg_am WHERE amname = 'gpuivfpq'));

CREATE FUNCTION row_count(query text) RETURNS integer LANGUAGE sql
  RETURN cardinality((by_index(query)).ids);

-- Runs a top-k query with $1 replaced by a number that differs for each run and that no row has.
-- Returns how many true neighbours a table scan finds, and how many of them the index finds.
CREATE FUNCTION neighbours(query text, run integer, OUT wanted integer, OUT hits integer)
LANGUAGE plpgsql AS $$
DECLARE
  instance text := replace(query, '$1', (1000000 + run)::text);
  truth float8[] := (by_table(instance)).distances;
  got float8[] := (by_index(instance)).distances;
BEGIN
  wanted := cardinality(truth);
  ASSERT cardinality(got) = wanted, 'the index returns too few rows for: ' || instance;
  hits := count(*) FROM unnest(got) d WHERE d <= truth[wanted];
END $$;

-- The share of the true neighbours that the index finds in a fixed number of runs.
CREATE FUNCTION recall(query text, runs integer) RETURNS float8 LANGUAGE sql
  RETURN (SELECT sum(hits)::float8 / sum(wanted) FROM generate_series(1, runs) run, neighbours(query, run));

-- Whether by_index answers the query with the planner node. Any other plan would have a recall of 1.
CREATE FUNCTION is_approximate(query text) RETURNS boolean
  LANGUAGE sql SET enable_seqscan = off SET enable_sort = off SET jit = off RETURN uses_node(query);

-- Whether a top-k query's recall reaches a bar, which by default is just below the default target
-- of 0.95. Runs are added until the measured recall is three standard errors from the bar, so the
-- sample suits whichever engine trained the index. After 2,000 runs the measured recall decides
-- alone. The server's log gets the figures.
CREATE FUNCTION recalls_well(query text, min_runs integer DEFAULT 30, bar float8 DEFAULT 0.94)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  wanted integer[] := '{}';
  hits integer[] := '{}';
  runs integer := 0;
  batch integer := min_runs;
  recall float8;
  standard_error float8;
BEGIN
  ASSERT is_approximate(replace(query, '$1', '1000001')), 'wrong plan for: ' || query;
  LOOP
    SELECT wanted || array_agg(w), hits || array_agg(h) INTO wanted, hits
    FROM generate_series(runs + 1, runs + batch) run, neighbours(query, run) counts (w, h);
    runs := runs + batch;
    recall := sum(h)::float8 / sum(w) FROM unnest(wanted, hits) counts (w, h);
    -- One query often misses several neighbours, so the error comes from the spread between runs.
    -- A few runs may show no spread, so it is at least that of independent misses at the bar.
    standard_error := sqrt(greatest(runs * var_samp(h - recall * w), sum(w) * bar * (1 - bar))) / sum(w)
                      FROM unnest(wanted, hits) counts (w, h);
    EXIT WHEN abs(recall - bar) >= 3 * standard_error OR runs >= 2000;
    batch := ceil(runs / 4.0);
  END LOOP;
  RAISE LOG 'recall % with standard error % in % runs of: %',
    round(recall::numeric, 4), round(standard_error::numeric, 4), runs, query;
  RETURN recall >= bar;
END $$;

-- The mean rows that a top-k query scores and reranks, with $1 replaced as in neighbours. The
-- server's log gets the figures.
CREATE FUNCTION mean_work(query text, runs integer DEFAULT 40, OUT scored float8, OUT reranked float8)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
  SELECT avg((node->'Rows Scored')::integer), avg((node->'Rows Reranked')::integer) INTO scored, reranked
  FROM generate_series(1000001, 1000000 + runs) n, analyzed_node(replace(query, '$1', n::text)) node;
  RAISE LOG 'scored % and reranked % rows for: %', round(scored), round(reranked), query;
END $$;

-- The text of a top-k query.
CREATE FUNCTION nearest(source text, distance text, k integer DEFAULT 10) RETURNS text LANGUAGE sql
  RETURN format('SELECT id, %s FROM %s ORDER BY 2 LIMIT %s',
                distance, source, coalesce(k::text, 'ALL'));

-- Waits until no other snapshot, such as autovacuum's, can keep VACUUM from removing dead rows.
CREATE PROCEDURE wait_for_snapshots() LANGUAGE plpgsql AS $$
BEGIN
  WHILE EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database()
                AND pid <> pg_backend_pid() AND backend_xmin IS NOT NULL) LOOP
    PERFORM pg_sleep(0.01), pg_stat_clear_snapshot();
  END LOOP;
END $$;

CREATE VIEW operators (name, op) AS VALUES ('l2', '<->'), ('ip', '<#>'), ('cosine', '<=>');

CREATE PROCEDURE make_indexes(source text, type text DEFAULT 'real', options text DEFAULT '')
LANGUAGE plpgsql AS $$
DECLARE
  metric text;
BEGIN
  FOR metric IN SELECT name FROM operators LOOP
    EXECUTE format('CREATE INDEX %I ON %I USING gpuivfpq (v %s_%s_ops) %s',
                   source || '_' || metric, source, type, metric, options);
  END LOOP;
END $$;

-- No test changes this table for good. It has 12,000 ordinary rows, then ten far from all of those,
-- three zero vectors and five NULLs.
BEGIN;
CALL make_table('items', 12018, 'CASE WHEN id <= 12000 THEN sample(id)
                                      WHEN id <= 12010 THEN scaled(sample(id), 1, 50)
                                      WHEN id <= 12013 THEN filled(0) END');
CALL make_indexes('items');
COMMIT;

-- recalls_well rejects a poor search.
SET gpuivfpq.target_recall = 0.01;
SET gpuivfpq.probes = 1;
SELECT recalls_well(nearest('items', 'v <-> scaled(sample($1), 0.05)'));
