-- Thresholds that are written with pgvector's functions are served as its operators are.

SET client_min_messages = warning;
CREATE EXTENSION gpuivfpq_vector CASCADE;
RESET client_min_messages;

BEGIN;
CALL make_table('singles', 3000, 'sample(id)::vector(32)');
CALL make_indexes('singles', 'vector');
CALL make_table('halves', 3000, 'sample(id)::halfvec(32)');
CALL make_indexes('halves', 'halfvec');

SELECT type, form, uses_index(query), cardinality(rows_of(query)) AS found, rows_of(query) = rows_by_table(query) AS same
FROM (VALUES ('singles', 'vector'), ('halves', 'halfvec')) tables (source, type),
     unnest(ARRAY['l2_distance(v, %s) < 2.3', '1 - cosine_distance(%s, v) > 0.8', 'inner_product(v, %s) > 13',
                  'round(inner_product(v, %s)::numeric) >= 13', 'round(100 * (1 - (v <=> %s)::numeric), 1) > 80',
                  'inner_product(v, %s) < -10', 'l1_distance(v, %s) < 1']) form,
     format('SELECT id FROM %s WHERE %s ORDER BY id', source, format(form, 'sample(7)::' || type)) query;

-- Another function of the same name is not taken for pgvector's.
CREATE SCHEMA other;
CREATE FUNCTION other.inner_product(vector, vector) RETURNS float8 LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN 20; END';
SELECT count(*) FROM singles WHERE other.inner_product(v, sample(7)::vector) > 13;
ROLLBACK;

SET client_min_messages = warning;
DROP EXTENSION gpuivfpq_vector, vector;
