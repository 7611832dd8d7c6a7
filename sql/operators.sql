-- The real[] operators, against values that can be worked out by hand.

-- Euclidean distance.
SELECT '{0,0}'::real[] <-> '{3,4}' AS five, '{1,2,3}'::real[] <-> '{1,2,3}' AS zero,
       '{-2}'::real[] <-> '{5}' AS seven;

-- The inner product is negated, so that the best match sorts first.
SELECT '{1,2,3}'::real[] <#> '{4,5,6}' AS minus_32, '{1,2}'::real[] <#> '{-3,-4}' AS eleven;

-- Cosine distance ignores length, and is NaN for a zero vector.
SELECT '{1,2}'::real[] <=> '{2,4}' AS parallel, '{1,0}'::real[] <=> '{0,9}' AS orthogonal,
       '{1,2}'::real[] <=> '{-3,-6}' AS opposite, '{1,1,1,1}'::real[] <=> '{1,0,0,0}' AS half,
       '{0,0}'::real[] <=> '{1,1}' AS undefined;

-- Every element counts once, whatever the length: 1 + 4 + ... + n^2 = n (n + 1) (2n + 1) / 6.
SELECT bool_and(v <#> v = -squares) AS ip, bool_and(v <-> filled(0, n) = sqrt(squares)) AS l2
FROM generate_series(1, 70) n,
     LATERAL (SELECT ARRAY(SELECT generate_series(1, n))::real[] AS v,
                     (n * (n + 1) * (2 * n + 1) / 6)::float8 AS squares) s;

-- Rounding never takes a cosine distance outside [0, 2].
SELECT min(sample(n) <=> scaled(sample(n), 3)) >= 0 AS low,
       max(sample(n) <=> scaled(sample(n), -3)) <= 2 AS high
FROM generate_series(1, 200) n;

-- The operators commute.
SELECT bool_and(a <-> b = b <-> a AND a <#> b = b <#> a AND a <=> b = b <=> a) AS commute
FROM generate_series(1, 50) n, sample(n) a, sample(n + 50) b;

-- The largest and smallest reals neither overflow nor vanish.
SELECT x <-> scaled(x, -1) = 2 ^ (power + 1) AS l2, x <#> x = -(2 ^ (2 * power)) AS ip,
       x <=> x = 0 AS cosine
FROM unnest('{127,-149}'::integer[]) power, filled((2 ^ power)::real, 1) x;

-- An array's lower bound does not matter, and a NULL vector gives NULL.
SELECT '[-5:-4]={3,4}'::real[] <-> '{0,0}' AS five, NULL::real[] <-> '{1}' IS NULL AS is_null;
