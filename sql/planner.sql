-- With no setting changed, the planner picks the index for a top-k query.

BEGIN;
-- The vectors of this table are TOASTed, so its heap is a few pages.
CREATE TABLE toasted (id integer, v real[]);
ALTER TABLE toasted ALTER v SET STORAGE EXTERNAL;
INSERT INTO toasted SELECT id, sample(id, 36) || filled(0.5, 1500) FROM generate_series(1, 1500) id;
CREATE INDEX ON toasted USING gpuivfpq (v);
ANALYZE toasted;

CREATE TABLE parts (id integer, v real[]) PARTITION BY RANGE (id);
CREATE TABLE parts_empty PARTITION OF parts FOR VALUES FROM (MINVALUE) TO (1);
CREATE TABLE parts_tiny PARTITION OF parts FOR VALUES FROM (1) TO (6);
CREATE TABLE parts_large PARTITION OF parts FOR VALUES FROM (6) TO (9000);
CREATE TABLE parts_rest PARTITION OF parts DEFAULT;
INSERT INTO parts SELECT * FROM items;
CREATE INDEX parts_cosine ON parts USING gpuivfpq (v real_cosine_ops);
ANALYZE parts;
COMMIT;

-- A top-k query takes the index, with or without a filter.
SELECT name, uses_index(nearest('items', 'v ' || op || ' sample(-1)')) AS plain,
       uses_index(nearest('items WHERE id > 6000', 'v ' || op || ' sample(-1)')) AS filtered
FROM operators ORDER BY name;

-- A top-k takes the index even when TOAST makes the table look small.
SELECT pg_relation_size(oid) * 10 < pg_relation_size(reltoastrelid) AS is_toasted,
       uses_index(nearest('toasted', 'v <-> sample(-1, 1536)')),
       is_exact(nearest('toasted', 'v <-> sample(-1, 1536)'))
FROM pg_class WHERE oid = 'toasted'::regclass;

-- A generic plan takes the index, although it knows neither the query nor the limit.
SET plan_cache_mode = force_generic_plan;
PREPARE top_items(real[], integer) AS SELECT id FROM items ORDER BY v <-> $1 LIMIT $2;
PREPARE top_toasted(real[], integer) AS SELECT id FROM toasted ORDER BY v <-> $1 LIMIT $2;
SELECT uses_index('EXECUTE top_items(sample(1), 10)') AS items,
       uses_index('EXECUTE top_toasted(sample(1, 1536), 10)') AS toasted;
RESET plan_cache_mode;

-- With enable_scan off, the planner ignores the index.
SET gpuivfpq.enable_scan = off;
SELECT uses_index(nearest('items', 'v <-> sample(-1)'));
RESET gpuivfpq.enable_scan;

-- Reading every row in order is left to a table scan and a sort.
SELECT uses_index(nearest('items', 'v <-> sample(-1)', NULL)) AS items,
       uses_index(nearest('toasted', 'v <-> sample(-1, 1536)', NULL)) AS toasted;

-- A query that needs every row never gets the planner node, which may miss some.
SELECT uses_node(q)
FROM unnest(ARRAY[
  'SELECT min(v <-> sample(-1)) FROM items',
  'SELECT id, count(*) OVER () FROM items ORDER BY v <-> sample(-1) LIMIT 10',
  'SELECT id, ntile(4) OVER (ORDER BY v <-> sample(-1)) FROM items ORDER BY v <-> sample(-1) LIMIT 10',
  'SELECT rank() OVER (ORDER BY v <-> sample(-1)), rank() OVER (ORDER BY id) FROM items LIMIT 10',
  'SELECT 5 IN (SELECT id FROM items ORDER BY v <-> sample(-1))',
  'SELECT count(*) OVER () FROM (SELECT id FROM items ORDER BY v <-> sample(-1)) sorted LIMIT 1',
  'SELECT v <-> sample(-1), id FROM items UNION SELECT 0, -1 ORDER BY 2 LIMIT 10',
  'SELECT id FROM items JOIN (VALUES (1), (2)) t (n) ON id % 2 = n ORDER BY v <-> sample(-1)']) q;

-- A query that may stop early does not get the node unless ORDER BY and LIMIT are at one level.
SELECT uses_node(q)
FROM unnest(ARRAY[
  'SELECT sum(id) OVER (ORDER BY v <-> sample(-1)) FROM items LIMIT 10',
  'SELECT * FROM (SELECT id FROM items ORDER BY v <-> sample(-1)) sorted LIMIT 10',
  'DECLARE c CURSOR FOR SELECT id FROM items ORDER BY v <-> sample(-1)']) q;

-- A top-k gets the node beside a window function, in a subquery and in a cursor.
SELECT uses_node(q)
FROM unnest(ARRAY[
  'SELECT id, rank() OVER (ORDER BY v <-> sample(-1)) FROM items ORDER BY v <-> sample(-1) LIMIT 10',
  'SELECT 5 IN (SELECT id FROM items ORDER BY v <-> sample(-1) LIMIT 10)',
  'SELECT min(id) FROM (SELECT id FROM items ORDER BY v <-> sample(-1) LIMIT 10) top',
  'DECLARE c CURSOR FOR SELECT id FROM items ORDER BY v <-> sample(-1) LIMIT 10']) q;

-- An index serves only its own operator.
SELECT uses_index(nearest('toasted', 'v <=> sample(-1, 1536)'));

-- A selective B-tree condition spares the search.
BEGIN;
CREATE INDEX ON items (id);
SELECT analyzed_node(nearest('items WHERE id = 5', 'v <-> sample(-1)'))->'Rounds' AS rounds;
ROLLBACK;

-- Partitions that are empty, tiny and large merge into one order, NaN and NULL included.
SELECT has_node(q, 'Merge Append'), uses_index(q)
FROM nearest('parts', 'v <=> sample(-1)') q;
SELECT is_exact(nearest('parts', 'v <=> sample(3)', NULL)),
       recalls_well(nearest('parts', 'v <=> sample($1)'));

-- A partition that is added later gets its index, and a row that moves there is found.
CREATE TABLE parts_late PARTITION OF parts FOR VALUES FROM (20000) TO (30000);
UPDATE parts SET id = 20000 WHERE id = 100;
SELECT ids FROM by_index(nearest('parts', 'v <=> sample(100)', 1));

-- With table scans turned off, counts are still true, NULL vectors included.
SET enable_seqscan = off;
SET jit = off;
SELECT count(*) FROM items;
SELECT count(*), count(v) FROM items;
SELECT count(*) FROM items WHERE v IS NULL;
-- Newer planners want sorted input for an ordered aggregate or a UNION. Neither is a top-k.
SELECT uses_node(q) AS approximate
FROM unnest(ARRAY[
  'SELECT count(*), array_agg(id ORDER BY v <-> sample(-1)) FROM items',
  '(SELECT v <-> sample(-1) FROM items UNION SELECT 0) UNION ALL SELECT 1 LIMIT 10']) q;
CALL wait_for_snapshots();
VACUUM parts;
SELECT count(*) FROM parts;

DROP TABLE toasted, parts;
