-- Filter columns: what they save, the recall among the rows that pass, and when they are used.

BEGIN;
CREATE TABLE tagged WITH (autovacuum_enabled = off) AS
  SELECT id, v, id % 2 AS half, id % 101 AS tenant, id % 23 AS cluster,
         jsonb_build_object('lang', 'l' || id % 7) AS metadata
  FROM items;
SET LOCAL max_parallel_maintenance_workers = 2;
ALTER TABLE tagged SET (parallel_workers = 2);
CREATE INDEX tagged_l2 ON tagged USING gpuivfpq (v, half, tenant, cluster, id, (metadata->>'lang'));
ALTER TABLE tagged RESET (parallel_workers);
CREATE INDEX tagged_cosine ON tagged USING gpuivfpq (v real_cosine_ops, tenant) WITH (bits = 4);
CREATE INDEX tagged_ip ON tagged USING gpuivfpq ((v[1:16]) real_ip_ops, (tenant + 1)) WITH (refine);
ANALYZE tagged;
COMMIT;

-- Recall holds among the rows that pass, whether they lie everywhere or in clusters of their own,
-- and the table is read for few others. Some of those rows are far from all the rest.
SELECT condition, recalls_well(q) AS recalls, recalls_well(replace(q, 'LIMIT 10', 'LIMIT 100'), 10) AS deeper,
       rows_read(replace(q, '$1', '-1')) < 150 AS reads_few
FROM unnest(ARRAY['half = 1', 'tenant = 5', 'cluster = 3', 'cluster < 12', 'id BETWEEN 11950 AND 12010',
                  'half = 0 AND tenant BETWEEN 3 AND 9', $$metadata->>'lang' = 'l3'$$]) condition,
     nearest('tagged WHERE ' || condition, 'v <-> sample($1)') q;
SELECT recalls_well(nearest('tagged WHERE tenant = 5', 'v <=> sample($1)')) AS cosine,
       recalls_well(nearest('tagged WHERE tenant + 1 = 5', 'v[1:16] <#> sample($1, 16)')) AS inner_product;

-- Without the column in the index, the same query tests many times as many rows.
SELECT (analyzed_node(nearest('items WHERE id % 101 < 1', 'v <-> sample(-1)'))->'Rows Tested')::int > 200 AS many;

-- When a handful of rows pass, a larger LIMIT gets every one of them, for any query.
SELECT passing, bool_and(agrees(nearest(format('tagged WHERE id BETWEEN 501 AND %s', 500 + passing),
                                        format('v <-> sample(%s)', -run), 100)))
FROM unnest(ARRAY[0, 3, 10, 16]) passing, generate_series(1, 25) run GROUP BY 1 ORDER BY 1;

-- NaN and NULL distances come last, and only from rows that pass. A NULL query gives those rows too.
SELECT is_exact(nearest('tagged WHERE tenant >= 93', 'v <=> sample(-1)', 2000)),
       row_count(nearest('tagged WHERE tenant = 99', 'v <=> (SELECT NULL::real[])', 500)),
       (SELECT count(*) FROM tagged WHERE tenant = 99);

-- Conditions that contradict each other, or compare with NULL, read nothing.
SELECT rows_read(nearest('tagged WHERE ' || condition, 'v <-> sample(-1)'))
FROM unnest(ARRAY['tenant > 7 AND tenant < 8', 'tenant = (SELECT NULL::int)', 'tenant = 500']) condition;

-- Conditions that the index cannot test, and NULL tests of the vector, still give the right rows.
SELECT condition, is_exact(nearest('tagged WHERE ' || condition, 'v <-> sample(-1)'))
FROM unnest(ARRAY['tenant <> 5', 'tenant = 1 OR cluster = 1', 'tenant = 5 AND id % 3 = 0',
                  $$metadata->>'lang' > 'l3'$$, 'v IS NULL', 'v IS NOT NULL AND id > 12005']) condition;

-- Lists of values reach an ordered scan from PostgreSQL 17 on, at any length.
SELECT left(condition, 30) AS condition, is_exact(q),
       in_index(q, 'ANY') = (current_setting('server_version_num')::int >= 170000) AS as_expected
FROM unnest(ARRAY['tenant IN (90, 3, 3, 5000000000)', $$tenant = ANY ('{7,NULL}')$$, $$tenant < ANY ('{2,5}')$$,
                  $$metadata->>'lang' IN ('l1', 'l9')$$,
                  'id = ANY (ARRAY(SELECT generate_series(1, 30000, 3)))']) condition,
     nearest('tagged WHERE ' || condition, 'v <-> sample(-1)', 50) q;

-- The filter reaches the index in a generic plan, and in a rescan for each outer row.
SET plan_cache_mode = force_generic_plan;
PREPARE own(integer, real[], integer) AS
  SELECT id, v <-> $2 FROM tagged WHERE tenant = $1 ORDER BY 2 LIMIT $3;
SELECT in_index('EXECUTE own(5, sample(5), 1)', 'tenant');
EXECUTE own(5, sample(5), 1);
RESET plan_cache_mode;
SELECT in_index(q, 'tenant'), is_exact(q)
FROM nearest('generate_series(99, 103) n, LATERAL (SELECT id, v <-> sample(n) AS d FROM tagged
                WHERE tenant = n ORDER BY 2 LIMIT 5) found', 'd', NULL) q;

-- The index serves neither a filter alone nor a join's inner side. A query that wants all of a
-- filter's rows in order gets the exact scan.
SELECT uses_index('SELECT id FROM tagged WHERE tenant = 5') AS alone,
       agrees(nearest('tagged WHERE tenant = 5', 'v <-> sample(-1)', NULL)) AS all_rows,
       in_index(nearest('(VALUES (1), (2)) t (n) JOIN tagged ON tenant = n', 'v <-> sample(-1)'), 'tenant') AS joined;

-- With a B-tree too, a few rows are ranked without an engine, and many are left to the index.
BEGIN;
CREATE INDEX ON tagged (id);
SELECT analyzed_node(nearest('tagged WHERE id BETWEEN 5 AND 9', 'v <-> sample(-1)'))->>'Filter Method' AS few,
       analyzed_node(nearest('tagged WHERE id < 6000', 'v <-> sample(-1)'))->>'Filter Method' AS many;
ROLLBACK;

-- A row follows its new value, also into a slot that VACUUM has freed.
UPDATE tagged SET tenant = 200 WHERE tenant = 5;
SELECT row_count(nearest('tagged WHERE tenant = ' || n, 'v <-> sample(-1)', 500)) FROM unnest('{5,200}'::int[]) n;
CALL wait_for_snapshots();
VACUUM tagged;
UPDATE tagged SET tenant = 201 WHERE tenant = 200;
SELECT n, row_count(q), is_exact(q)
FROM unnest('{5,200,201}'::int[]) n, nearest('tagged WHERE tenant = ' || n, 'v <-> sample(-1)', 500) q;

-- gpuivfpq_search takes no notice of filter columns.
SELECT id FROM gpuivfpq_search('tagged_l2', sample(77), 1) JOIN tagged ON ctid = tid;

-- The vector must be the first column, and every other column must be of a filter type.
CREATE INDEX ON tagged USING gpuivfpq (tenant, v);
CREATE INDEX ON tagged USING gpuivfpq (v, v real_ip_ops);
CREATE INDEX ON tagged USING gpuivfpq (v, metadata);

DROP TABLE tagged;
