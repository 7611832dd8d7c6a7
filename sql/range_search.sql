-- A range search scores each code about once, however many rows its radius holds.

SET jit = off;
SET max_parallel_workers_per_gather = 0;
BEGIN;
CALL make_table('points', 60000, 'ARRAY[noise(id, 1), noise(id, 2), noise(id, 3)]::real[]');
ALTER TABLE points ADD tenant integer GENERATED ALWAYS AS (id % 1000) STORED;
CREATE INDEX ON points USING gpuivfpq (v);
ANALYZE points;
SET LOCAL enable_seqscan = off;
SELECT radius, node->>'Search' AS search, (node->'Rows Scored')::int BETWEEN 60000 AND 75000 AS scored_once,
       rows_of(query) = rows_by_table(query) AS same
FROM unnest('{0.02,0.3,1,2}'::float8[]) radius,
     format('SELECT count(*), sum(id) FROM points WHERE v <-> ''{0,0,0}'' < %s', radius) query, analyzed_node(query) node;

-- A caller that wants one row of many gets it from the first lists.
SELECT (analyzed_node($$SELECT FROM points WHERE v <-> '{0,0,0}' < (SELECT 2) LIMIT 1$$)->'Rows Scored')::int < 10000 AS scores_few;

-- Other conditions are tested before the vector is read, and another index may spare most tests.
SELECT node->>'Filter Method' AS method, node->'Rows Reranked' AS reranked
FROM analyzed_node($$SELECT FROM points WHERE tenant = 7 AND v <-> '{0,0,0}' < (SELECT 2)$$) node;
CREATE INDEX ON points (tenant);
SELECT node->>'Filter Method' AS method, (node->'Rows Tested')::int < 5000 AS tests_few
FROM analyzed_node($$SELECT FROM points WHERE tenant > (SELECT 1000) AND v <-> '{0,0,0}' < (SELECT 2)$$) node;
ROLLBACK;

-- A query vector of another dimension is an error only if it meets a row.
BEGIN;
CREATE TABLE documents AS SELECT id, id % 2 AS model, sample(id, 2) AS v FROM generate_series(1, 3000) id;
CREATE INDEX ON documents USING gpuivfpq (v, model);
CREATE TABLE questions AS SELECT * FROM (VALUES (0, sample(2, 2)), (7, sample(1, 3))) questions (model, v);
ANALYZE documents, questions;
SET LOCAL enable_hashjoin = off;
SET LOCAL enable_mergejoin = off;
SELECT uses_index(query), rows_of(query) = rows_by_table(query) AS same
FROM format('SELECT count(*) FROM questions q JOIN documents d ON d.model = q.model AND d.v <-> q.v < 0.01') query;
SELECT id FROM documents WHERE id < 0 ORDER BY v <-> sample(1, 3) LIMIT 1;
SAVEPOINT before;
SELECT id FROM documents WHERE model = 1 ORDER BY v <-> sample(1, 3) LIMIT 1;
ROLLBACK TO before;
-- Planning does not evaluate a center that the query guards.
SELECT id FROM documents WHERE current_setting('jit') = '' AND v <-> ARRAY[length(current_setting('jit')) / 0, 1]::real[] < 0.01;
ROLLBACK;
