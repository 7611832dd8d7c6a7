# A scan that has begun returns exactly its snapshot's rows, whatever happens to the index meanwhile.

# More rows than one round of candidates holds. The deleted ones are still in the index.
setup {
  CALL create_items(12000);
  CALL create_index();
  CREATE TABLE freed WITH (autovacuum_enabled = off) AS SELECT ctid AS tid FROM items WHERE id % 4 = 0;
  DELETE FROM items WHERE id % 4 = 0;

  CREATE TABLE cursors (kind text, ordered boolean, truth hit[], found hit[])
    WITH (autovacuum_enabled = off);

  CREATE PROCEDURE open_cursors() LANGUAGE plpgsql AS $$
  DECLARE
    search record;
  BEGIN
    FOR search IN SELECT * FROM searches LOOP
      ASSERT uses_index(search.query), 'wrong plan for: ' || search.query;
      EXECUTE format('DECLARE %I NO SCROLL CURSOR FOR %s', search.kind, search.query);
      INSERT INTO cursors VALUES (search.kind, search.ordered, by_table(search.truth), NULL);
    END LOOP;
  END $$;

  CREATE FUNCTION fetch_hits(source refcursor, count integer) RETURNS hit[] LANGUAGE plpgsql AS $$
  DECLARE
    hit hit;
    hits hit[];
  BEGIN
    FOR i IN 1..count LOOP
      FETCH source INTO hit;
      EXIT WHEN NOT FOUND;
      hits := array_append(hits, hit);
    END LOOP;
    RETURN hits;
  END $$;

  CREATE PROCEDURE advance(count integer) LANGUAGE sql
    AS 'UPDATE cursors SET found = found || fetch_hits(kind::refcursor, count)';
}
setup { CALL await_horizon(); }

teardown {
  DROP TABLE items, freed, cursors;
  DROP ROUTINE open_cursors, fetch_hits, advance;
}

session reader
setup { RESET ALL; SET gpuivfpq.target_recall = 1; SET enable_seqscan = off; SET jit = off; }
step on_cpu { SET gpuivfpq.device = cpu; }
step open { BEGIN; CALL open_cursors(); CALL advance(3); }
step advance { CALL advance(100); }
step own_insert { CALL add_items(30000, 3000); }
step search_anew {
  SELECT agree(hits_of(query), by_table(truth), ordered) AS exact FROM searches WHERE kind = 'nearest';
}
step finish {
  CALL advance(100000);
  SELECT kind, cardinality(found) AS rows, agree(found, truth, ordered) AS exact
  FROM cursors ORDER BY kind;
  COMMIT;
}

session writer
step vacuum { VACUUM (INDEX_CLEANUP ON, TRUNCATE OFF) items; }
step insert { CALL add_items(20000, 3000); }
step change {
  UPDATE items SET embedding = vector_for(-id) WHERE id % 8 = 1;
  DELETE FROM items WHERE id % 8 = 2;
}
step train { SELECT train(); }
# VACUUM passes over the few pages that the cursors have pinned.
step reused { SELECT count(*) > 2000 AS reused FROM freed JOIN items ON items.ctid = tid; }
step check { SELECT gpuivfpq_check('items_index'); }

# Candidates that the scan holds come to name other rows, and its own rows are moved and deleted.
# A new search updates the GPU's copy.
permutation open vacuum insert reused advance change vacuum search_anew finish check

# The new rows are those of the scan's own transaction.
permutation on_cpu open vacuum own_insert finish reused

# The second training takes over the pages that the scan began with.
permutation open train advance vacuum insert reused change train search_anew finish check
permutation on_cpu open train advance vacuum insert reused change train finish
