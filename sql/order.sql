-- Rows come in the operator's own order. They are a table scan's rows if the query has no LIMIT, or
-- if target_recall is 1.

-- Each operator class orders the whole table, for a query among the rows, one far from them, one
-- that is a row, and the zero vector.
SELECT name, bool_and(is_exact(nearest('items', format('v %s %s', op, query), NULL))) AS exact
FROM operators,
     unnest(ARRAY['sample(-1)', 'filled(-300)', 'sample(77)', 'filled(0)']) query
GROUP BY name ORDER BY name;

-- At a target of 1, a top-k is exact too.
SELECT name, recall(nearest('items', 'v ' || op || ' sample($1)'), 20) = 1 AS exact
FROM operators, set_config('gpuivfpq.target_recall', '1', true) ORDER BY name;

-- The last rows by cosine distance are the three NaNs, then the five NULLs.
SELECT distances[cardinality(ids) - 8] <= 2 AS number, distances[cardinality(ids) - 7:] AS tail
FROM by_index(nearest('items', 'v <=> sample(-1)', NULL));

-- A zero query makes every cosine distance NaN, and still returns every row.
SELECT agrees(nearest('items', 'v <=> filled(0)', NULL)) AS zero_query;

-- A NULL query returns every row.
SELECT name, row_count(nearest('items', 'v ' || op || ' (SELECT NULL::real[])', NULL)) AS every,
       row_count(nearest('items', 'v ' || op || ' (SELECT NULL::real[])', 7)) AS seven
FROM operators ORDER BY name;

-- A generic plan returns rows for a NULL query, and then still serves an ordinary one.
SET plan_cache_mode = force_generic_plan;
PREPARE top(real[], integer) AS
  SELECT count(*) AS rows, min(d) FROM (SELECT v <-> $1 AS d FROM items ORDER BY 1 LIMIT $2) s;
SELECT uses_index('EXECUTE top(NULL, 5)');
EXECUTE top(NULL, 5);
EXECUTE top(sample(42), 5);
RESET plan_cache_mode;

-- The query may stand on the left of the operator.
SELECT name, is_exact(nearest('items', 'sample(-2) ' || op || ' v')) FROM operators ORDER BY name;

-- A second distance breaks the ties of the first, which here are all the rows.
SET gpuivfpq.target_recall = 1;
SELECT (by_index(q)).ids = (by_table(q)).ids AS two_distances
FROM format('SELECT id, v <=> filled(0) FROM items ORDER BY 2, v <=> sample(-3) LIMIT 20') q;
SELECT (by_index(q)).ids = (by_table(q)).ids AS two_distances
FROM format('SELECT id, v <-> sample(4) FROM items ORDER BY 2, v <-> sample(-3) LIMIT 20') q;

-- An ordinary column breaks ties too.
SET enable_seqscan = off;
SELECT id FROM items ORDER BY v <-> filled(0), id DESC LIMIT 3;

-- The index does not serve the descending order, and serves NULLS FIRST only exactly.
SELECT uses_index('SELECT id FROM items ORDER BY v <-> sample(-1) DESC LIMIT 3') AS descending,
       uses_node('SELECT id FROM items ORDER BY v <-> sample(-1) NULLS FIRST LIMIT 3') AS first;

-- WITH TIES sees all three zero vectors.
SELECT row_count('SELECT id, v <-> filled(0) FROM items ORDER BY 2 FETCH FIRST ROW WITH TIES');
