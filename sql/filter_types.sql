-- Every type of filter column, under every comparison, at its extremes, against a table scan.

BEGIN;
SET LOCAL timezone = 'America/New_York';
CREATE TYPE mood AS ENUM ('low', 'even', 'high');
CREATE DOMAIN code AS integer;

-- The times include the hours that this zone skips and repeats.
CREATE TABLE columns (name text, type text, family text, literals text[]);
INSERT INTO columns VALUES
  ('flag', 'bool', 'bool', '{f,t}'),
  ('i2', 'int2', 'integer', '{-32768,-1,0,7,32767}'),
  ('i4', 'code', 'integer', '{-2147483648,0,7,8,65543}'),
  ('i8', 'int8', 'integer', '{-9223372036854775808,-9223372036854775807,7,4294967303,9223372036854775807}'),
  ('f4', 'float4', 'float', '{-Infinity,-0,0.1,1e-45,Infinity,NaN}'),
  ('f8', 'float8', 'float', '{-1e300,-0.1,0,0.1,0.10000000149011612,NaN}'),
  ('price', 'numeric', 'numeric', '{-Infinity,-1e400,-1e-400,0,0.00,0.1,0.100000000000000000001,19.99,1e400,NaN}'),
  ('day', 'date', 'time', '{-infinity,4714-11-24 BC,2024-03-10,2024-11-03,294277-01-01,5874897-12-31,infinity}'),
  ('wall', 'timestamp', 'time', '{-infinity,2024-03-10 00:00,2024-03-10 02:30,2024-03-10 03:15,
     2024-07-01 08:00,2024-11-03 01:30,294276-12-31 23:59:59,infinity}'),
  ('instant', 'timestamptz', 'time', '{2024-03-10 05:00Z,2024-03-10 07:20Z,2024-07-01 12:00Z,
     2024-11-03 05:45Z,2024-11-03 06:30Z,294276-12-31 23:00Z,infinity}'),
  ('key', 'uuid', 'uuid', '{00000000-0000-0000-0000-000000000000,00000000-0000-0000-0000-000000000001,
     00000000-0000-0001-0000-000000000000,7f000000-0000-00ff-8000-000000000001,
     ffffffff-ffff-ffff-ffff-ffffffffffff}'),
  ('label', 'text', 'text', ARRAY['', 'en', 'EN', 'en ', repeat('long', 3000)]),
  ('short', 'varchar(8)', 'text', '{en,de}'),
  ('state', 'mood', 'enum', '{low,even,high}');

-- Each column has its literals and NULL in turn. The small table is untrained. In the other, some
-- rows come after the build.
DO $$
DECLARE
  names text := string_agg(name, ', ') FROM columns;
  cells text := string_agg(format('(%L::text[])[1 + abs(hashint4extended(id, %s)) %% %s]::%s AS %s',
                                  literals, hashtext(name), cardinality(literals) + 1, type, name), ', ')
                FROM columns;
BEGIN
  EXECUTE format('CREATE VIEW source AS SELECT id, CASE WHEN id %% 50 > 0 THEN sample(id, 4) END AS v, %s
                  FROM generate_series(1, 1300) id', cells);
  CREATE TABLE typed AS SELECT * FROM source WHERE id <= 1100;
  CREATE TABLE small AS SELECT * FROM source WHERE id <= 100;
  EXECUTE format('CREATE INDEX typed_index ON typed USING gpuivfpq (v, %s)', names);
  EXECUTE format('CREATE INDEX small_index ON small USING gpuivfpq (v, %s)', names);
  INSERT INTO typed SELECT * FROM source WHERE id > 1100;
END $$;
SELECT trained FROM gpuivfpq_info('typed_index') UNION ALL SELECT trained FROM gpuivfpq_info('small_index');

CREATE VIEW conditions AS
  SELECT c.name, format('%s %s %L::%s', c.name, op, literal, other.type) AS condition
  FROM columns c JOIN columns other USING (family), unnest(other.literals) literal,
       unnest(CASE WHEN family IN ('text', 'enum') THEN '{=}' ELSE '{<,<=,=,>=,>}' END::text[]) op
  UNION ALL
  SELECT name, name || test FROM columns, unnest('{" IS NULL"," IS NOT NULL"}'::text[]) test
  UNION ALL
  SELECT 'flag', unnest('{flag,NOT flag,flag IS TRUE,flag IS FALSE}'::text[]);

-- The condition reaches the index, and the answer is a table scan's. The index reads few rows that
-- fail it: only where values share a word, or a zone's offset is in doubt.
SET LOCAL gpuivfpq.target_recall = 1;
SET LOCAL enable_seqscan = off;
SELECT name, count(*) AS conditions, bool_and(in_index(q, name)) AS in_index,
       array_agg(condition) FILTER (WHERE NOT agrees(q)) AS wrong,
       count(*) FILTER (WHERE (analyzed_node(q)->'Rows Tested')::int > row_count(q)) AS loose
FROM conditions, nearest('typed WHERE ' || condition, 'v <-> sample(-1, 4)', 1) first,
     LATERAL (SELECT replace(first, 'LIMIT 1', 'LIMIT (SELECT 2000)') AS q) generic
GROUP BY name ORDER BY name;

SELECT array_agg(condition) FILTER (WHERE NOT agrees(q)) AS wrong_while_untrained
FROM conditions, nearest('small WHERE ' || condition, 'v <-> sample(-1, 4)', 100) q;
ROLLBACK;

-- The classes are valid.
SELECT count(*), bool_and(amvalidate(c.oid)), bool_and(opcdefault)
FROM pg_opclass c JOIN pg_am a ON a.oid = opcmethod
WHERE amname = 'gpuivfpq' AND opcname !~ '_(l2|ip|cosine)_ops';
