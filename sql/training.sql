-- gpuivfpq_train, and what gpuivfpq_info says of an index's need for it.

CREATE TABLE grown (id integer, v real[], tenant integer) WITH (autovacuum_enabled = off);
CREATE INDEX grown_l2 ON grown USING gpuivfpq (v, tenant) WITH (auto_train = off);
CREATE VIEW state AS SELECT trained, rows, trained_rows FROM gpuivfpq_info('grown_l2');
CREATE FUNCTION whole() RETURNS boolean LANGUAGE sql
  RETURN check_indexes('grown') = 1 AND is_exact(nearest('grown', 'v <-> sample(-1)', NULL))
     AND is_exact(nearest('grown WHERE tenant = 3', 'v <-> sample(-1)', 10000));

-- A training on too few rows changes nothing.
SELECT gpuivfpq_train('grown_l2');
INSERT INTO grown SELECT id, v, id % 7 FROM items WHERE id <= 1000 OR v IS NULL;
SELECT gpuivfpq_train('grown_l2');
SELECT *, whole() FROM state;

-- After a training on enough rows, scans stop reading the whole table.
INSERT INTO grown SELECT id, v, id % 7 FROM items WHERE id BETWEEN 1001 AND 4000;
ANALYZE grown;
SELECT rows_read(nearest('grown', 'v <-> sample(-1)'));
SELECT gpuivfpq_train('grown_l2');
SELECT *, whole(), rows_read(nearest('grown', 'v <-> sample(-1)')) < 100 AS reads_few,
       recalls_well(nearest('grown', 'v <-> sample($1)')) FROM state;

-- A training outlives its transaction, so it keeps the rows that the transaction has deleted.
BEGIN;
DELETE FROM grown WHERE id % 2 = 0;
UPDATE grown SET v = sample(-id) WHERE id % 10 = 1;
SAVEPOINT undone;
INSERT INTO grown SELECT -n, sample(-n), 3 FROM generate_series(1, 50) n;
ROLLBACK TO undone;
SELECT gpuivfpq_train('grown_l2');
SELECT trained_rows, whole() FROM state;
ROLLBACK;
SELECT trained_rows, whole() FROM state;
CALL wait_for_snapshots();
VACUUM (INDEX_CLEANUP ON) grown;
SELECT *, whole() FROM state;

-- A training applies changed options, and reuses the pages of the training before last.
ALTER INDEX grown_l2 SET (lists = 9, subvectors = 4);
BEGIN;
SELECT gpuivfpq_train('grown_l2');
SELECT lists, subvectors, whole() FROM gpuivfpq_info('grown_l2');
SELECT pg_relation_size('grown_l2') AS size \gset
SELECT bool_and(gpuivfpq_train('grown_l2')) FROM generate_series(1, 4);
SELECT pg_relation_size('grown_l2') = :size AS same_size, whole();
COMMIT;

-- Inserts reuse those pages too.
INSERT INTO grown SELECT id, v, id % 7 FROM items WHERE id BETWEEN 4001 AND 6000;
SELECT pg_relation_size('grown_l2') = :size AS same_size, whole();

-- Rows like the trained ones are no drift. Distant ones are, until the next training.
ALTER INDEX grown_l2 RESET (lists, subvectors);
BEGIN;
SELECT drift < 0.1 AS steady FROM gpuivfpq_info('grown_l2');
INSERT INTO grown SELECT -id, scaled(v, 1, 5), 0 FROM items WHERE id <= 6000;
SELECT drift BETWEEN 0.4 AND 0.6 AS half FROM gpuivfpq_info('grown_l2');
SELECT gpuivfpq_train('grown_l2');
SELECT drift < 0.1 AS steady, recalls_well(nearest('grown', 'v <-> scaled(sample($1), 1, 5)'))
FROM gpuivfpq_info('grown_l2');
ROLLBACK;

-- A dead row's TOAST data may be gone before its entry is.
BEGIN;
CREATE TABLE wide (id integer, v real[]) WITH (autovacuum_enabled = off);
ALTER TABLE wide ALTER v SET STORAGE EXTERNAL;
CREATE INDEX wide_l2 ON wide USING gpuivfpq (v) WITH (auto_train = off, subvectors = 16);
INSERT INTO wide SELECT id, v || filled(0, 500) FROM items WHERE id <= 1500;
COMMIT;
DELETE FROM wide WHERE id > 1200;
CALL wait_for_snapshots();
SELECT reltoastrelid::regclass AS toast FROM pg_class WHERE oid = 'wide'::regclass \gset
VACUUM :toast;
SELECT gpuivfpq_train('wide_l2');
SELECT gpuivfpq_recall('wide_l2', samples => 50) >= 0.94 AS recalls,
       is_exact(nearest('wide', 'v <-> (sample(-1) || filled(0, 500))', NULL));
VACUUM (INDEX_CLEANUP ON) wide;
SELECT rows FROM gpuivfpq_info('wide_l2');

-- Partial, expression, temporary and unlogged indexes.
BEGIN;
CREATE TEMP TABLE private (id integer, v real[]);
CREATE UNLOGGED TABLE unlogged (id integer, v real[]);
CREATE INDEX private_ip ON private USING gpuivfpq ((v[:8]) real_ip_ops) WHERE id % 2 = 0;
CREATE INDEX unlogged_cosine ON unlogged USING gpuivfpq (v real_cosine_ops);
INSERT INTO private SELECT * FROM items WHERE id > 9000;
INSERT INTO unlogged SELECT * FROM items WHERE id > 9000;
SAVEPOINT undone;
DELETE FROM private WHERE id % 3 = 0 AND id < 10000;
DELETE FROM unlogged WHERE id % 3 = 0;
SELECT gpuivfpq_train('private_ip'), gpuivfpq_train('unlogged_cosine');
ROLLBACK TO undone;
SELECT is_exact(nearest('private WHERE id % 2 = 0', 'v[:8] <#> sample(-1, 8)', NULL)),
       is_exact(nearest('unlogged', 'v <=> sample(-1)', NULL));
ROLLBACK;

-- Only the table's owner may train, and the index's expressions run as that owner.
CREATE ROLE regress_gpuivfpq_owner;
GRANT SELECT ON grown TO regress_gpuivfpq_owner;
SET ROLE regress_gpuivfpq_owner;
SELECT gpuivfpq_train('grown_l2');
\echo :SQLSTATE
RESET ROLE;
BEGIN;
CREATE FUNCTION unprivileged(id integer) RETURNS integer LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  ASSERT current_user = 'regress_gpuivfpq_owner';
  RETURN id;
END $$;
ALTER TABLE grown OWNER TO regress_gpuivfpq_owner;
CREATE INDEX grown_guarded ON grown USING gpuivfpq (v, unprivileged(id));
SELECT gpuivfpq_train('grown_guarded');
SELECT current_user = session_user AS restored;
ROLLBACK;

-- A training refuses a table, and an index that its own statement is using.
SELECT gpuivfpq_train('grown');
SELECT gpuivfpq_train('grown_l2') FROM grown LIMIT 1;

DROP FUNCTION whole;
DROP VIEW state;
DROP TABLE grown, wide;
DROP ROLE regress_gpuivfpq_owner;
