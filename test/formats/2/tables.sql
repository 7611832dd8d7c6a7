-- The tables of the stored indexes, and their history. The indexes name these rows by TID, so
-- nothing here may change. Table T has the index T_index, and all of a row follows from its id.
--
-- Data pages are as in version 1, whose indexes also cover filter columns and retired pages.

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
                      options text DEFAULT 'lists = 24, subvectors = 5, bits = 8',
                      vector text DEFAULT 'clustered')
LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format('CREATE TABLE %I (id integer, embedding real[] GENERATED ALWAYS AS (%I(id)) STORED)',
                 name, vector);
  EXECUTE format('INSERT INTO %I (id) SELECT generate_series(1, %s)', name, rows);
  EXECUTE format('CREATE INDEX %I ON %I USING gpuivfpq (%s) WITH (auto_train = off, %s)',
                 name || '_index', name, keys, options);
  -- An insert writes pages in another way than a build.
  EXECUTE format('INSERT INTO %I (id) SELECT generate_series(%s + 1, %2$s + 100)', name, rows);
END $$;

CALL make('untrained', 500, options => 'bits = 8');
CALL make('rotated', 1500, vector => 'correlated');
CALL make('inner_product', 1200, 'embedding real_ip_ops');
CALL make('cosine', 1200, 'embedding real_cosine_ops');
CALL make('four_bits_refined', 1200, options => 'lists = 24, subvectors = 10, bits = 4, refine = on');

-- So many lists that each stripe has two leaves. The vectors are short, to keep the archive small.
CREATE FUNCTION short(id integer) RETURNS real[] IMMUTABLE
  RETURN CASE WHEN id % 400 <> 101 THEN ARRAY[noise(id, 1), noise(id, 2)] END;

CALL make('leaves', 13600, options => 'lists = 3300, subvectors = 1, bits = 8', vector => 'short');
DELETE FROM leaves WHERE id % 10 = 4;
VACUUM leaves;
