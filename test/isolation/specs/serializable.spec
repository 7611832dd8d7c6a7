# Write skew fails under SERIALIZABLE through every kind of search, as it does through a table scan.
#
# Each transaction counts rows near a point, and then adds or removes one there. The writes read no
# other row, so only the searches can make the conflict.

setup {
  CALL create_items(1100);
  INSERT INTO items VALUES (-1, vector_for(0), 1, 0), (-2, vector_for(0), 1, 0);
  CALL create_index();
  CREATE TABLE targets AS SELECT id, ctid AS tid FROM items WHERE id < 0;
  CREATE TABLE chosen (query text, indexed boolean);

  CREATE PROCEDURE choose(query text, indexed boolean DEFAULT true) LANGUAGE sql
    AS 'INSERT INTO chosen VALUES (query, indexed)';

  CREATE FUNCTION count_near() RETURNS bigint LANGUAGE plpgsql SET enable_seqscan = off AS $$
  DECLARE
    statement text := format('SELECT count(*) FROM (%s) found', query) FROM chosen;
    count bigint;
  BEGIN
    ASSERT uses_index(statement) = (SELECT indexed FROM chosen), 'wrong plan for: ' || statement;
    EXECUTE statement INTO count;
    RETURN count;
  END $$;

  CREATE PROCEDURE remove(target integer) LANGUAGE sql SET enable_seqscan = off
    AS 'DELETE FROM items WHERE ctid = (SELECT tid FROM targets WHERE id = target)';
}

teardown {
  DROP TABLE items, targets, chosen;
  DROP ROUTINE choose, count_near, remove;
}

session director
step table_scan { CALL choose('SELECT FROM items WHERE embedding = vector_for(0)', false); }
step ordered { CALL choose('SELECT FROM items ORDER BY embedding <-> vector_for(0) LIMIT 5'); }
step filtered {
  CALL choose('SELECT FROM items WHERE shelf = 1 ORDER BY embedding <-> vector_for(0) LIMIT 5');
}
step range { CALL choose('SELECT FROM items WHERE embedding <-> vector_for(0) < 0.1'); }
step batch { CALL choose('SELECT FROM gpuivfpq_search(''items_index'', vector_for(0), 5)'); }
step remove_both { CALL remove(-1); CALL remove(-2); }
step vacuum { VACUUM (INDEX_CLEANUP ON, TRUNCATE OFF) items; }
step train { SELECT train(); }

session a
setup { SET jit = off; BEGIN ISOLATION LEVEL SERIALIZABLE; }
step a_read { SELECT count_near(); }
step a_insert { INSERT INTO items VALUES (-3, vector_for(0), 1, 0); }
step a_delete { CALL remove(-1); }
step a_commit { COMMIT; }

session b
setup { SET jit = off; BEGIN ISOLATION LEVEL SERIALIZABLE; }
step b_read { SELECT count_near(); }
step b_insert { INSERT INTO items VALUES (-4, vector_for(0), 1, 0); }
step b_delete { CALL remove(-2); }
step b_commit { COMMIT; }

# An insert must find the search's predicate lock.
permutation table_scan a_read b_read a_insert b_insert a_commit b_commit
permutation ordered a_read b_read a_insert b_insert a_commit b_commit
permutation filtered a_read b_read a_insert b_insert a_commit b_commit
permutation range a_read b_read a_insert b_insert a_commit b_commit
permutation batch a_read b_read a_insert b_insert a_commit b_commit

# A search must notice the row that it cannot see.
permutation table_scan a_insert b_insert a_read b_read a_commit b_commit
permutation ordered a_insert b_insert a_read b_read a_commit b_commit
permutation filtered a_insert b_insert a_read b_read a_commit b_commit
permutation range a_insert b_insert a_read b_read a_commit b_commit
permutation batch a_insert b_insert a_read b_read a_commit b_commit

# A delete does not touch the index, so the search must lock its rows, also on all-visible pages.
permutation table_scan vacuum a_read b_read a_delete b_delete a_commit b_commit
permutation ordered vacuum a_read b_read a_delete b_delete a_commit b_commit
permutation range vacuum a_read b_read a_delete b_delete a_commit b_commit
permutation batch vacuum a_read b_read a_delete b_delete a_commit b_commit

# The conflict does not need a row to have been found, and outlives a training.
permutation range remove_both vacuum a_read b_read a_insert b_insert a_commit b_commit
permutation ordered a_read b_read train a_insert b_insert a_commit b_commit
permutation batch a_insert b_insert train a_read b_read a_commit b_commit

# With a conflict in one direction only, both commit.
permutation ordered a_read a_insert b_insert a_commit b_commit
permutation batch a_read a_delete b_delete a_commit b_commit
