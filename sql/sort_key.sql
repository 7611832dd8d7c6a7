-- A distance that only ORDER BY names is left to the index, unless a later step reads it.

CREATE FUNCTION spares_key(query text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  plan json;
BEGIN
  -- Older planners cannot break the ties of an index's distance order.
  ASSERT uses_index(query) OR (query LIKE '%id DESC%' AND
    current_setting('server_version_num')::integer < 170000), 'wrong plan for: ' || query;
  EXECUTE 'EXPLAIN (VERBOSE, FORMAT json) ' || query INTO plan;
  RETURN jsonb_path_query_array(plan::jsonb, 'strict $.**."Output"[*]') ? 'NULL::double precision';
END $$;

CREATE FUNCTION rows_of(query text) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
  result record;
  results text[];
BEGIN
  FOR result IN EXECUTE query LOOP
    results := results || result::text;
  END LOOP;
  RETURN results;
END $$;
CREATE FUNCTION rows_by_table(query text) RETURNS text[]
  LANGUAGE sql SET gpuivfpq.enable_scan = off RETURN rows_of(query);

SET gpuivfpq.target_recall = 1;
SET jit = off;
SELECT name, spares_key(query), cardinality(rows_of(query)) AS rows,
       rows_of(query) = rows_by_table(query) AS same
FROM (VALUES
  ('plain', 'SELECT id FROM items ORDER BY %s LIMIT 5 OFFSET 2'),
  ('filtered', 'SELECT * FROM items WHERE %1$s > 1 ORDER BY %1$s LIMIT 5'),
  ('within an output', 'SELECT id, 1 - (%1$s) FROM items ORDER BY %1$s LIMIT 5'),
  ('limited outside', 'SELECT * FROM (SELECT id FROM items ORDER BY %s) sorted LIMIT 5'),
  ('in a union', '(SELECT id FROM items ORDER BY %s LIMIT 5) UNION SELECT 0 ORDER BY 1'),
  ('lateral', 'SELECT n, id FROM generate_series(1, 3) n,
               LATERAL (SELECT id FROM items ORDER BY v <-> sample(100000 + n) LIMIT 2) near'),
  ('selected', 'SELECT id, %s FROM items ORDER BY 2 LIMIT 5'),
  ('with ties', 'SELECT id FROM items ORDER BY %s FETCH FIRST 5 ROWS WITH TIES'),
  ('tie-break', 'SELECT id FROM items ORDER BY %s, id DESC LIMIT 5'),
  ('distinct', 'SELECT DISTINCT ON (%1$s) id FROM items ORDER BY %1$s LIMIT 5'),
  ('ranked', 'SELECT id, rank() OVER (ORDER BY %1$s) FROM items ORDER BY %1$s LIMIT 5')
) cases (name, pattern), format(pattern, 'v <-> sample(100000)') query;

-- The operator's function is still one that the role must be allowed to call.
BEGIN;
CREATE ROLE regress_sorter;
GRANT SELECT ON items TO regress_sorter;
REVOKE EXECUTE ON FUNCTION gpuivfpq_l2_distance FROM PUBLIC;
SET LOCAL ROLE regress_sorter;
SELECT id FROM items ORDER BY v <-> sample(-1) LIMIT 1;
ROLLBACK;

DROP FUNCTION spares_key, rows_by_table, rows_of;
