-- Orders that are no top-k, but that the index can still serve exactly.

SET jit = off;
SET max_parallel_workers_per_gather = 0;
BEGIN;
CREATE FUNCTION serves(query text, OUT search text, OUT same boolean) LANGUAGE sql AS $$
  SELECT jsonb_path_query_first(plan_of(query), 'strict $.**.Search') #>> '{}', rows_of(query) = rows_by_table(query) $$;
SET LOCAL enable_seqscan = off;
SET LOCAL gpuivfpq.target_recall = 0.01;
SET LOCAL gpuivfpq.probes = 1;
-- Five rows have a NULL distance, and under cosine three have NaN.
SELECT key, direction, bool_and(search = 'exact') AS served, bool_and(same) AS same
FROM (VALUES ('1 - (v <=> %s)', 'DESC'), ('1 - (v <=> %s)', 'DESC NULLS LAST'), ('(2 - (v <=> %s)) / 2', 'DESC'),
             ('(v <#> %s) * -1', 'DESC'), ('3 * (%s <-> v) + 1', 'ASC'), ('v <=> %s', 'NULLS FIRST'),
             ('gpuivfpq_cosine_distance(v, %s)', 'ASC')) keys (key, direction),
     unnest(ARRAY['sample(-1)', 'filled(0)', '(SELECT NULL::real[])']) vector,
     serves(format('SELECT %s, id FROM items WHERE id %% 5 > 0 ORDER BY 1 %s, 2 LIMIT 20', format(key, vector), direction))
GROUP BY 1, 2 ORDER BY key COLLATE "C", 2;

-- These fall as the distance rises, are not linear, or ask for the table.
SELECT key, uses_index(format('SELECT id FROM items ORDER BY %s LIMIT 5', format(key, 'v <-> sample(-1)')))
FROM unnest(ARRAY['1 - (%s)', '2 * (%s) DESC', '1 / (%s) DESC', 'round((%s)::numeric)', '(%s) + 0']) key;
SELECT uses_index('SELECT id FROM items ORDER BY 1 - (v <=> ARRAY[generate_series(1, 2)]::real[]) DESC LIMIT 5') AS set_of_queries;
ROLLBACK;

-- The planner chooses these by itself where vectors are TOASTed.
BEGIN;
CREATE FUNCTION serves(query text, OUT search text, OUT same boolean, OUT reads_few boolean) LANGUAGE sql AS $$
  SELECT jsonb_path_query_first(plan_of(query), 'strict $.**.Search') #>> '{}', rows_of(query) = rows_by_table(query),
         rows_read(query) < 1000 $$;
-- Rows 2,491 to 2,500 have the vector of row 7.
CALL make_table('wide', 2500, 'sample(CASE WHEN id > 2490 THEN 7 ELSE id END, 520)');
CREATE INDEX ON wide USING gpuivfpq (v real_cosine_ops);
CREATE UNIQUE INDEX ON wide (id);
SELECT name, serves.*
FROM (VALUES
  ('similarity', 'SELECT 1 - (v <=> sample(-23, 520)) AS s FROM wide ORDER BY s DESC LIMIT 5'),
  ('with a threshold', 'SELECT 1 - (v <=> sample(-23, 520)) AS s FROM wide WHERE 1 - (v <=> sample(-23, 520)) > -1 ORDER BY s DESC LIMIT 5'),
  ('joined vector', 'SELECT w.id FROM wide w, wide seed WHERE seed.id = 8 AND w.id <> seed.id ORDER BY w.v <=> seed.v LIMIT 5'),
  ('joined vectors', 'SELECT 1 - (w.v <=> seed.v) AS s FROM wide w, wide seed WHERE seed.id < 4 AND w.id > seed.id + 3 ORDER BY s DESC OFFSET 2 LIMIT 9'),
  ('joined, with ties', 'SELECT w.id FROM wide w, wide seed WHERE seed.id = 7 ORDER BY w.v <=> seed.v, w.id DESC LIMIT 3'),
  ('limit outside', 'SELECT * FROM (SELECT id, v <=> sample(-23, 520) AS d FROM wide ORDER BY d) sorted ORDER BY d LIMIT 5')
) cases (name, query), serves(query);
-- A join may keep too few rows for an exact scan to end early.
SELECT uses_index('SELECT id FROM wide JOIN generate_series(1, 2000) n ON n = id ORDER BY 1 - (v <=> sample(1, 520)) DESC LIMIT 5');
-- Nor does a search for each outer row displace a selective equi-join.
SELECT uses_index(query) FROM unnest(ARRAY[
  'SELECT w.id FROM wide w JOIN wide seed ON seed.id % 100 = w.id % 100 WHERE seed.id = 7 ORDER BY w.v <=> seed.v LIMIT 5',
  'SELECT w.id FROM wide w JOIN wide seed ON seed.id % 100 = w.id % 100 WHERE seed.id = 7 AND w.v <=> seed.v < 0.01']) query;
ROLLBACK;
