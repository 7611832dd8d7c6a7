-- An option that was accepted fails no later command. One that the vectors cannot meet is cut down.

CREATE FUNCTION codes_of(index regclass) RETURNS text LANGUAGE sql
  RETURN (SELECT format('%s x %s bits, refine %s', subvectors, bits, refine) FROM gpuivfpq_info(index));

-- ALTER INDEX cannot know the dimension.
CALL make_table('narrow', 1100, 'sample(id, 3)');
CREATE INDEX narrow_l2 ON narrow USING gpuivfpq (v) WITH (auto_train = off);
ALTER INDEX narrow_l2 SET (subvectors = 96, lists = 500000);
SELECT gpuivfpq_check('narrow_l2'), gpuivfpq_recall('narrow_l2', samples => 5) > 0 AS measured;
SELECT gpuivfpq_train('narrow_l2');
SELECT codes_of('narrow_l2'), is_exact(nearest('narrow', 'v <-> sample(-1, 3)'));
ALTER INDEX narrow_l2 SET (bits = 4, refine);
VACUUM FULL narrow;
ALTER TABLE narrow ALTER id TYPE bigint;
SELECT codes_of('narrow_l2'), gpuivfpq_check('narrow_l2');

-- A restore runs the index's definition.
SELECT pg_get_indexdef('narrow_l2'::regclass) AS definition \gset
DROP INDEX narrow_l2;
:definition;
SELECT codes_of('narrow_l2');

-- An empty table gets its dimension from the first row, and the option applies where it can.
TRUNCATE narrow;
INSERT INTO narrow SELECT id, sample(id, 1) FROM generate_series(1, 1100) id;
SELECT gpuivfpq_train('narrow_l2');
SELECT codes_of('narrow_l2'), gpuivfpq_check('narrow_l2');
TRUNCATE narrow;
ALTER INDEX narrow_l2 SET (subvectors = 6);
INSERT INTO narrow SELECT id, sample(id, 8) FROM generate_series(1, 1100) id;
SELECT gpuivfpq_train('narrow_l2');
SELECT codes_of('narrow_l2');

-- A row's fine codes may not fit in a page. These 4,097 dimensions are padded to 8,192.
CREATE TABLE long_vectors (id integer, v real[]);
ALTER TABLE long_vectors ALTER v SET STORAGE EXTERNAL;
CREATE INDEX long_l2 ON long_vectors USING gpuivfpq (v)
  WITH (refine, subvectors = 4096, bits = 4, lists = 1, auto_train = off);
INSERT INTO long_vectors
  SELECT id, sample(id, 2) || filled(0, 4095) FROM generate_series(1, 1024) id;
SELECT gpuivfpq_train('long_l2');
SELECT codes_of('long_l2'), id
FROM gpuivfpq_search('long_l2', sample(7, 2) || filled(0, 4095), 1) JOIN long_vectors ON ctid = tid;

DROP FUNCTION codes_of;
DROP TABLE narrow, long_vectors;
