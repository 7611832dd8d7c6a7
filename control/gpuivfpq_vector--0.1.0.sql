\echo Use "CREATE EXTENSION gpuivfpq_vector CASCADE" to load this file. \quit

CREATE FUNCTION gpuivfpq_vector_type(internal) RETURNS integer
  AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;
CREATE FUNCTION gpuivfpq_halfvec_type(internal) RETURNS integer
  AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;

CREATE TYPE gpuivfpq_vector_ball AS (center vector, radius double precision, with_nan boolean);

CREATE FUNCTION gpuivfpq_l2_within(vector, gpuivfpq_vector_ball) RETURNS boolean
  AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE COST 10;
CREATE OPERATOR <<->> (
  LEFTARG = vector, RIGHTARG = gpuivfpq_vector_ball, FUNCTION = gpuivfpq_l2_within,
  RESTRICT = contsel, JOIN = contjoinsel);

CREATE FUNCTION gpuivfpq_ip_within(vector, gpuivfpq_vector_ball) RETURNS boolean
  AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE COST 10;
CREATE OPERATOR <<#>> (
  LEFTARG = vector, RIGHTARG = gpuivfpq_vector_ball, FUNCTION = gpuivfpq_ip_within,
  RESTRICT = contsel, JOIN = contjoinsel);

CREATE FUNCTION gpuivfpq_cosine_within(vector, gpuivfpq_vector_ball) RETURNS boolean
  AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE COST 10;
CREATE OPERATOR <<=>> (
  LEFTARG = vector, RIGHTARG = gpuivfpq_vector_ball, FUNCTION = gpuivfpq_cosine_within,
  RESTRICT = contsel, JOIN = contjoinsel);

CREATE OPERATOR CLASS vector_l2_ops DEFAULT FOR TYPE vector USING gpuivfpq AS
  OPERATOR 1 <-> (vector, vector) FOR ORDER BY float_ops,
  OPERATOR 2 <<->> (vector, gpuivfpq_vector_ball),
  FUNCTION 1 gpuivfpq_l2_metric(internal),
  FUNCTION 2 gpuivfpq_vector_type(internal),
  FUNCTION 3 (vector) gpuivfpq_radius(float8, float8, float8);
CREATE OPERATOR CLASS vector_ip_ops FOR TYPE vector USING gpuivfpq AS
  OPERATOR 1 <#> (vector, vector) FOR ORDER BY float_ops,
  OPERATOR 2 <<#>> (vector, gpuivfpq_vector_ball),
  FUNCTION 1 gpuivfpq_ip_metric(internal),
  FUNCTION 2 gpuivfpq_vector_type(internal),
  FUNCTION 3 (vector) gpuivfpq_radius(float8, float8, float8);
CREATE OPERATOR CLASS vector_cosine_ops FOR TYPE vector USING gpuivfpq AS
  OPERATOR 1 <=> (vector, vector) FOR ORDER BY float_ops,
  OPERATOR 2 <<=>> (vector, gpuivfpq_vector_ball),
  FUNCTION 1 gpuivfpq_cosine_metric(internal),
  FUNCTION 2 gpuivfpq_vector_type(internal),
  FUNCTION 3 (vector) gpuivfpq_radius(float8, float8, float8);

CREATE TYPE gpuivfpq_halfvec_ball AS (center halfvec, radius double precision, with_nan boolean);

CREATE FUNCTION gpuivfpq_l2_within(halfvec, gpuivfpq_halfvec_ball) RETURNS boolean
  AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE COST 10;
CREATE OPERATOR <<->> (
  LEFTARG = halfvec, RIGHTARG = gpuivfpq_halfvec_ball, FUNCTION = gpuivfpq_l2_within,
  RESTRICT = contsel, JOIN = contjoinsel);

CREATE FUNCTION gpuivfpq_ip_within(halfvec, gpuivfpq_halfvec_ball) RETURNS boolean
  AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE COST 10;
CREATE OPERATOR <<#>> (
  LEFTARG = halfvec, RIGHTARG = gpuivfpq_halfvec_ball, FUNCTION = gpuivfpq_ip_within,
  RESTRICT = contsel, JOIN = contjoinsel);

CREATE FUNCTION gpuivfpq_cosine_within(halfvec, gpuivfpq_halfvec_ball) RETURNS boolean
  AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE COST 10;
CREATE OPERATOR <<=>> (
  LEFTARG = halfvec, RIGHTARG = gpuivfpq_halfvec_ball, FUNCTION = gpuivfpq_cosine_within,
  RESTRICT = contsel, JOIN = contjoinsel);

CREATE OPERATOR CLASS halfvec_l2_ops DEFAULT FOR TYPE halfvec USING gpuivfpq AS
  OPERATOR 1 <-> (halfvec, halfvec) FOR ORDER BY float_ops,
  OPERATOR 2 <<->> (halfvec, gpuivfpq_halfvec_ball),
  FUNCTION 1 gpuivfpq_l2_metric(internal),
  FUNCTION 2 gpuivfpq_halfvec_type(internal),
  FUNCTION 3 (halfvec) gpuivfpq_radius(float8, float8, float8);
CREATE OPERATOR CLASS halfvec_ip_ops FOR TYPE halfvec USING gpuivfpq AS
  OPERATOR 1 <#> (halfvec, halfvec) FOR ORDER BY float_ops,
  OPERATOR 2 <<#>> (halfvec, gpuivfpq_halfvec_ball),
  FUNCTION 1 gpuivfpq_ip_metric(internal),
  FUNCTION 2 gpuivfpq_halfvec_type(internal),
  FUNCTION 3 (halfvec) gpuivfpq_radius(float8, float8, float8);
CREATE OPERATOR CLASS halfvec_cosine_ops FOR TYPE halfvec USING gpuivfpq AS
  OPERATOR 1 <=> (halfvec, halfvec) FOR ORDER BY float_ops,
  OPERATOR 2 <<=>> (halfvec, gpuivfpq_halfvec_ball),
  FUNCTION 1 gpuivfpq_cosine_metric(internal),
  FUNCTION 2 gpuivfpq_halfvec_type(internal),
  FUNCTION 3 (halfvec) gpuivfpq_radius(float8, float8, float8);

CREATE FUNCTION gpuivfpq_search(index regclass, queries vector[], k integer)
  RETURNS TABLE (query integer, rank integer, tid tid, distance double precision)
  AS 'MODULE_PATHNAME' LANGUAGE C STABLE STRICT;
CREATE FUNCTION gpuivfpq_search(index regclass, queries halfvec[], k integer)
  RETURNS TABLE (query integer, rank integer, tid tid, distance double precision)
  AS 'MODULE_PATHNAME' LANGUAGE C STABLE STRICT;

CREATE FUNCTION gpuivfpq_recall(index regclass, queries vector[], k integer DEFAULT 10)
  RETURNS double precision AS 'MODULE_PATHNAME', 'gpuivfpq_query_recall' LANGUAGE C STABLE STRICT;
CREATE FUNCTION gpuivfpq_recall(index regclass, queries halfvec[], k integer DEFAULT 10)
  RETURNS double precision AS 'MODULE_PATHNAME', 'gpuivfpq_query_recall' LANGUAGE C STABLE STRICT;

-- pgvector casts vector to real[] implicitly, so "vector <-> real[]" would resolve to the real[]
-- operator, which no index on the vector serves. These cast the array instead, and are inlined.

CREATE FUNCTION gpuivfpq_l2_distance(vector, real[]) RETURNS double precision
  LANGUAGE SQL IMMUTABLE STRICT PARALLEL SAFE RETURN $1 <-> $2::vector;
CREATE OPERATOR <-> (LEFTARG = vector, RIGHTARG = real[], FUNCTION = gpuivfpq_l2_distance);
CREATE FUNCTION gpuivfpq_l2_distance(real[], vector) RETURNS double precision
  LANGUAGE SQL IMMUTABLE STRICT PARALLEL SAFE RETURN $1::vector <-> $2;
CREATE OPERATOR <-> (LEFTARG = real[], RIGHTARG = vector, FUNCTION = gpuivfpq_l2_distance);

CREATE FUNCTION gpuivfpq_ip_distance(vector, real[]) RETURNS double precision
  LANGUAGE SQL IMMUTABLE STRICT PARALLEL SAFE RETURN $1 <#> $2::vector;
CREATE OPERATOR <#> (LEFTARG = vector, RIGHTARG = real[], FUNCTION = gpuivfpq_ip_distance);
CREATE FUNCTION gpuivfpq_ip_distance(real[], vector) RETURNS double precision
  LANGUAGE SQL IMMUTABLE STRICT PARALLEL SAFE RETURN $1::vector <#> $2;
CREATE OPERATOR <#> (LEFTARG = real[], RIGHTARG = vector, FUNCTION = gpuivfpq_ip_distance);

CREATE FUNCTION gpuivfpq_cosine_distance(vector, real[]) RETURNS double precision
  LANGUAGE SQL IMMUTABLE STRICT PARALLEL SAFE RETURN $1 <=> $2::vector;
CREATE OPERATOR <=> (LEFTARG = vector, RIGHTARG = real[], FUNCTION = gpuivfpq_cosine_distance);
CREATE FUNCTION gpuivfpq_cosine_distance(real[], vector) RETURNS double precision
  LANGUAGE SQL IMMUTABLE STRICT PARALLEL SAFE RETURN $1::vector <=> $2;
CREATE OPERATOR <=> (LEFTARG = real[], RIGHTARG = vector, FUNCTION = gpuivfpq_cosine_distance);

-- Whoever may create objects in these schemas could have hidden what this script took from the other
-- extensions. The dependencies that it has made now keep any such object in place.
DO $$
DECLARE
  impostor text;
BEGIN
  WITH RECURSIVE own (classid, objid) AS (
    SELECT tableoid, oid FROM pg_catalog.pg_extension WHERE extname = 'gpuivfpq_vector'
    UNION
    SELECT part.classid, part.objid FROM pg_catalog.pg_depend part, own
    WHERE (part.refclassid, part.refobjid) = (own.classid, own.objid))
  SELECT pg_catalog.pg_describe_object(used.refclassid, used.refobjid, 0) INTO impostor
  FROM own JOIN pg_catalog.pg_depend used USING (classid, objid)
  WHERE used.refclassid = ANY ('{pg_type,pg_proc,pg_operator}'::regclass[]::oid[])
    AND NOT EXISTS (
      SELECT FROM pg_catalog.pg_depend member
      WHERE (member.classid, member.objid) = (used.refclassid, used.refobjid)
        AND (member.deptype = 'e' OR member.deptype = 'i'));
  IF FOUND THEN
    RAISE EXCEPTION '% hides an object of pgvector or gpuivfpq', impostor
      USING ERRCODE = 'duplicate_object', HINT = 'Drop it, or install into another schema.';
  END IF;
END
$$;
