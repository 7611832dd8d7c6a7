-- The planner estimates a threshold's rows from the index, and takes a range search only where that
-- is the better plan.

SET max_parallel_workers_per_gather = 0;
BEGIN;
CREATE TABLE photos (id integer PRIMARY KEY, album integer, v real[]) WITH (autovacuum_enabled = off);
INSERT INTO photos SELECT id, id % 400, v FROM items WHERE id <= 12000;
CREATE INDEX ON photos (album);
CREATE INDEX ON photos USING gpuivfpq (v);
CREATE TABLE wanted AS SELECT id AS n, album AS wanted_album, v AS q, 0.1::float8 AS radius FROM photos WHERE id <= 20;

CREATE TABLE halves (id integer, v real[]) PARTITION BY RANGE (id);
CREATE TABLE halves_low PARTITION OF halves FOR VALUES FROM (MINVALUE) TO (4000);
CREATE TABLE halves_high PARTITION OF halves DEFAULT;
INSERT INTO halves SELECT id, v FROM photos WHERE id < 8000;
CREATE INDEX ON halves USING gpuivfpq (v);

CREATE TABLE few AS SELECT id, v FROM photos WHERE id <= 300;
CREATE INDEX ON few USING gpuivfpq (v);
ANALYZE photos, wanted, halves, few;
COMMIT;

CREATE FUNCTION estimate(query text) RETURNS float8 LANGUAGE plpgsql AS $$
DECLARE
  plan json;
BEGIN
  EXECUTE 'EXPLAIN (FORMAT json) ' || query INTO plan;
  RETURN plan -> 0 -> 'Plan' ->> 'Plan Rows';
END $$;
CREATE FUNCTION default_estimate(query text) RETURNS float8
  LANGUAGE sql SET gpuivfpq.enable_scan = off RETURN estimate(query);
-- Whether the estimate is within a factor of the rows that a table scan finds.
CREATE FUNCTION is_close(query text, factor float8) RETURNS boolean LANGUAGE sql
  RETURN abs(ln(estimate(query) / greatest(1, cardinality(rows_by_table(query))))) <= ln(factor);

-- Under each metric, the estimate follows the radius.
SELECT k, name, is_close(format('SELECT id FROM items WHERE v %s sample(7) <= %L', op, radius), factor)
FROM operators, (VALUES (30, 10), (200, 5), (11000, 2)) sizes (k, factor),
     LATERAL (SELECT distances[k] AS radius FROM by_table(nearest('items', 'v ' || op || ' sample(7)', k))) kth
ORDER BY k, name;

-- It holds for other spellings, for a center that is not known yet, for partitions and for joins.
SELECT source, is_close('SELECT id FROM ' || source, 3)
FROM unnest(ARRAY[
  'photos WHERE v <-> sample(7) < 0.1',
  'photos WHERE v <-> sample(7) BETWEEN 0 AND 0.1',
  'photos WHERE round(gpuivfpq_l2_distance(v, sample(7))::numeric, 2) < 0.1',
  'photos WHERE v <-> (SELECT sample(7)) < 0.1',
  'photos WHERE v <-> (SELECT sample(7)) < 50 AND album < 200',
  'halves WHERE v <-> sample(7) < 0.1',
  'halves JOIN wanted ON n = 1 WHERE v <-> sample(7) < 0.1',
  'wanted JOIN photos ON v <-> q < 0.1',
  'wanted LEFT JOIN photos ON v <-> q < 0.1',
  'wanted JOIN halves ON v <-> q < 0.1']) source;

-- A parallel scan's share of the rows is corrected too.
BEGIN;
SET LOCAL max_parallel_workers_per_gather = 2;
SET LOCAL parallel_setup_cost = 0;
SET LOCAL parallel_tuple_cost = 0;
SET LOCAL min_parallel_table_scan_size = 0;
CREATE FUNCTION partial_rows(query text) RETURNS float8 LANGUAGE plpgsql AS $$
DECLARE
  plan jsonb;
BEGIN
  EXECUTE 'EXPLAIN (FORMAT json) ' || query INTO plan;
  RETURN jsonb_path_query_first(plan, 'strict $.** ? (@."Parallel Aware" == true)."Plan Rows"');
END $$;
SELECT partial_rows(format('SELECT id FROM photos WHERE v <-> %L < 50', sample(7))) > 12000 / 3 AS corrected;
ROLLBACK;

-- A tight radius gets a range search, even where another index would give the order. A loose
-- radius, a selective B-tree condition and an equi-join keep their plans.
SELECT query, uses_index(format(query, 0.1)) AS tight, uses_index(format(query, 6)) AS loose
FROM unnest(ARRAY[
  'SELECT id FROM photos WHERE v <-> sample(7) < %s',
  'SELECT id FROM photos WHERE gpuivfpq_l2_distance(v, sample(7)) < %s',
  'SELECT id FROM photos WHERE v <-> sample(7) < %s ORDER BY id LIMIT 20',
  'SELECT min(id) FROM photos WHERE v <-> sample(7) < %s',
  'SELECT id FROM photos WHERE v <-> sample(7) < %s LIMIT 1',
  'SELECT id FROM photos WHERE v <-> sample(7) < %s AND id BETWEEN 5 AND 50',
  'SELECT id FROM wanted JOIN photos ON v <-> q < %s',
  'SELECT id FROM wanted JOIN halves ON v <-> q < %s',
  'SELECT id FROM wanted LEFT JOIN photos ON v <-> q < %s',
  'SELECT id FROM wanted JOIN photos ON v <-> q < %s AND id = n',
  'SELECT n FROM wanted WHERE EXISTS (SELECT FROM photos WHERE v <-> q < %s AND id <> n)']) query;
SELECT uses_index('SELECT id FROM photos WHERE v <-> sample(7) < 6 AND album = 5'),
       uses_index('SELECT id FROM wanted JOIN photos ON v <-> q < 6 AND album = wanted_album');

-- A top-k keeps the planner node at any radius.
SELECT radius, uses_node(nearest('photos WHERE v <-> sample(7) < ' || radius, 'v <-> sample(7)')),
       uses_node(nearest('halves WHERE v <-> sample(7) < ' || radius, 'v <-> sample(7)')) AS partitioned
FROM unnest(ARRAY[0.1, 2.3, 6]) radius;

-- Precise codes make an exact scan cheap, but only a query that is sure to stop early counts on it.
BEGIN;
SELECT query, uses_index(query)
FROM unnest(ARRAY[
  'SELECT min(v <-> sample(7)) FROM photos',
  'SELECT min(v <-> sample(7)) FROM photos WHERE id % 2 <> 0',
  'DECLARE c CURSOR FOR SELECT id FROM photos ORDER BY v <-> sample(7)']) query;
COMMIT;

-- An unknown radius keeps PostgreSQL's estimate. Its range search beats a table scan and a plain
-- nested loop, but no B-tree and no equi-join.
SELECT source, uses_index(query), estimate(query) = default_estimate(query) AS by_default
FROM unnest(ARRAY[
  'photos WHERE v <-> sample(7) < (SELECT 0.1::float8)',
  'photos WHERE v <-> sample(7) < (SELECT 0.1::float8) AND album = 5',
  'wanted JOIN photos ON v <-> q < radius',
  'wanted JOIN photos ON v <-> q < radius AND album = wanted_album']) source,
  concat('SELECT id FROM ', source) query;

-- An untrained index and a malformed center keep it too, and planning does not fail on them. A
-- center of another dimension counts as one that is not known yet.
SELECT source, estimate(query) = default_estimate(query) AS by_default
FROM unnest(ARRAY[
  'few WHERE v <-> sample(7) < 0.1',
  'photos WHERE v <-> ''{1, NULL}'' < 0.1',
  'photos WHERE v <-> filled(''NaN'') < 0.1',
  'photos WHERE v <-> sample(7, 3) < 0.1']) source,
  concat('SELECT id FROM ', source) query;

-- An estimate says nothing of rows that a policy or a security barrier hides.
BEGIN;
CREATE ROLE regress_gpuivfpq_guest;
CREATE VIEW open_photos AS SELECT * FROM photos WHERE album > 5 AND v <-> sample(7) < 0.1;
CREATE VIEW barred_photos WITH (security_barrier) AS SELECT * FROM photos WHERE album > 5 AND v <-> sample(7) < 0.1;
ALTER TABLE halves ENABLE ROW LEVEL SECURITY;
CREATE POLICY even ON halves USING (id % 2 = 0);
GRANT SELECT ON open_photos, barred_photos, halves TO regress_gpuivfpq_guest;
SET LOCAL ROLE regress_gpuivfpq_guest;
SELECT source, estimate(query) = default_estimate(query) AS by_default
FROM unnest(ARRAY['open_photos', 'barred_photos', 'halves WHERE v <-> sample(7) < 0.1']) source,
     concat('SELECT id FROM ', source) query;
ROLLBACK;

DROP FUNCTION is_close, default_estimate, estimate;
DROP TABLE photos, wanted, halves, few;
