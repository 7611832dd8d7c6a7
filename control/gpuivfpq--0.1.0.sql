\echo Use "CREATE EXTENSION gpuivfpq" to load this file. \quit

CREATE FUNCTION gpuivfpq_handler(internal) RETURNS index_am_handler
  AS 'MODULE_PATHNAME' LANGUAGE C;
CREATE ACCESS METHOD gpuivfpq TYPE INDEX HANDLER gpuivfpq_handler;
COMMENT ON ACCESS METHOD gpuivfpq IS 'IVF-PQ vector index, built and searched on the GPU';

-- Support function 1 of an operator class names its distance, and 2 its column type.

CREATE FUNCTION gpuivfpq_l2_metric(internal) RETURNS integer
  AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;
CREATE FUNCTION gpuivfpq_ip_metric(internal) RETURNS integer
  AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;
CREATE FUNCTION gpuivfpq_cosine_metric(internal) RETURNS integer
  AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;
CREATE FUNCTION gpuivfpq_real_type(internal) RETURNS integer
  AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;

-- Distances between real[] vectors.

CREATE FUNCTION gpuivfpq_distance_support(internal) RETURNS internal
  AS 'MODULE_PATHNAME' LANGUAGE C STRICT;

CREATE FUNCTION gpuivfpq_l2_distance(real[], real[]) RETURNS double precision
  AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE
  COST 10 SUPPORT gpuivfpq_distance_support;
CREATE OPERATOR <-> (
  LEFTARG = real[], RIGHTARG = real[], FUNCTION = gpuivfpq_l2_distance, COMMUTATOR = <->);

CREATE FUNCTION gpuivfpq_ip_distance(real[], real[]) RETURNS double precision
  AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE
  COST 10 SUPPORT gpuivfpq_distance_support;
CREATE OPERATOR <#> (
  LEFTARG = real[], RIGHTARG = real[], FUNCTION = gpuivfpq_ip_distance, COMMUTATOR = <#>);

CREATE FUNCTION gpuivfpq_cosine_distance(real[], real[]) RETURNS double precision
  AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE
  COST 10 SUPPORT gpuivfpq_distance_support;
CREATE OPERATOR <=> (
  LEFTARG = real[], RIGHTARG = real[], FUNCTION = gpuivfpq_cosine_distance, COMMUTATOR = <=>);

-- The planner turns a threshold on a distance into a test of whether the vector lies in a ball.

CREATE FUNCTION gpuivfpq_radius(threshold float8, slope float8, intercept float8) RETURNS float8
  AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE;

CREATE TYPE gpuivfpq_real_ball AS (center real[], radius double precision, with_nan boolean);

CREATE FUNCTION gpuivfpq_l2_within(real[], gpuivfpq_real_ball) RETURNS boolean
  AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE COST 10;
CREATE OPERATOR <<->> (
  LEFTARG = real[], RIGHTARG = gpuivfpq_real_ball, FUNCTION = gpuivfpq_l2_within,
  RESTRICT = contsel, JOIN = contjoinsel);

CREATE FUNCTION gpuivfpq_ip_within(real[], gpuivfpq_real_ball) RETURNS boolean
  AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE COST 10;
CREATE OPERATOR <<#>> (
  LEFTARG = real[], RIGHTARG = gpuivfpq_real_ball, FUNCTION = gpuivfpq_ip_within,
  RESTRICT = contsel, JOIN = contjoinsel);

CREATE FUNCTION gpuivfpq_cosine_within(real[], gpuivfpq_real_ball) RETURNS boolean
  AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE COST 10;
CREATE OPERATOR <<=>> (
  LEFTARG = real[], RIGHTARG = gpuivfpq_real_ball, FUNCTION = gpuivfpq_cosine_within,
  RESTRICT = contsel, JOIN = contjoinsel);

CREATE OPERATOR CLASS real_l2_ops DEFAULT FOR TYPE real[] USING gpuivfpq AS
  OPERATOR 1 <-> (real[], real[]) FOR ORDER BY float_ops,
  OPERATOR 2 <<->> (real[], gpuivfpq_real_ball),
  FUNCTION 1 gpuivfpq_l2_metric(internal),
  FUNCTION 2 gpuivfpq_real_type(internal),
  FUNCTION 3 (real[]) gpuivfpq_radius(float8, float8, float8);
CREATE OPERATOR CLASS real_ip_ops FOR TYPE real[] USING gpuivfpq AS
  OPERATOR 1 <#> (real[], real[]) FOR ORDER BY float_ops,
  OPERATOR 2 <<#>> (real[], gpuivfpq_real_ball),
  FUNCTION 1 gpuivfpq_ip_metric(internal),
  FUNCTION 2 gpuivfpq_real_type(internal),
  FUNCTION 3 (real[]) gpuivfpq_radius(float8, float8, float8);
CREATE OPERATOR CLASS real_cosine_ops FOR TYPE real[] USING gpuivfpq AS
  OPERATOR 1 <=> (real[], real[]) FOR ORDER BY float_ops,
  OPERATOR 2 <<=>> (real[], gpuivfpq_real_ball),
  FUNCTION 1 gpuivfpq_cosine_metric(internal),
  FUNCTION 2 gpuivfpq_real_type(internal),
  FUNCTION 3 (real[]) gpuivfpq_radius(float8, float8, float8);

-- Filter columns. Their operators have a B-tree's strategy numbers.

DO $$
DECLARE
  family text;
  types text[];
  ordered boolean;
  own text;
  other text;
  strategy integer;
BEGIN
  FOR family, types, ordered IN VALUES
    ('bool_ops', '{bool}'::text[], true), ('integer_ops', '{int2,int4,int8}', true),
    ('float_ops', '{float4,float8}', true), ('datetime_ops', '{date,timestamp,timestamptz}', true),
    ('uuid_ops', '{uuid}', true), ('text_ops', '{text}', false), ('enum_ops', '{anyenum}', false)
  LOOP
    EXECUTE pg_catalog.format('CREATE OPERATOR FAMILY %I USING gpuivfpq', family);
    FOREACH own IN ARRAY types LOOP
      EXECUTE pg_catalog.format(
        'CREATE OPERATOR CLASS %I DEFAULT FOR TYPE %I USING gpuivfpq FAMILY %I AS OPERATOR 3 =',
        CASE own WHEN 'anyenum' THEN family ELSE pg_catalog.concat(own, '_ops') END, own, family);
      FOREACH other IN ARRAY types LOOP
        FOR strategy IN 1..5 LOOP
          CONTINUE WHEN NOT ordered OR (strategy = 3 AND other = own);
          EXECUTE pg_catalog.format(
            'ALTER OPERATOR FAMILY %I USING gpuivfpq ADD OPERATOR %s %s (%I, %I)',
            family, strategy, ('{<,<=,=,>=,>}'::text[])[strategy], own, other);
        END LOOP;
      END LOOP;
    END LOOP;
  END LOOP;
END
$$;

-- Many searches at once. Each row of a two-dimensional array is a query.

CREATE FUNCTION gpuivfpq_search(index regclass, queries real[], k integer)
  RETURNS TABLE (query integer, rank integer, tid tid, distance double precision)
  AS 'MODULE_PATHNAME' LANGUAGE C STABLE STRICT;

CREATE FUNCTION gpuivfpq_train(index regclass) RETURNS boolean
  AS 'MODULE_PATHNAME' LANGUAGE C STRICT;

-- Inspection.

CREATE FUNCTION gpuivfpq_check(index regclass) RETURNS void
  AS 'MODULE_PATHNAME' LANGUAGE C STRICT;

CREATE FUNCTION gpuivfpq_recall(index regclass, k integer DEFAULT 10, samples integer DEFAULT 100)
  RETURNS double precision AS 'MODULE_PATHNAME', 'gpuivfpq_sampled_recall' LANGUAGE C STABLE STRICT;
CREATE FUNCTION gpuivfpq_recall(index regclass, queries real[], k integer DEFAULT 10)
  RETURNS double precision AS 'MODULE_PATHNAME', 'gpuivfpq_query_recall' LANGUAGE C STABLE STRICT;

CREATE FUNCTION gpuivfpq_info(
  index regclass, OUT trained boolean, OUT rows bigint, OUT dimensions integer, OUT lists integer,
  OUT subvectors integer, OUT format_version integer, OUT imbalance double precision,
  OUT gpu_bytes bigint, OUT bits integer, OUT refine boolean, OUT rotated boolean,
  OUT drift double precision, OUT trained_rows bigint)
  AS 'MODULE_PATHNAME' LANGUAGE C STRICT;

CREATE FUNCTION gpuivfpq_prewarm(index regclass) RETURNS bigint
  AS 'MODULE_PATHNAME' LANGUAGE C STRICT;

CREATE FUNCTION gpuivfpq_list_devices(
  OUT device integer, OUT name text, OUT memory_bytes bigint, OUT free_bytes bigint,
  OUT resident_bytes bigint, OUT usable boolean, OUT reason text) RETURNS SETOF record
  AS 'MODULE_PATHNAME' LANGUAGE C ROWS 1;

CREATE VIEW gpuivfpq_devices AS SELECT * FROM gpuivfpq_list_devices();

CREATE FUNCTION gpuivfpq_index_statistics(
  index oid, OUT gpu_scans bigint, OUT cpu_scans bigint, OUT rows_reranked bigint,
  OUT gpu_bytes bigint, OUT last_fallback text)
  AS 'MODULE_PATHNAME' LANGUAGE C STRICT;

CREATE VIEW gpuivfpq_stats AS
  SELECT c.oid AS indexrelid, c.relname AS index_name, s.*
  FROM pg_catalog.pg_class c, LATERAL gpuivfpq_index_statistics(c.oid) s
  WHERE c.relkind = 'i' AND c.relam = (SELECT oid FROM pg_catalog.pg_am WHERE amname = 'gpuivfpq');

GRANT SELECT ON gpuivfpq_devices, gpuivfpq_stats TO PUBLIC;

-- No warning is due when CREATE EXTENSION gpuivfpq_vector CASCADE is what runs this script.
DO $$
BEGIN
  IF EXISTS (SELECT FROM pg_catalog.pg_extension WHERE extname = 'vector')
     AND pg_catalog.strpos(pg_catalog.lower(pg_catalog.current_query()), 'gpuivfpq_vector') = 0 THEN
    RAISE WARNING 'pgvector is installed, but gpuivfpq_vector is not'
      USING DETAIL = 'Without it, comparing a vector with a real[] reads the whole table.',
            HINT = 'Run CREATE EXTENSION gpuivfpq_vector.';
  END IF;
END
$$;
