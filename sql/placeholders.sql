-- Copies of a placeholder that fill most of a table leave the other rows their recall.

BEGIN;
CREATE FUNCTION scattered(id integer) RETURNS real[] LANGUAGE sql IMMUTABLE
  RETURN ARRAY(SELECT noise(id, d)::real FROM generate_series(1, 16) d);
CALL make_table('defaults', 60000,
                'CASE WHEN id % 12 = 0 THEN scattered(id) ELSE array_fill(3::real, ARRAY[16]) END');
CREATE INDEX ON defaults USING gpuivfpq (v);
SELECT recalls_well(query), reranked <= 40 AS few_reranked
FROM nearest('defaults', 'v <-> scattered(-$1)') query, mean_work(query);

-- The same holds for a placeholder that lies amid the rows, under each distance. The queries point
-- away from it, so none of its 18,000 copies is a neighbour that would have to be read.
CALL make_table('blanks', 22500, 'CASE WHEN id % 5 = 0 THEN scattered(id) ELSE filled(0.5, 16) END');
CALL make_indexes('blanks');
SELECT name, recalls_well(query), reranked <= 40 AS few_reranked
FROM operators, nearest('blanks', format('v %s scaled(scattered(-$1), 1, -0.2)', op)) query, mean_work(query)
ORDER BY name;
ROLLBACK;
