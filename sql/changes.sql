-- A trained index follows inserts, updates, deletes and VACUUM.

BEGIN;
CREATE TABLE live (id integer, v real[], note integer)
  WITH (fillfactor = 70, autovacuum_enabled = off);
INSERT INTO live SELECT id, v FROM items WHERE id <= 4000;
CALL make_indexes('live', options => 'WITH (auto_train = off)');
COMMIT;

-- Every index holds each visible row once, in its right place.
CREATE VIEW live_state AS
  SELECT bool_and(is_exact(nearest('live', 'v ' || op || ' sample(-1)', NULL))) AS exact,
         (gpuivfpq_info('live_l2')).rows AS entries
  FROM operators;
SELECT * FROM live_state;

-- A row is found by its own transaction at once, and is gone after a rollback.
BEGIN;
INSERT INTO live VALUES (-1, sample(-1));
SELECT * FROM by_index(nearest('live', 'v <-> sample(-1)', 1));
ROLLBACK;
SELECT ids <> '{-1}' AS gone FROM by_index(nearest('live', 'v <-> sample(-1)', 1));

-- Ordinary, far, zero and NULL vectors can all be inserted.
INSERT INTO live SELECT id, v FROM items WHERE id > 11000;
SELECT * FROM live_state;

-- A HOT update adds no entry, and the scan returns the new version of the row.
BEGIN;
UPDATE live SET note = 1 WHERE id % 50 = 0 AND id <= 4000;
SELECT pg_stat_get_xact_tuples_hot_updated('live'::regclass) AS hot_updates;
COMMIT;
SELECT * FROM live_state;
SELECT ids AS note FROM by_index('SELECT note, v <-> sample(50) FROM live ORDER BY 2 LIMIT 1');

-- An update of the vector moves the row, also to and from NULL.
UPDATE live SET v = CASE id WHEN 1 THEN sample(-7) WHEN 12018 THEN sample(-8) END
WHERE id IN (1, 2, 12018);
SELECT (by_index(nearest('live', 'v <-> sample(-7)', 1))).ids AS moved,
       (by_index(nearest('live', 'v <-> sample(-8)', 1))).ids AS from_null,
       (by_index(nearest('live', 'v <-> sample(2)', 1))).ids <> '{2}' AS to_null;
SELECT * FROM live_state;

-- Rows that the index has just returned can be updated, each once.
SET enable_seqscan = off;
WITH moved AS (
  UPDATE live SET v = scaled(v, 0.99)
  WHERE ctid = ANY (ARRAY(SELECT ctid FROM live WHERE id <= 4000 ORDER BY v <-> sample(9) LIMIT 100))
  RETURNING id)
SELECT count(*), count(DISTINCT id) FROM moved;
RESET enable_seqscan;

-- With the 2,000 nearest rows deleted, the nearest live ones are found: before VACUUM, after it,
-- and after other rows have taken their places in the table.
DELETE FROM live WHERE id = ANY ((SELECT ids FROM by_table(
  nearest('live', 'v <-> sample(-1)', 2000)))::integer[]);
SELECT *, recalls_well(nearest('live', 'v <-> sample($1)')) FROM live_state;
CALL wait_for_snapshots();
VACUUM (INDEX_CLEANUP on) live;
SELECT *, recalls_well(nearest('live', 'v <-> sample($1)')) FROM live_state;
SELECT reltuples FROM pg_class WHERE oid = 'live_l2'::regclass;
INSERT INTO live SELECT id, v FROM items WHERE id BETWEEN 5001 AND 7000;
SELECT *, recalls_well(nearest('live', 'v <-> sample($1)')) FROM live_state;

-- Space is used again: deleting every row and putting it back does not grow the index.
CREATE TABLE saved AS TABLE live;
SELECT pg_relation_size('live_l2') AS size \gset
DELETE FROM live;
CALL wait_for_snapshots();
VACUUM live;
SELECT * FROM live_state;
INSERT INTO live TABLE saved;
DELETE FROM live WHERE id % 2 = 0;
CALL wait_for_snapshots();
VACUUM live;
INSERT INTO live SELECT * FROM saved WHERE id % 2 = 0;
SELECT *, pg_relation_size('live_l2') <= :size AS no_growth FROM live_state;

-- Rows from a cluster that training never saw are found as well as the others.
INSERT INTO live SELECT id + 20000, scaled(v, 1, 10) FROM items WHERE id <= 2000;
SELECT name, recalls_well(nearest('live', 'v ' || op || ' scaled(sample($1), 1, 10)'))
FROM operators ORDER BY name;

-- VACUUM FULL moves every row, and no scan sees the old places.
DELETE FROM live WHERE id % 2 = 0;
CALL wait_for_snapshots();
VACUUM FULL live;
SELECT exact, entries = (SELECT count(*) FROM live) AS compact FROM live_state;

DROP VIEW live_state;
DROP TABLE live, saved;
