-- The operator classes for pgvector's vector and halfvec.

SET client_min_messages = warning;
CREATE EXTENSION gpuivfpq_vector CASCADE;
RESET client_min_messages;

-- All six are valid, and Euclidean distance is the default.
SELECT opcname, opcdefault, amvalidate(c.oid)
FROM pg_opclass c JOIN pg_am a ON a.oid = opcmethod
WHERE amname = 'gpuivfpq' AND opcintype IN ('vector'::regtype, 'halfvec'::regtype) ORDER BY opcname;

BEGIN;
CREATE TABLE vectors AS SELECT id, v::vector(32) FROM items WHERE id > 7000;
CREATE TABLE halfvecs AS SELECT id, v::halfvec(32) FROM items WHERE id > 7000;
CALL make_indexes('vectors', 'vector');
CALL make_indexes('halfvecs', 'halfvec');
CREATE INDEX ON vectors USING gpuivfpq ((v::halfvec(32)) halfvec_cosine_ops);

-- Most of these components are subnormal in half precision.
CALL make_table('faint', 2000, 'scaled(sample(id), 3e-5)::halfvec');
CALL make_indexes('faint', 'halfvec');
-- pgvector sums in single precision, which rounds the distances of these rows coarsely,
CALL make_table('remote', 2000, 'scaled(sample(id), 1, 1000)::vector');
CALL make_indexes('remote', 'vector');
-- and overflows or vanishes for some of these.
CALL make_table('extreme', 2000, 'scaled(sample(id), 10 ^ (25 * noise(id, 0)))::vector');
CALL make_indexes('extreme', 'vector');
COMMIT;
INSERT INTO vectors SELECT id, v FROM items WHERE id <= 300;
INSERT INTO halfvecs SELECT id, v FROM items WHERE id <= 300;
ANALYZE vectors, halfvecs;

-- Each is chosen by the planner, is exact on request, NaN and NULL included, and meets the target.
SELECT type, name,
       uses_index(nearest(type || 's', format('v %s sample(-1)::%s', op, type))),
       is_exact(nearest(type || 's', format('v %s sample(-1)::%s', op, type), NULL)),
       agrees(nearest(type || 's', format('v %s (SELECT NULL::%s)', op, type), NULL)) AS null_query,
       is_exact(nearest(type || 's', format('v %s filled(0)::%s', op, type), NULL)) AS zero_query,
       recalls_well(nearest(type || 's', format('v %s sample($1)::%s', op, type)))
FROM unnest(ARRAY['vector', 'halfvec']) type, operators ORDER BY type, name;

-- A threshold gives a table scan's rows. With two, the executor tests the index's balls as well.
SELECT type, name, in_index(q, '<' || op || '>'), agrees(q)
FROM unnest(ARRAY['vector', 'halfvec']) type,
     (VALUES ('l2', '<->', 4), ('ip', '<#>', -3), ('cosine', '<=>', 0.7)) cases (name, op, radius),
     format('v %s sample(-1)::%s', op, type) near, format('v %s sample(-2)::%s', op, type) other,
     nearest(format('%ss WHERE %s < %s AND %s < %3$s + 0.9', type, near, radius, other), near, NULL) q
WHERE row_count(q) > 0 ORDER BY type, name;

-- A vector column can be indexed at half precision.
SELECT is_exact(nearest('vectors', 'v::halfvec(32) <=> sample(-1)::halfvec', NULL));

-- The order is that of pgvector's own results, however those are rounded.
SELECT source, query, bool_and(is_exact(nearest(source, format('v %s %s', op, query), NULL))) AS exact
FROM operators, (VALUES ('faint', 'scaled(sample(-1), 3e-5)::halfvec'),
                        ('remote', 'scaled(sample(-1), 1, 1000)::vector'),
                        ('extreme', 'sample(-1)::vector'),
                        ('extreme', 'scaled(sample(-1), 1e-24)::vector'),
                        ('extreme', 'scaled(sample(-1), 1e24)::vector'),
                        ('vectors', 'scaled(sample(-1), 1e-24)::vector'),
                        ('vectors', 'scaled(sample(-1), 1e24)::vector')) cases (source, query)
GROUP BY source, query ORDER BY source, query COLLATE "C";

-- The dimension comes from the column's type, so an empty index already knows it.
CREATE TABLE declared (id integer, v vector(1536));
CREATE INDEX declared_l2 ON declared USING gpuivfpq (v) WITH (lists = 300);
SELECT trained, rows, dimensions FROM gpuivfpq_info('declared_l2');
CREATE INDEX ON declared USING gpuivfpq (v) WITH (subvectors = 1537);
TRUNCATE declared;

-- Without a declared dimension, it comes from the first row.
CREATE TABLE undeclared (id integer, v halfvec);
CREATE INDEX undeclared_l2 ON undeclared USING gpuivfpq (v);
INSERT INTO undeclared VALUES (1, '[3,4]');
INSERT INTO undeclared VALUES (2, '[1,2,3]');
\echo :SQLSTATE
SELECT * FROM by_index(nearest('undeclared', 'v <-> ''[0,0]'''));

-- A query of another length is refused.
SELECT id FROM vectors ORDER BY v <-> '[1,2]' LIMIT 1;
\echo :SQLSTATE

DROP TABLE vectors, halfvecs, faint, remote, extreme, declared, undeclared;
DROP EXTENSION gpuivfpq_vector, vector;
