-- The tables of the stored indexes, and their history. The indexes name these rows by TID, so
-- nothing here may change. Table T has the index T_index, and all of a row follows from its id.

CREATE FUNCTION noise(a integer, b integer) RETURNS double precision IMMUTABLE
  RETURN hashint4extended(a, b) / 2 ^ 63;

-- Clusters. A few rows have no codes: NULLs, zero vectors, and those too long for single precision.
CREATE FUNCTION clustered(id integer) RETURNS real[] IMMUTABLE
  RETURN CASE WHEN id % 400 <> 101 THEN ARRAY(
    SELECT (noise(id % 7, -d) + noise(id, d))
           * CASE id % 400 WHEN 102 THEN 0 WHEN 103 THEN 1e25 ELSE 1 END
    FROM generate_series(1, 20) d) END;

CREATE FUNCTION correlated(id integer) RETURNS real[] IMMUTABLE
  RETURN ARRAY(SELECT noise(id, d % 7) + noise(id, d % 6) - noise(id, d % 5)
               FROM generate_series(1, 20) d);

CREATE PROCEDURE make(name text, rows integer, keys text DEFAULT 'embedding',
                      options text DEFAULT 'lists = 24, subvectors = 5', vector text DEFAULT 'clustered',
                      columns text DEFAULT '')
LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format('CREATE TABLE %I (id integer, embedding real[] GENERATED ALWAYS AS (%I(id)) STORED %s)',
                 name, vector, columns);
  EXECUTE format('INSERT INTO %I (id) SELECT generate_series(1, %s)', name, rows);
  EXECUTE format('CREATE INDEX %I ON %I USING gpuivfpq (%s) WITH (auto_train = off, %s)',
                 name || '_index', name, keys, options);
  -- An insert writes pages in another way than a build.
  EXECUTE format('INSERT INTO %I (id) SELECT generate_series(%s + 1, %2$s + 100)', name, rows);
END $$;

CALL make('untrained', 500);
CALL make('eight_bits', 1200, options => 'lists = 256, subvectors = 6');
CALL make('rotated', 1500, vector => 'correlated');
CALL make('four_bits_refined', 1200, options => 'lists = 24, subvectors = 10, bits = 4, refine = on');
CALL make('inner_product', 1200, 'embedding real_ip_ops');
CALL make('cosine', 1200, 'embedding real_cosine_ops');

-- An index stores an enum's OIDs, as a table does. These are fixed, as pg_upgrade would keep them.
CREATE TYPE colour AS ENUM ('red', 'green', 'blue');
UPDATE pg_enum SET oid = 1000000 + 2 * enumsortorder::integer WHERE enumtypid = 'colour'::regtype;

-- From -5 to 5, or NULL.
CREATE FUNCTION level(id integer, salt integer) RETURNS integer IMMUTABLE
  RETURN nullif(abs(hashint4extended(id, salt) % 12) - 5, 6);

CALL make('filtered', 1200,
  'embedding, flag, small, medium, large, single, double, day, local, instant, key, label, code, shade',
  columns => $$,
  flag bool GENERATED ALWAYS AS (level(id, 1) > 0) STORED,
  small int2 GENERATED ALWAYS AS (level(id, 2)) STORED,
  medium int4 GENERATED ALWAYS AS (level(id, 3) * 100000) STORED,
  large int8 GENERATED ALWAYS AS (level(id, 4) * 10000000000) STORED,
  single float4 GENERATED ALWAYS AS (
    CASE level(id, 5) WHEN 5 THEN 'NaN' ELSE level(id, 5) / 3::float8 END) STORED,
  double float8 GENERATED ALWAYS AS (
    CASE level(id, 6) WHEN -5 THEN '-Infinity' ELSE level(id, 6) / -7::float8 END) STORED,
  day date GENERATED ALWAYS AS (
    CASE level(id, 7) WHEN 5 THEN 'infinity' ELSE date '2000-01-01' + level(id, 7) END) STORED,
  local timestamp GENERATED ALWAYS AS (
    timestamp '2000-01-01' + level(id, 8) * interval '1.5 s') STORED,
  instant timestamptz GENERATED ALWAYS AS (to_timestamp(level(id, 9) * 1e9)) STORED,
  key uuid GENERATED ALWAYS AS (md5(level(id, 10)::text)::uuid) STORED,
  label text GENERATED ALWAYS AS (repeat('Größe ', level(id, 11))) STORED,
  code varchar(4) GENERATED ALWAYS AS (level(id, 12)::text) STORED,
  shade colour GENERATED ALWAYS AS (
    CASE level(id, 13) % 4 WHEN 0 THEN 'red'::colour WHEN 1 THEN 'green' WHEN 2 THEN 'blue' END) STORED
  $$);

-- Lists of several pages, which VACUUM puts back on their free chains.
CALL make('freed_slots', 2400, options => 'lists = 2, subvectors = 20');
DELETE FROM freed_slots WHERE id % 2 = 0;
VACUUM freed_slots;

CALL make('retired_pages', 1200);
SELECT gpuivfpq_train('retired_pages_index');
INSERT INTO retired_pages (id) SELECT generate_series(1301, 1400);
