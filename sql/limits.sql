-- Sizes past their limits are refused, and memory stays bounded below them.

\set VERBOSITY terse
SELECT count(*) FROM gpuivfpq_search('items_l2', sample(1), 1000000);
SELECT count(*) FROM gpuivfpq_search('items_l2', sample(1), 1000001);
\echo :SQLSTATE
SELECT count(*) FROM gpuivfpq_search('items_l2', array_fill(0::real, '{1000001,1}'), 1);
SELECT gpuivfpq_recall('items_l2', array_fill(0::real, '{1000001,1}'));
SELECT gpuivfpq_recall('items_l2', samples => 1000001);

-- A list of millions of values reaches the index, and keeps the values at both of its ends.
BEGIN;
CREATE TABLE listed AS SELECT * FROM items WHERE id <= 20;
CREATE INDEX ON listed USING gpuivfpq (v, id);
SET LOCAL enable_seqscan = off;
SELECT rows_of(query), rows_read(query)
FROM format('SELECT id FROM listed WHERE v <-> sample(1) < 100 AND id = ANY (%s) ORDER BY id',
            '7 || ARRAY(SELECT generate_series(-2, -4200000, -2)) || 18') query;
ROLLBACK;

-- Reranked rows that exceed work_mem go to a temporary file. An untrained index reranks every row
-- before it returns the first.
CREATE TABLE waiting (id integer, v real[]);
CREATE INDEX ON waiting USING gpuivfpq (v) WITH (auto_train = off);
INSERT INTO waiting SELECT id, ARRAY[1 + abs(round(300 * noise(id, 0))), id % 3] FROM generate_series(1, 30000) id;
CREATE VIEW files AS SELECT count(*) FROM pg_ls_tmpdir() WHERE name LIKE 'pgsql_tmp' || pg_backend_pid() || '.%';
SET temp_tablespaces = '';
SET work_mem = '64kB';
SELECT agrees(nearest('waiting', 'v <-> filled(0, 2)', NULL)) AS untrained,
       is_exact(nearest('items', 'v <-> filled(0)', NULL)) AS trained;

-- The file is removed when the scan ends, even by a rollback or an error.
SET enable_seqscan = off;
BEGIN;
SAVEPOINT opened;
DECLARE walk CURSOR FOR SELECT v FROM waiting ORDER BY v <-> '{0,0}';
FETCH walk;
TABLE files;
ROLLBACK TO opened;
TABLE files;
COMMIT;
SET temp_file_limit = '64kB';
\set VERBOSITY sqlstate
SELECT v FROM waiting ORDER BY v <-> '{0,0}' LIMIT 1;
RESET temp_file_limit;
SELECT v FROM waiting ORDER BY v <-> '{0,0}' LIMIT 1;
TABLE files;

-- When VACUUM has left a large index nearly empty, a search reads no more rows for that.
SELECT gpuivfpq_train('waiting_v_idx');
INSERT INTO waiting SELECT -id, v FROM waiting, generate_series(1, 2);
DELETE FROM waiting WHERE id NOT BETWEEN 1 AND 50;
CALL wait_for_snapshots();
VACUUM waiting;
SELECT rows_read(q), agrees(q) FROM nearest('waiting', 'v <-> filled(0, 2)', 1) q;

DROP VIEW files;
DROP TABLE waiting;
