-- A threshold on a distance ends a top-k early. In any other query it is an exact range search.

-- A threshold reaches the index in a connection's first query, which has yet to load the library.
\connect
SELECT in_index($$SELECT id, 0 FROM items WHERE v <-> array_fill(0::real, '{32}') < 0.5$$, '<<->>');

-- The planner leaves a loose radius to a table scan, unless table scans are off.
CREATE FUNCTION ids_within(condition text, indexed boolean, source text DEFAULT 'items') RETURNS integer[]
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
  query text := format('SELECT id, 0 FROM %s WHERE %s', source, condition);
BEGIN
  RETURN ARRAY(SELECT unnest(CASE WHEN indexed THEN (answer(query, true)).ids ELSE (by_table(query)).ids END) ORDER BY 1);
END $$;
CREATE FUNCTION same_rows(condition text, source text DEFAULT 'items') RETURNS boolean LANGUAGE sql
  RETURN ids_within(condition, true, source) = ids_within(condition, false, source);

-- The usual ways to write a threshold reach the index. Under cosine the zero vectors pass a lower
-- bound on the similarity, because NaN is greater than every number.
SELECT condition, cardinality(ids_within(condition, true)) AS found, same_rows(condition)
FROM unnest(ARRAY[
  'v <-> sample(7) < 2.3', '2.3 >= sample(7) <-> v', 'NOT (v <-> sample(7) > 2.3::real)',
  'v <-> sample(7) BETWEEN 2 AND 2.3', 'v <-> sample(7) <= 0', '((v <-> sample(7)) + 1) / 2 < 1.65',
  'v <=> sample(7) < 0.2', '1 - (v <=> sample(7)) > 0.8', '80 <= 100 * (1 - (v <=> sample(7)))',
  '(v <#> sample(7)) * -1 >= 13', '-(v <#> sample(7)) > 13', 'v <#> sample(7) < -13',
  '1 - (v <=> sample(7)) > (SELECT 0.8::real)']) condition;

-- So does a call of the operator's function, and a distance that is cast to numeric or rounded.
SELECT condition, cardinality(ids_within(condition, true)) AS found, same_rows(condition)
FROM unnest(ARRAY[
  'gpuivfpq_l2_distance(sample(7), v) < 2.3', '1 - gpuivfpq_cosine_distance(v, sample(7)) > 0.8',
  '(v <-> sample(7))::numeric < 2.3', 'round((v <-> sample(7))::numeric, 1) <= 2.3',
  'round((v <-> sample(7))::numeric) <= 2', 'round(v <-> sample(7)) <= 2',
  'round((v <-> sample(7))::numeric, 1) <= 2.3::float8', 'round((v <-> sample(7))::numeric, -1) <= 0',
  'round((1 - (v <=> sample(7)))::numeric, 1) >= (SELECT 0.8)',
  '100 * round((1 - (v <=> sample(7)))::numeric, 1)::float8 >= 80']) condition;

-- A numeric limit that float8 cannot hold raises no error, as a constant or as a parameter.
SELECT array_agg(condition) FILTER (WHERE NOT same_rows(condition)) AS wrong
FROM unnest(ARRAY['1e400', '-1e400', '1e-400', 'Infinity', '-Infinity', 'NaN']) bound,
     unnest(ARRAY['round((v <-> sample(7))::numeric, 500) <= %L', '(1 - (v <=> sample(7)))::numeric >= (SELECT %L::numeric)']) form,
     format(form, bound) condition;
SELECT ids_within('(v <-> sample(7))::numeric < (SELECT NULL::numeric)', true);

-- Other forms are left to a table scan.
SELECT condition, uses_index('SELECT id FROM items WHERE ' || condition)
FROM unnest(ARRAY['v <-> sample(7) > 2', '1 - (v <=> sample(7)) < 0.8', '1 / (v <-> sample(7)) > 1',
                  '0 * (v <-> sample(7)) < 1', 'v <-> sample(7) < id', 'v <-> sample(id) < 1',
                  'v <-> sample(7) < random()', '(v <-> sample(7)) + 0 < 1',
                  'round((v <-> sample(7))::numeric, id) < 1']) condition;

-- Extreme, NaN and NULL radii and queries give a table scan's rows.
SELECT name, array_agg(condition) FILTER (WHERE NOT same_rows(condition)) AS wrong
FROM operators, unnest(ARRAY['sample(7)', 'filled(0)', '(SELECT NULL::real[])', 'filled(1e19)']) query,
     unnest(ARRAY['-Infinity', '0', '1', '1e300', 'NaN', NULL]) radius,
     unnest(ARRAY['v %s %s <= (SELECT %L::float8)', '-(v %s %s) >= (SELECT %L::float8)']) form,
     format(form, op, query, radius) condition
GROUP BY name ORDER BY name;

-- A row that lies exactly on the threshold is found, whatever the arithmetic rounds away.
SELECT name, bool_and(id = ANY (ids_within(format('%s >= %L', similarity, threshold), true)))
FROM operators, generate_series(1, 20) id,
     unnest(ARRAY['1 - (v %s sample(1))', '(1e9 - (v %s sample(1))) / 3 - 1e8']) form,
     format(form, op) similarity,
     LATERAL (SELECT (distances)[1] AS threshold
              FROM by_table(format('SELECT id, %s FROM items WHERE id = %s', similarity, id))) exact
GROUP BY name ORDER BY name;

-- Such a row is also found when the arithmetic steps cancel out.
SELECT bool_and(id = ANY (ids_within(format('(v <-> sample(1)) * 3 / 3 <= %L', (v <-> sample(1)) * 3 / 3), true)))
FROM items WHERE id <= 60;

-- And when a cast to numeric has dropped the last digits of its distance.
SELECT bool_and(id = ANY (ids_within(format('(1e9 + (v <-> sample(1)))::numeric <= %L', (1e9 + (v <-> sample(1)))::numeric), true)))
FROM items WHERE id <= 10;

-- A small radius reads few rows, and no setting makes a range search miss any.
SELECT rows_read('SELECT id FROM items WHERE v <-> sample(7) < 0.1') < 5;
SET gpuivfpq.target_recall = 0.01;
SET gpuivfpq.probes = 1;
SET gpuivfpq.max_scan_rows = 5;
SET enable_seqscan = off;
SELECT same_rows('v <-> sample(-1) < 4.5'), uses_index(q), (answer(q, true)).distances = (by_table(q)).distances AS sorted
FROM nearest('items WHERE v <-> sample(-1) < 4.5', 'v <-> sample(-1)', NULL) q;
BEGIN;
SELECT has_node('DECLARE c CURSOR FOR ' || nearest('items WHERE v <-> sample(-1) < 4.5', 'v <-> sample(-1)', NULL), 'Sort') AS cursor_sorts;
COMMIT;
RESET ALL;

-- A top-k with a threshold needs no sort, and reads next to nothing if no row is within it.
SELECT name, has_node(q, 'Sort'), rows_read(q) < 5 AS stops
FROM (VALUES ('l2', 'v <-> sample(-1)', '%s < 0.3'), ('cosine', 'v <=> sample(-1)', '1 - (%s) > 0.99'),
             ('ip', 'v <#> sample(-1)', '(%s) * -1 >= 1e4')) cases (name, distance, form),
     nearest('items WHERE ' || format(form, distance), distance) q;
SELECT k, is_exact(nearest('items WHERE v <-> sample(-1) < 2.5', 'v <-> sample(-1)', k)),
       is_exact(nearest('items WHERE 1 - (v <=> sample(-1)) > 0.85', 'v <=> sample(-1)', k)) AS with_nan
FROM unnest(ARRAY[3, 1000]) k;
SELECT recalls_well(nearest('items WHERE v <-> sample($1) < 3', 'v <-> sample($1)'));

-- The search also stops early when the planner cannot tell that two centres are the same, when there
-- is a second threshold, and when the query has no ORDER BY.
SELECT rows_read(q) < 5 AS stops
FROM unnest(ARRAY[
  nearest('items WHERE v <-> (SELECT sample(-1)) < 0.3', 'v <-> (SELECT sample(-1))'),
  nearest('items WHERE v <-> sample(-1) < 0.3 AND v <-> sample(-1) < 9', 'v <-> sample(-1)'),
  nearest('items WHERE v <-> sample(-2) < 0.2 AND v <-> sample(-1) < 0.3', 'v <-> sample(-1)'),
  'SELECT id FROM items WHERE v <-> sample(-2) < 9 AND v <-> sample(-1) < 0.3',
  'SELECT id FROM items WHERE v <-> sample(-1) < 0.3 LIMIT 1',
  'SELECT EXISTS (SELECT FROM items WHERE v <-> sample(-1) < 0.3)']) q;

-- Without a LIMIT, no threshold gets an ordered scan, even if table scans are off.
BEGIN;
SET LOCAL enable_seqscan = off;
SELECT has_node(prefix || nearest('items WHERE v <-> (SELECT sample(1)) < 3', 'v <-> ' || centre, NULL), 'Sort')
FROM unnest(ARRAY['', 'DECLARE c CURSOR FOR ']) prefix, unnest(ARRAY['(SELECT sample(1))', 'sample(2)']) centre;
COMMIT;

-- A threshold on another distance than the order's is a range search.
SELECT rows_read(nearest('items WHERE v <-> sample(-1) < 0.3', 'v <-> sample(2)')) < 5 AS stops;
SELECT is_exact(nearest('items WHERE v <-> sample(1) < 2.5', 'v <-> sample(2)')),
       is_exact(nearest('items WHERE v <=> sample(1) < 0.3', 'v <-> sample(1)'));

-- Thresholds work in generic plans, and in a function that takes one as an argument.
CREATE FUNCTION matches(query real[], threshold float8, most integer) RETURNS SETOF integer
  LANGUAGE sql AS 'SELECT id FROM items WHERE 1 - (v <=> query) > threshold ORDER BY v <=> query LIMIT most';
SET plan_cache_mode = force_generic_plan;
PREPARE near(real[], real, integer) AS SELECT id FROM items WHERE v <-> $1 < $2 ORDER BY v <-> $1 LIMIT $3;
PREPARE within(real[], integer) AS SELECT id FROM items WHERE v <-> $1 < $2;
SELECT rows_read('EXECUTE near(sample(5), 0.5, 10)') < 5 AS near, rows_read('EXECUTE within(sample(5), 1)') < 50 AS within;
SELECT sum(rows_reranked) AS before FROM gpuivfpq_stats \gset
SELECT * FROM matches(sample(5), 0.99, 10);
SELECT sum(rows_reranked) - :before BETWEEN 1 AND 10 FROM gpuivfpq_stats;
RESET plan_cache_mode;

-- Thresholds work in joins, with a filter column, over trained and untrained partitions.
BEGIN;
CREATE TABLE shards (id integer, v real[], tenant integer) PARTITION BY RANGE (id);
CREATE TABLE shards_small PARTITION OF shards FOR VALUES FROM (MINVALUE) TO (900);
CREATE TABLE shards_large PARTITION OF shards DEFAULT;
INSERT INTO shards SELECT id, v, id % 3 FROM items WHERE id < 4000;
CREATE INDEX ON shards USING gpuivfpq (v, tenant);
CREATE TABLE probes AS
  SELECT n, CASE WHEN n > 1 THEN sample(n * 300) END AS q, 2 + n / 20.0::float8 AS radius, n % 3 AS owner FROM generate_series(1, 12) n;
ANALYZE shards, probes;
SELECT source, cardinality(ids_within('true', true, source)) AS found, same_rows('true', source)
FROM unnest(ARRAY['probes JOIN shards ON v <-> q < radius',
                  'probes JOIN shards ON v <-> q < radius AND tenant = owner',
                  'probes LEFT JOIN shards ON 1 - (q <-> v) >= -1.2',
                  '(SELECT n AS id FROM probes WHERE NOT EXISTS (SELECT FROM shards WHERE v <-> q < 0.1)) lone']) source;
SELECT same_rows('tenant IN (0, 2) AND v <-> sample(9) < 2.5', 'shards');

-- Rows can be updated and deleted through a range search.
UPDATE shards SET tenant = 7 WHERE v <-> sample(2000) < 0.1 RETURNING id;
DELETE FROM shards WHERE v <-> sample(2000) < 0.1 AND tenant = 7 RETURNING id;
SELECT ids_within('v <-> sample(2000) < 0.1', true, 'shards');
ROLLBACK;

-- The operator that the planner uses can be written out too.
SELECT same_rows('v <<->> (sample(7), 2.3, false) AND v <<->> (sample(30), 2.5, false)') AS two,
       same_rows('v <<=>> (sample(7), NULL, true)') AS no_radius,
       is_exact(nearest('items WHERE v <<->> (sample(7), 2.3, false)', 'v <-> sample(8)')) AS other_order;

-- A role that may not call the functions behind it gets a table scan.
BEGIN;
CREATE ROLE regress_gpuivfpq_plain;
GRANT SELECT ON items TO regress_gpuivfpq_plain;
REVOKE EXECUTE ON FUNCTION gpuivfpq_l2_within(real[], gpuivfpq_real_ball), gpuivfpq_radius FROM PUBLIC;
SET ROLE regress_gpuivfpq_plain;
SELECT id FROM items WHERE v <-> sample(7) < 0.1;
SELECT id FROM items WHERE 1 - (v <=> sample(7)) BETWEEN 0.99 AND 2;
ROLLBACK;

-- enable_scan turns all of it off, and a wrong dimension is an error.
SET gpuivfpq.enable_scan = off;
SELECT uses_index('SELECT id FROM items WHERE v <-> sample(7) < 1');
RESET gpuivfpq.enable_scan;
SELECT id FROM items WHERE v <-> sample(7, 3) < 1;

DROP FUNCTION same_rows, ids_within, matches;
