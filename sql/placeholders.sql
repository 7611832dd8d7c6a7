-- Copies of a placeholder that fill most of a table leave the other rows their recall.

BEGIN;
CREATE FUNCTION scattered(id integer) RETURNS real[] LANGUAGE sql IMMUTABLE
  RETURN ARRAY(SELECT noise(id, d)::real FROM generate_series(1, 16) d);
CALL make_table('defaults', 60000,
                'CASE WHEN id % 12 = 0 THEN scattered(id) ELSE array_fill(3::real, ARRAY[16]) END');
CREATE INDEX ON defaults USING gpuivfpq (v);
SELECT recalls_well(nearest('defaults', 'v <-> scattered(-$1)'));
ROLLBACK;
