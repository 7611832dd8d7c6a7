-- What EXPLAIN shows of the planner node.

SET jit = off;
BEGIN;
CREATE TABLE "Two words" AS SELECT id, id % 10 AS tenant, ARRAY[id % 50, id / 50]::real[] AS v FROM generate_series(1, 3000) id;
CREATE INDEX ON "Two words" USING gpuivfpq (v, tenant) WITH (lists = 32);
CREATE TABLE tenants AS SELECT 3 AS tenant;
ANALYZE "Two words", tenants;

EXPLAIN (COSTS off)
SELECT id FROM "Two words" WHERE tenant = 3 AND id > 7 AND v <-> '{1,1}' < 9 ORDER BY v <-> '{1,1}' LIMIT 5;
-- Above a join, a Limit takes the first rows, and a Sort restores their order.
EXPLAIN (COSTS off)
SELECT id FROM "Two words" w WHERE EXISTS (SELECT FROM tenants t WHERE t.tenant < w.tenant) ORDER BY v <-> '{1,1}' LIMIT 5;

-- An exact search probes every list and scores every row, or every row that passes its filter.
SET LOCAL gpuivfpq.target_recall = 1;
SELECT node->'Lists Probed' AS lists, node->'Rows Scored' AS scored, node->'Rounds' AS rounds,
       (node->'Rows Reranked')::int BETWEEN 5 AND 100 AS reranked, node->>'Engine' IN ('cpu', 'gpu') AS engine
FROM analyzed_node($$SELECT FROM "Two words" ORDER BY v <-> '{1,1}' LIMIT 5$$) node;
SELECT analyzed_node($$SELECT FROM "Two words" WHERE tenant = 3 ORDER BY v <-> '{1,1}' LIMIT 5$$)->'Rows Scored' AS scored;

-- Counts add up over rescans, and rows reranked are those of gpuivfpq_stats.
SELECT node->'Actual Loops' AS loops, node->'Lists Probed' AS lists, node->'Rounds' AS rounds,
       (node->'Rows Reranked')::int = rows_read(query) AS reranked
FROM format('SELECT FROM generate_series(1, 4) n, LATERAL (SELECT FROM "Two words" ORDER BY v <-> ARRAY[n, n]::real[] LIMIT 2) near') query,
     analyzed_node(query) node;

SET LOCAL gpuivfpq.device = cpu;
SELECT node->>'Engine' AS engine, node ? 'Fallback' AS fallback, node->'Rows Removed by Filter' AS removed
FROM analyzed_node($$SELECT FROM "Two words" WHERE id <> 51 ORDER BY v <-> '{1,1}' LIMIT 1$$) node;

-- Under row security, no count shows that a hidden row was the nearest.
CREATE ROLE regress_gpuivfpq_reader;
GRANT SELECT ON "Two words" TO regress_gpuivfpq_reader;
ALTER TABLE "Two words" ENABLE ROW LEVEL SECURITY;
CREATE POLICY shown ON "Two words" USING (id <> 51);
SET LOCAL ROLE regress_gpuivfpq_reader;
SELECT node->>'Engine' AS engine, node->'Rows Removed by Filter' AS removed,
       node ?| '{Filter Method,Lists Probed,Rows Scored,Rows Tested,Rows Reranked,Rounds}' AS counts
FROM analyzed_node($$SELECT FROM "Two words" ORDER BY v <-> '{1,1}' LIMIT 1$$) node;
-- An Index Scan would count that row, so a query that is no top-k does not get one.
SET LOCAL enable_seqscan = off;
SET LOCAL enable_hashjoin = off;
SET LOCAL enable_nestloop = off;
SELECT uses_index(query)
FROM unnest(ARRAY[$$SELECT FROM (SELECT id FROM "Two words" ORDER BY v <-> '{1,1}') sorted LIMIT 1$$,
                  $$SELECT FROM "Two words" JOIN generate_series(0, 9) n ON n::float8 = (v <-> '{1,1}')
                    ORDER BY v <-> '{1,1}' LIMIT 1$$]) query;
ROLLBACK;
