-- gpuivfpq_search, and the options bits and refine.

CREATE FUNCTION queries(count integer, dimensions integer DEFAULT 32) RETURNS real[]
  LANGUAGE sql RETURN ARRAY(SELECT sample(-n, dimensions) FROM generate_series(1, count) n);

-- Searches for queries from the table's own clusters. Beside each reported distance, it returns that
-- of the row which the tid names, and a table scan's distances at the same rank and at rank k.
-- With 400 true neighbours, a recall of 0.98 is over three standard errors above a bar of 0.94.
CREATE FUNCTION judged(source text, name text, op text, count integer, k integer)
RETURNS TABLE (query integer, rank integer, reported float8, actual float8, best float8, kth float8)
LANGUAGE plpgsql SET gpuivfpq.enable_scan = off AS $$
BEGIN
  RETURN QUERY EXECUTE format(
    'WITH truth AS MATERIALIZED (
       SELECT n, q, ARRAY(SELECT v %2$s q FROM %1$I ORDER BY 1 LIMIT $3) d
       FROM generate_series(1, $2) n, sample(1000000 + n) q)
     SELECT s.query, s.rank, s.distance, t.v %2$s q, d[s.rank], d[$3]
     FROM gpuivfpq_search($1::regclass, ARRAY(SELECT q FROM truth ORDER BY n), $3) s
       JOIN truth ON n = s.query JOIN %1$I t ON t.ctid = s.tid', source, op)
  USING source || '_' || name, count, k;
END $$;

BEGIN;
CALL make_table('refined', 4000, 'CASE WHEN id <= 3990 THEN sample(id) END');
CALL make_indexes('refined', 'real', 'WITH (refine = on, subvectors = 8)');
CALL make_table('nibbles', 4000);
CALL make_indexes('nibbles', 'real', 'WITH (bits = 4, subvectors = 15, refine = on)');
COMMIT;
SELECT subvectors, bits, refine FROM gpuivfpq_info('refined_l2')
UNION ALL SELECT subvectors, bits, refine FROM gpuivfpq_info('nibbles_l2')
UNION ALL SELECT subvectors, bits, refine FROM gpuivfpq_info('items_l2');

-- Each query gets k rows with the operator's own distances, over more than one batch.
SELECT name, count(*), count(DISTINCT (query, rank)) AS places, min(query), max(query), max(rank),
       bool_and(reported = actual) AS true_distances, avg((actual <= kth)::int) >= 0.94 AS recalls_well
FROM operators, judged('items', name, op, 70, 10) GROUP BY name ORDER BY name;

-- With fine codes the distances are close, and the table is not read to rank the rows.
SELECT source, name, count(*), max(abs(reported - actual) / abs(kth)) < 0.01 AS close_distances,
       avg((actual <= kth)::int) >= 0.94 AS recalls_well
FROM unnest('{refined,nibbles}'::text[]) source, operators, judged(source, name, op, 40, 10)
GROUP BY 1, 2 ORDER BY 1, 2;
SELECT sum(gpu_scans + cpu_scans) AS scans, sum(rows_reranked) AS reranked
FROM gpuivfpq_stats WHERE index_name LIKE 'refined%';

-- Fine codes tell near copies apart, for inserted rows too.
BEGIN;
INSERT INTO refined SELECT 5000 + n, scaled(sample(1), 1, n / 100.0) FROM generate_series(1, 3) n;
SELECT name, array_agg(id ORDER BY rank) AS ids
FROM unnest('{cosine,l2}'::text[]) name,
     gpuivfpq_search(('refined_' || name)::regclass, sample(1), 4) JOIN refined ON ctid = tid
GROUP BY name ORDER BY name;
ROLLBACK;

-- A deep search loses no row, even in two dimensions, where the bounds are tight.
CALL make_table('flat', 10000, 'sample(id, 2)');
CREATE INDEX flat_l2 ON flat USING gpuivfpq (v) WITH (refine = on, lists = 1, bits = 4);
SELECT count(*) FROM gpuivfpq_search('flat_l2', queries(10, 2), 20000);

-- Rows that are coded without error get their true distance, however wide the margin.
CALL make_table('copies', 1100, 'sample(id % 8, 256)');
CREATE INDEX copies_ip ON copies USING gpuivfpq (v real_ip_ops) WITH (refine = on);
SELECT max(abs(distance - (v <#> q))) < 1e-4 * max(abs(distance)) AS true_distances
FROM sample(1, 256) q, gpuivfpq_search('copies_ip', q, 1100) JOIN copies ON ctid = tid;

-- The reads for visibility count towards max_scan_rows.
SET gpuivfpq.max_scan_rows = 7;
SELECT count(*) FROM gpuivfpq_search('refined_l2', sample(-1), 100);
RESET gpuivfpq.max_scan_rows;

-- An exact search does not go by fine codes.
SET gpuivfpq.target_recall = 1;
SELECT name, count(*), bool_and(reported = best AND actual = best) AS exact
FROM operators, judged('refined', name, op, 3, 1500) GROUP BY name ORDER BY name;

-- NULL rows are left out, however large k is.
SELECT count(*) FROM gpuivfpq_search('refined_l2', sample(1), 100000);
RESET gpuivfpq.target_recall;

-- Under both options a top-k meets its target, and is exact on request, for inserted rows too.
INSERT INTO nibbles SELECT id, sample(id) FROM generate_series(4001, 4500) id;
SELECT source, name, is_exact(nearest(source, 'v ' || op || ' sample(-1)', 200)),
       recalls_well(nearest(source, 'v ' || op || ' sample($1)'))
FROM unnest('{refined,nibbles}'::text[]) source, operators ORDER BY 1, 2;
SET gpuivfpq.device = cpu;
SELECT is_exact(nearest('nibbles', 'v <-> sample(-1)', 200));
RESET gpuivfpq.device;

-- Deleted rows are passed over, and a tid names the visible version of an updated row.
BEGIN;
DELETE FROM refined WHERE id % 2 = 0;
UPDATE refined SET id = id + 10000 WHERE id % 3 = 0;
SELECT count(*), avg((actual <= kth)::int) >= 0.94 AS recalls_well
FROM judged('refined', 'l2', '<->', 40, 10);
ROLLBACK;

-- Many queries have their rows checked together, as work_mem allows. That changes no answer and
-- not their order, whether or not a query meets a dead row.
BEGIN;
DELETE FROM refined WHERE id % 20 = 0;
SET LOCAL work_mem = '64kB';
WITH together AS (SELECT * FROM gpuivfpq_search('refined_l2', queries(400), 10) WITH ORDINALITY),
     alone AS (SELECT n, rank, tid, distance, (n - 1) * 10 + rank
               FROM generate_series(1, 400) n, gpuivfpq_search('refined_l2', sample(-n), 10))
SELECT count(*) AS alike FROM (TABLE together INTERSECT TABLE alone) both_ways;
ROLLBACK;
CREATE TABLE roomy (id integer, v real[]) WITH (fillfactor = 10);
CREATE INDEX roomy_l2 ON roomy USING gpuivfpq (v);
INSERT INTO roomy VALUES (1, '{0,0}'), (2, '{3,4}');
UPDATE roomy SET id = 3 WHERE id = 2;
SELECT query, rank, id, distance
FROM gpuivfpq_search('roomy_l2', ARRAY[[3, 4], [0, 1]], 5) JOIN roomy ON ctid = tid ORDER BY 1, 2;

-- An empty array of queries, or a k of 0, returns no rows.
SELECT (SELECT count(*) FROM gpuivfpq_search('items_l2', '{}'::real[], 10)) AS no_queries,
       (SELECT count(*) FROM gpuivfpq_search('items_l2', queries(2), 0)) AS no_rows;

-- Bad arguments are refused.
\set VERBOSITY terse
SELECT gpuivfpq_search('items_l2', queries(2), -1);
SELECT gpuivfpq_search('items_l2', queries(2, 5), 1);
SELECT gpuivfpq_search('roomy_l2', '{{1,2},{NULL,3}}'::real[], 1);
SELECT gpuivfpq_search('roomy_l2', '{{1,2},{NaN,3}}'::real[], 1);
SELECT gpuivfpq_search('roomy_l2', '{{{1,2}}}'::real[], 1);
SELECT gpuivfpq_search('roomy', queries(1), 1);
CREATE MATERIALIZED VIEW unfilled AS SELECT v FROM items WITH NO DATA;
CREATE INDEX unfilled_l2 ON unfilled USING gpuivfpq (v);
SELECT gpuivfpq_search('unfilled_l2', queries(1), 1);
DROP MATERIALIZED VIEW unfilled;
CREATE INDEX ON roomy USING gpuivfpq (v) WITH (bits = 5);
\set VERBOSITY default
CREATE TABLE parted (v real[]) PARTITION BY HASH (v);
CREATE INDEX parted_l2 ON parted USING gpuivfpq (v);
SELECT gpuivfpq_search('parted_l2', queries(1), 1);

-- A role needs ctid and every column that the index is built on, and must not be under row security.
CREATE INDEX roomy_partial ON roomy USING gpuivfpq (v) WHERE id > 1;
CREATE ROLE regress_gpuivfpq_searcher;
GRANT SELECT (ctid, id) ON roomy TO regress_gpuivfpq_searcher;
SET ROLE regress_gpuivfpq_searcher;
SELECT count(*) FROM gpuivfpq_search('roomy_l2', '{1,2}'::real[], 5);
RESET ROLE;
REVOKE SELECT (ctid, id) ON roomy FROM regress_gpuivfpq_searcher;
GRANT SELECT (v) ON roomy TO regress_gpuivfpq_searcher;
SET ROLE regress_gpuivfpq_searcher;
SELECT count(*) FROM gpuivfpq_search('roomy_l2', '{1,2}'::real[], 5);
RESET ROLE;
GRANT SELECT (ctid) ON roomy TO regress_gpuivfpq_searcher;
SET ROLE regress_gpuivfpq_searcher;
SELECT count(*) FROM gpuivfpq_search('roomy_l2', '{1,2}'::real[], 5);
SELECT count(*) FROM gpuivfpq_search('roomy_partial', '{1,2}'::real[], 5);
RESET ROLE;
ALTER TABLE roomy ENABLE ROW LEVEL SECURITY;
SET ROLE regress_gpuivfpq_searcher;
SELECT count(*) FROM gpuivfpq_search('roomy_l2', '{1,2}'::real[], 5);
RESET ROLE;

DROP TABLE refined, nibbles, flat, copies, roomy, parted;
DROP ROLE regress_gpuivfpq_searcher;
DROP FUNCTION judged, queries;
