-- Inner product over rows whose lengths span three orders of magnitude.

BEGIN;
CALL make_table('unequal', 8000, 'scaled(sample(id), 10 ^ (1.5 * noise(id, 0)))');
CREATE INDEX ON unequal USING gpuivfpq (v real_ip_ops, id);
COMMIT;

CREATE VIEW checks AS
  SELECT recalls_well(nearest('unequal', 'v <#> sample($1)')) AS recalls,
         recalls_well(nearest('unequal WHERE id < 400', 'v <#> sample($1)')) AS filtered,
         is_exact(nearest('unequal', 'v <#> sample(-1)', 300)) AS exact,
         rows_read(nearest('unequal', 'v <#> sample(-1)')) < 50 AS reads_few;
SELECT * FROM checks;

-- Rows that come later, in no order of length, and longer than any before.
INSERT INTO unequal SELECT id, scaled(sample(id), 10 ^ (2 * noise(id, 0))) FROM generate_series(8001, 10000) id;
SELECT * FROM checks;

-- When every product is negative, the shortest rows are the best.
BEGIN;
CALL make_table('opposed', 3000, 'scaled(scaled(sample(id), 1, 2), 10 ^ (1.5 * noise(id, 0)))');
CREATE INDEX ON opposed USING gpuivfpq (v real_ip_ops);
SELECT recalls_well(q), is_exact(replace(q, '$1', '-1')) FROM nearest('opposed', 'v <#> scaled(sample($1), 1, -2)') q;
ROLLBACK;

DROP TABLE unequal CASCADE;
