-- Each error has a SQLSTATE, names the value and the limit, and leaves the index whole.

-- The operators refuse what is not a pair of vectors.
SELECT '{1,2}'::real[] <-> '{1,2,3}';
\echo :SQLSTATE
SELECT '{1,NULL}'::real[] <#> '{1,2}';
\echo :SQLSTATE
SELECT '{1,2}'::real[] <=> '{{1},{2}}';
\echo :SQLSTATE
SELECT '{}'::real[] <-> '{}';
\echo :SQLSTATE
SELECT '{1,NaN}'::real[] <-> '{1,2}';
\echo :SQLSTATE
SELECT '{1,0}'::real[] <#> '{1,Infinity}';
\echo :SQLSTATE
SELECT '{1,2}'::real[] <=> '{-Infinity,2}';
\echo :SQLSTATE

-- An index names itself when it refuses a length.
INSERT INTO items VALUES (0, '{1,2}');
\echo :SQLSTATE
INSERT INTO items VALUES (0, filled(1, 16001));
\echo :SQLSTATE
SELECT id FROM items ORDER BY v <-> '{1,2}' LIMIT 1;
\echo :SQLSTATE

CREATE FUNCTION state_of(statement text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE statement;
  RETURN 'no error';
EXCEPTION WHEN OTHERS THEN
  RETURN SQLSTATE;
END $$;

CREATE VIEW bad_vectors (fault, v) AS VALUES
  ('too short', filled(1, 31)), ('too long', filled(1, 33)), ('over the limit', filled(1, 16001)),
  ('empty', '{}'), ('NULL element', filled(1, 31) || NULL::real),
  ('NaN', filled(1, 31) || 'NaN'::real), ('infinity', filled(1, 31) || '-Infinity'::real),
  ('two-dimensional', array_fill(1::real, '{4,8}'));

-- A bad vector fails an insert, an update or a search, of a trained or an untrained index.
CALL make_table('few', 10);
CREATE INDEX ON few USING gpuivfpq (v);
SELECT fault,
       state_of(format('INSERT INTO items VALUES (0, %L)', v)) AS trained,
       state_of(format('INSERT INTO few VALUES (0, %L)', v)) AS untrained,
       state_of(format('UPDATE items SET v = %L WHERE id = 1', v)) AS update,
       state_of(format('SELECT by_index(%L)', nearest('items', format('v <-> %L', v)))) AS search
FROM bad_vectors;
SELECT is_exact(nearest('items', 'v <-> sample(-1)', NULL)) AS trained,
       agrees(nearest('few', 'v <-> sample(-1)', NULL)) AS untrained;

-- It fails a build too, as the last row of a small or a large table.
CALL make_table('many', 1500);
DROP INDEX few_v_idx;
SELECT fault, state_of(format(build, 'few', v)) AS small, state_of(format(build, 'many', v)) AS large
FROM bad_vectors,
     concat('INSERT INTO %1$I VALUES (0, %2$L); CREATE INDEX ON %1$I USING gpuivfpq (v)') build;

-- A bad vector that has been deleted does not fail a build.
INSERT INTO few VALUES (0, '{NaN}');
DELETE FROM few WHERE id = 0;
CALL wait_for_snapshots();
SELECT state_of('CREATE INDEX ON few USING gpuivfpq (v)');

-- An option out of range, or unknown, fails before a row is read: reading one would divide by zero.
SELECT options, state_of(format(
  'CREATE INDEX ON many USING gpuivfpq ((v[:1 / (id - id)])) WITH (%s)', options))
FROM unnest(ARRAY['lists = -1', 'lists = 100000000', 'lists = many', 'subvectors = -1',
                  'subvectors = 16001', 'clusters = 5', 'lists = 5']) options;

-- A setting out of range is refused.
SELECT setting, state_of('SET gpuivfpq.' || setting)
FROM unnest(ARRAY['target_recall = 1.01', 'target_recall = -0.1', 'target_recall = ''NaN''',
                  'probes = -1', 'max_scan_rows = -1', 'device = tpu', 'lookup_table = double',
                  'gpu = 1', 'gpu_memory = 1', 'probe = 1']) setting;

-- What the access method cannot do is refused.
SELECT statement, state_of(statement)
FROM unnest(ARRAY['CREATE UNIQUE INDEX ON few USING gpuivfpq (v)',
                  'CREATE INDEX ON few USING gpuivfpq (v) INCLUDE (id)',
                  'CREATE INDEX ON few USING gpuivfpq (v DESC)',
                  'CREATE INDEX ON few USING gpuivfpq (id)',
                  'CREATE INDEX ON few USING gpuivfpq (id real_l2_ops)',
                  'CLUSTER items USING items_l2']) statement;

DROP VIEW bad_vectors;
DROP FUNCTION state_of;
DROP TABLE few, many;
