-- amvalidate accepts the real operator classes, and says what is wrong with a broken one.

SELECT opcname, opcdefault, amvalidate(c.oid)
FROM pg_opclass c JOIN pg_am a ON a.oid = opcmethod
WHERE amname = 'gpuivfpq' AND opcintype = 'real[]'::regtype ORDER BY opcname;

BEGIN;
CREATE FUNCTION validate(members text, type text DEFAULT 'real[]') RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  valid boolean;
BEGIN
  EXECUTE format('CREATE OPERATOR CLASS planted FOR TYPE %s USING gpuivfpq AS %s', type, members);
  valid := amvalidate(oid) FROM pg_opclass WHERE opcname = 'planted';
  DROP OPERATOR FAMILY planted USING gpuivfpq;
  RETURN valid;
END $$;
\set operator 'OPERATOR 1 <-> (real[], real[]) FOR ORDER BY float_ops'
\set metric 'FUNCTION 1 gpuivfpq_l2_metric(internal)'
\set type 'FUNCTION 2 gpuivfpq_real_type(internal)'

-- A whole class passes.
SELECT validate(concat_ws(',', :'operator', :'metric', :'type'));

-- Each member is needed.
SELECT validate(concat_ws(',', :'metric', :'type'));
SELECT validate(concat_ws(',', :'operator', :'type'));
SELECT validate(concat_ws(',', :'operator', :'metric'));

-- The operator must be the distance that the class names.
SELECT validate(concat_ws(',', :'operator', 'FUNCTION 1 gpuivfpq_ip_metric(internal)', :'type'));

-- It must be an ordering operator, sorted as a float.
SELECT validate(concat_ws(',', 'OPERATOR 1 = (anyarray, anyarray)', :'metric', :'type'));
SELECT validate(concat_ws(',', replace(:'operator', 'float_ops', 'integer_ops'), :'metric', :'type'));

-- A support function must have the right signature.
SELECT validate(concat_ws(',', :'operator', 'FUNCTION 1 (real[]) abs(integer)', :'type'));

-- The class must be for the type that it names.
SELECT validate(concat_ws(',', 'OPERATOR 1 <-> (point, point) FOR ORDER BY float_ops',
                          :'metric', :'type'), 'point');

-- Operator 2 must take a ball of the class's type.
SELECT validate(concat_ws(',', :'operator', :'metric', :'type', 'OPERATOR 2 @> (anyarray, anyarray)'));

-- A filter column's class needs equality, and its numbers must name its operators.
SELECT validate('OPERATOR 3 =', 'integer');
SELECT validate('OPERATOR 1 <', 'integer');
SELECT validate('OPERATOR 3 =, OPERATOR 1 >', 'integer');
SELECT validate('OPERATOR 3 =, OPERATOR 1 <', 'text');
SELECT validate('OPERATOR 3 =, OPERATOR 1 < (numeric, numeric)', 'integer');
ROLLBACK;

-- The index orders by distance, and returns no column.
SELECT property, pg_index_column_has_property('items_l2', 1, property) AS has
FROM unnest(ARRAY['distance_orderable', 'orderable', 'returnable', 'search_nulls']) property;
