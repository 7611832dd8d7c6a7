-- An index on fewer than 1,024 vectors is untrained, and is exact at any target.

-- Each size builds and answers, up to and across the size at which training starts.
DO $$
DECLARE
  size integer;
BEGIN
  FOREACH size IN ARRAY '{0,1,2,255,256,257,1023,1024,1025}'::integer[] LOOP
    CALL make_table('small', size);
    CALL make_indexes('small');
    RAISE NOTICE '% rows: trained %, exact %', size, (gpuivfpq_info('small_l2')).trained,
      (SELECT bool_and(CASE WHEN size < 1024 THEN agrees(q) ELSE is_exact(q) END)
       FROM operators, nearest('small', 'v ' || op || ' sample(-1)', NULL) q);
    DROP TABLE small;
  END LOOP;
END $$;

-- A zero vector and a NULL come last by cosine distance, in that order.
CREATE TABLE five (id integer, v real[]);
INSERT INTO five VALUES (1, NULL), (2, '{0,0}'), (3, '{-1,0}'), (4, '{0,1}'), (5, '{2,0}');
CREATE INDEX ON five USING gpuivfpq (v real_cosine_ops);
SELECT * FROM by_index(nearest('five', 'v <=> ''{1,0}''', 5));

-- An empty index needs no memory for its lists, and takes its dimension from the first vector.
CREATE TABLE late (id integer, v real[]);
SET maintenance_work_mem = '1MB';
CREATE INDEX late_l2 ON late USING gpuivfpq (v) WITH (lists = 300, auto_train = off);
RESET maintenance_work_mem;
INSERT INTO late VALUES (0, NULL);
SELECT trained, rows, dimensions FROM gpuivfpq_info('late_l2');
SELECT * FROM by_index(nearest('late', 'v <-> sample(-1)'));
INSERT INTO late SELECT * FROM items WHERE id <= 3000;
SELECT rows, dimensions FROM gpuivfpq_info('late_l2');
SELECT agrees(nearest('late', 'v <-> sample(-1)', NULL));

-- More probes than lists do no harm.
SET gpuivfpq.probes = 100000;
SELECT agrees(nearest('late', 'v <-> sample(-1)'));
RESET gpuivfpq.probes;

-- VACUUM removes rows from an untrained index.
DELETE FROM late WHERE id % 3 <> 0;
CALL wait_for_snapshots();
VACUUM late;
SELECT rows, agrees(nearest('late', 'v <-> sample(-1)', NULL)) FROM gpuivfpq_info('late_l2');

-- TRUNCATE empties the index and frees its dimension.
TRUNCATE late;
SELECT trained, rows, dimensions FROM gpuivfpq_info('late_l2');
INSERT INTO late VALUES (1, '{3,4}');
SELECT * FROM by_index(nearest('late', 'v <-> ''{0,0}'''));

-- A trained index is back as it was when a TRUNCATE is rolled back.
BEGIN;
TRUNCATE items;
INSERT INTO items VALUES (1, '{3,4}');
SELECT * FROM by_index(nearest('items', 'v <-> ''{0,0}'''));
ROLLBACK;
SELECT trained, is_exact(nearest('items', 'v <-> sample(-1)')) FROM gpuivfpq_info('items_l2');

-- NULLs do not count towards training.
CALL make_table('sparse', 3000, 'CASE WHEN id % 1000 = 0 THEN sample(id) END');
CREATE INDEX sparse_l2 ON sparse USING gpuivfpq (v);
SELECT trained, rows, agrees(nearest('sparse', 'v <-> sample(-1)')) FROM gpuivfpq_info('sparse_l2');

DROP TABLE five, late, sparse;
