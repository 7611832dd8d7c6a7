\echo Use "ALTER EXTENSION gpuivfpq_vector UPDATE" to load this file. \quit

CREATE FUNCTION gpuivfpq_search(index regclass, queries vector[], k integer, with_relid boolean)
  RETURNS TABLE (query integer, rank integer, tid tid, distance double precision, relid regclass)
  AS 'MODULE_PATHNAME' LANGUAGE C STABLE STRICT;
CREATE FUNCTION gpuivfpq_search(index regclass, queries halfvec[], k integer, with_relid boolean)
  RETURNS TABLE (query integer, rank integer, tid tid, distance double precision, relid regclass)
  AS 'MODULE_PATHNAME' LANGUAGE C STABLE STRICT;

-- Replacing pgvector's indexes.
--
-- An index NAME, whose OID is N, is replaced by three commands:
--
--   1. CREATE INDEX CONCURRENTLY gpuivfpq_new_N.
--   2. CALL gpuivfpq_swap_index(NAME). In one transaction, this renames NAME to gpuivfpq_old_N_NAME
--      and gpuivfpq_new_N to NAME. It fails unless the new index is valid.
--   3. DROP INDEX CONCURRENTLY IF EXISTS gpuivfpq_old_N_NAME.
--
-- psql runs each command even if the one before has failed. That is safe, because the name that
-- step 3 drops exists only after step 2. The two names also tell a later run how far this one got.
--
-- PostgreSQL neither builds nor drops a partitioned index concurrently. So step 1 is done for each
-- partition, and step 2 also creates the new parent indexes and drops the old ones.
--
-- The extension is relocatable, so these routines look its schema up to call each other.

-- Returns what follows the table's name in the CREATE INDEX of a replacement, or NULL if gpuivfpq
-- has no operator class for the index. Expressions are written for a session with that search_path.
-- Their constants are written in formats that lose nothing, and that every session reads alike.
CREATE FUNCTION gpuivfpq_replacement_definition(index regclass, search_path text) RETURNS text
  LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp
  SET extra_float_digits = 3 SET DateStyle = ISO SET IntervalStyle = postgres AS $$
DECLARE
  original record;
  key text;
  predicate text;
BEGIN
  -- Two operator classes correspond if they order by the same operator.
  SELECT i.indrelid, i.indpred,
         format('%s.%I', ours.opcnamespace::regnamespace, ours.opcname) AS operator_class,
         (SELECT spcname FROM pg_tablespace
          WHERE oid = CASE WHEN c.reltablespace <> 0 THEN c.reltablespace
                           WHEN current_setting('default_tablespace') <> '' THEN d.dattablespace
                      END) AS tablespace
  INTO original
  FROM pg_index i
  JOIN pg_class c ON c.oid = i.indexrelid
  JOIN pg_database d ON d.datname = current_database()
  JOIN pg_opclass theirs ON theirs.oid = i.indclass[0]
  JOIN pg_amop their_order ON their_order.amopfamily = theirs.opcfamily
  JOIN pg_amop our_order ON our_order.amopopr = their_order.amopopr
  JOIN pg_opclass ours ON ours.opcfamily = our_order.amopfamily
  JOIN pg_am am ON am.oid = ours.opcmethod
  WHERE i.indexrelid = index AND am.amname = 'gpuivfpq';
  IF NOT FOUND THEN
    RETURN NULL;
  END IF;

  -- PostgreSQL qualifies each name that would mean something else under the current path.
  PERFORM set_config('search_path', search_path, true);
  key := pg_catalog.pg_get_indexdef(index::pg_catalog.oid, 1, false);
  predicate := pg_catalog.pg_get_expr(original.indpred, original.indrelid);
  PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);

  RETURN concat_ws(' ', format('USING gpuivfpq (%s %s)', key, original.operator_class),
                   'TABLESPACE ' || quote_ident(original.tablespace), 'WHERE ' || predicate);
END
$$;

-- Takes ACCESS EXCLUSIVE on a table and its partitions. Every query queues behind such a request, so
-- it is withdrawn after a moment and made again later, unless the caller has set a lock_timeout.
CREATE PROCEDURE gpuivfpq_lock_partitions(parent regclass)
  LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  callers_timeout CONSTANT text := current_setting('lock_timeout');
  retries CONSTANT boolean := callers_timeout = '0';
  announced boolean := false;
BEGIN
  LOOP
    BEGIN
      -- This mode holds up no query, so it can wait long enough for autovacuum to be cancelled.
      EXECUTE format('LOCK TABLE %s IN SHARE UPDATE EXCLUSIVE MODE', parent);
      IF retries THEN
        SET LOCAL lock_timeout = '100ms';
      END IF;
      EXECUTE format('LOCK TABLE %s IN ACCESS EXCLUSIVE MODE', parent);
      PERFORM set_config('lock_timeout', callers_timeout, true);
      RETURN;
    -- A deadlock is not retried: a concurrent build may be waiting for this whole transaction.
    EXCEPTION WHEN lock_not_available THEN
      IF NOT retries THEN
        RAISE;
      END IF;
    END;
    IF NOT announced THEN
      RAISE NOTICE 'waiting for the transactions that use table %', parent
        USING HINT = 'If they never leave a gap, set lock_timeout to a pause that you can accept.';
      announced := true;
    END IF;
    PERFORM pg_sleep(1);
  END LOOP;
END
$$;

-- Step 2.
CREATE PROCEDURE gpuivfpq_swap_index(index regclass)
  LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET default_tablespace = '' AS $$
DECLARE
  home CONSTANT regnamespace := extnamespace FROM pg_extension WHERE extname = 'gpuivfpq_vector';
  root record;
  part record;
  definition text;
  replacement regclass;
  replacements regclass[] := '{}';
  child regclass;
BEGIN
  SELECT c.relkind = 'I' AS partitioned, i.indrelid INTO root
  FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid JOIN pg_am am ON am.oid = c.relam
  WHERE c.oid = index AND am.amname IN ('hnsw', 'ivfflat') AND NOT c.relispartition;
  IF NOT FOUND THEN
    RAISE EXCEPTION '% is not an HNSW or IVFFlat index that can be replaced', index
      USING ERRCODE = 'wrong_object_type';
  END IF;
  IF root.partitioned THEN
    EXECUTE format('CALL %s.gpuivfpq_lock_partitions($1)', home) USING root.indrelid::regclass;
    -- pg_partition_tree reads the latest catalog. Above READ COMMITTED, the queries below read it as
    -- it was before the wait for the lock, and would leave a newer partition with no index.
    PERFORM FROM unnest(ARRAY[root.indrelid::regclass, index]) top, pg_partition_tree(top) tree
    WHERE tree.level > 0 AND NOT EXISTS (
      SELECT FROM pg_inherits WHERE inhrelid = tree.relid AND inhparent = tree.parentrelid);
    IF FOUND THEN
      RAISE EXCEPTION 'index % is kept, because its partitions have changed meanwhile', index
        USING ERRCODE = 'serialization_failure',
              HINT = 'Run the commands of gpuivfpq_replace_commands() again.';
    END IF;
  END IF;

  FOR part IN
    SELECT c.oid, c.relnamespace::regnamespace AS schema, c.relname AS name, c.relkind,
           i.indrelid::regclass AS table, i.indisvalid, obj_description(c.oid, 'pg_class') AS comment
    FROM (SELECT relid, level FROM pg_partition_tree(index) UNION SELECT index, 0) tree
    JOIN pg_class c ON c.oid = tree.relid JOIN pg_index i ON i.indexrelid = c.oid
    ORDER BY tree.level DESC
  LOOP
    EXECUTE format('ALTER INDEX %s RENAME TO %I', part.oid::regclass,
                   format('gpuivfpq_old_%s_%s', part.oid, part.name)::name);
    IF part.relkind = 'i' THEN
      -- The rename comes before the check, since its lock keeps the index from being dropped.
      replacement := to_regclass(format('%s.gpuivfpq_new_%s', part.schema, part.oid));
      IF replacement IS NOT NULL THEN
        EXECUTE format('ALTER INDEX %s RENAME TO %I', replacement, part.name);
      END IF;
      PERFORM FROM pg_index WHERE indexrelid = replacement AND indrelid = part.table AND indisvalid;
      IF NOT FOUND THEN
        RAISE EXCEPTION 'index %.% is kept, because its replacement was not built',
          part.schema, quote_ident(part.name)
          USING ERRCODE = 'object_not_in_prerequisite_state',
                HINT = 'Run the commands of gpuivfpq_replace_commands() again.';
      END IF;
    ELSE
      EXECUTE format('SELECT %s.gpuivfpq_replacement_definition($1, $2)', home) INTO definition
        USING part.oid::regclass, current_setting('search_path');
      -- An index ON ONLY a table that has a foreign partition never becomes valid. Without ONLY,
      -- PostgreSQL attaches the other partitions' indexes itself.
      PERFORM FROM pg_inherits JOIN pg_foreign_table ON ftrelid = inhrelid
      WHERE inhparent = part.table AND part.indisvalid;
      EXECUTE format('CREATE INDEX %I ON %s %s %s', part.name,
                     CASE WHEN NOT FOUND THEN 'ONLY' END, part.table, definition);
      replacement := format('%s.%I', part.schema, part.name)::regclass;
      -- It takes the oldest index that matches, and nothing can detach that again.
      SELECT inhrelid INTO child FROM pg_inherits
      WHERE inhparent = replacement AND inhrelid <> ALL (replacements);
      IF FOUND THEN
        RAISE EXCEPTION 'index %.% is kept, because index % is in the way',
          part.schema, quote_ident(part.name), child
          USING ERRCODE = 'object_not_in_prerequisite_state',
                DETAIL = 'PostgreSQL would attach it in place of its partition''s replacement.',
                HINT = 'Drop it, and run the commands of gpuivfpq_replace_commands() again.';
      END IF;
      FOR child IN
        SELECT indexrelid FROM pg_inherits JOIN pg_index ON indrelid = inhrelid
        WHERE inhparent = part.table AND indexrelid = ANY (replacements)
      LOOP
        EXECUTE format('ALTER INDEX %s ATTACH PARTITION %s', replacement, child);
      END LOOP;
    END IF;
    EXECUTE format('COMMENT ON INDEX %s IS %L', replacement, part.comment);
    replacements := replacements || replacement;
  END LOOP;

  IF root.partitioned THEN
    EXECUTE format('DROP INDEX %s', index);
  END IF;
END
$$;

-- A SET clause would hide the caller's search_path, under which the commands will run. So the
-- function changes the path itself, and qualifies the names that it uses before that.
CREATE FUNCTION gpuivfpq_replace_commands(index regclass DEFAULT NULL) RETURNS SETOF text
  LANGUAGE plpgsql AS $$
DECLARE
  callers_path CONSTANT pg_catalog.text := pg_catalog.current_setting('search_path');
  home pg_catalog.regnamespace;
  root pg_catalog.record;
  part pg_catalog.record;
  definition pg_catalog.text;
BEGIN
  PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
  home := extnamespace FROM pg_extension WHERE extname = 'gpuivfpq_vector';

  IF index IS NOT NULL THEN
    SELECT am.amname, c.relowner, c.relispartition INTO root
    FROM pg_class c JOIN pg_am am ON am.oid = c.relam
    WHERE c.oid = index AND am.amname IN ('hnsw', 'ivfflat', 'gpuivfpq');
    IF NOT FOUND THEN
      RAISE EXCEPTION '% is not an HNSW or IVFFlat index', index USING ERRCODE = 'wrong_object_type';
    ELSIF NOT pg_has_role(root.relowner, 'USAGE') THEN
      RAISE EXCEPTION 'must be owner of index %', index USING ERRCODE = 'insufficient_privilege';
    ELSIF root.amname = 'gpuivfpq' THEN
      RAISE NOTICE 'index % already uses gpuivfpq', index;
    ELSIF root.relispartition THEN
      RAISE EXCEPTION 'index % is part of a partitioned index', index
        USING ERRCODE = 'wrong_object_type', HINT = format('Replace %s.', pg_partition_root(index));
    END IF;
  END IF;

  FOR root IN
    SELECT c.oid::regclass AS index, c.relnamespace::regnamespace AS schema, c.relname AS name,
           c.relkind, i.indisvalid, class.opcname, successor.oid IS NOT NULL AS swapped,
           c.relowner::regrole AS owner
    FROM pg_index i
    JOIN pg_class c ON c.oid = i.indexrelid
    JOIN pg_am am ON am.oid = c.relam
    JOIN pg_opclass class ON class.oid = i.indclass[0]
    -- The index that took this one's name, if an earlier run got as far as step 2.
    LEFT JOIN LATERAL (
      SELECT sibling.oid
      FROM pg_index s JOIN pg_class sibling ON sibling.oid = s.indexrelid
      WHERE s.indrelid = i.indrelid AND s.indisvalid
        AND sibling.relam = (SELECT oid FROM pg_am WHERE amname = 'gpuivfpq')
        AND c.relname = (substring(c.relname, '^gpuivfpq_old_[0-9]+_') || sibling.relname)::name
      ORDER BY sibling.oid = index DESC LIMIT 1) successor ON true
    WHERE am.amname IN ('hnsw', 'ivfflat') AND NOT c.relispartition
      AND NOT pg_is_other_temp_schema(c.relnamespace)
      AND (index IS NULL OR index IN (c.oid, successor.oid))
    ORDER BY c.oid
  LOOP
    IF NOT pg_has_role(root.owner, 'USAGE') THEN
      RAISE NOTICE 'index % is left as it is, because it belongs to %', root.index, root.owner;
      CONTINUE;
    ELSIF root.swapped THEN
      RETURN NEXT format('DROP INDEX CONCURRENTLY IF EXISTS %s;', root.index);
      CONTINUE;
    END IF;
    EXECUTE format('SELECT %s.gpuivfpq_replacement_definition($1, $2)', home) INTO definition
      USING root.index, callers_path;
    IF definition IS NULL THEN
      RAISE NOTICE 'index % is left as it is, because gpuivfpq has no operator class like %',
        root.index, root.opcname;
      CONTINUE;
    ELSIF index IS NULL AND NOT root.indisvalid THEN
      -- It may be the remains of a failed REINDEX, or another session may still be building it.
      RAISE NOTICE 'index % is left as it is, because it is invalid', root.index
        USING HINT = 'To replace it all the same, pass it to gpuivfpq_replace_commands().';
      CONTINUE;
    END IF;

    FOR part IN
      SELECT c.oid, c.relnamespace::regnamespace AS schema, i.indrelid::regclass AS table,
             built.indisvalid AS built
      FROM (SELECT relid FROM pg_partition_tree(root.index) UNION SELECT root.index) tree
      JOIN pg_class c ON c.oid = tree.relid JOIN pg_index i ON i.indexrelid = c.oid
      LEFT JOIN (pg_index built JOIN pg_class b ON b.oid = built.indexrelid)
        ON built.indrelid = i.indrelid AND b.relname = 'gpuivfpq_new_' || c.oid
      WHERE c.relkind = 'i' AND built.indisvalid IS NOT TRUE
      ORDER BY c.oid
    LOOP
      IF NOT part.built THEN  -- A build failed, and left an invalid index.
        RETURN NEXT format('DROP INDEX CONCURRENTLY IF EXISTS %s.gpuivfpq_new_%s;',
                           part.schema, part.oid);
      END IF;
      EXECUTE format('SELECT %s.gpuivfpq_replacement_definition($1, $2)', home) INTO definition
        USING part.oid::regclass, callers_path;
      RETURN NEXT format('CREATE INDEX CONCURRENTLY gpuivfpq_new_%s ON %s %s;',
                         part.oid, part.table, definition);
    END LOOP;
    RETURN NEXT format('CALL %s.gpuivfpq_swap_index(%L::pg_catalog.regclass);', home, root.index);
    IF root.relkind = 'i' THEN
      RETURN NEXT format('DROP INDEX CONCURRENTLY IF EXISTS %s.%I;', root.schema,
                         format('gpuivfpq_old_%s_%s', root.index::oid, root.name)::name);
    END IF;
  END LOOP;

  -- These are not dropped, since one may be all that the table has left.
  FOR part IN
    SELECT c.oid::regclass AS index FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
    WHERE index IS NULL AND c.relname ~ '^gpuivfpq_new_[0-9]+$' AND pg_has_role(c.relowner, 'USAGE')
      AND NOT EXISTS (SELECT FROM pg_index original WHERE original.indrelid = i.indrelid
                        AND c.relname = 'gpuivfpq_new_' || original.indexrelid)
  LOOP
    RAISE NOTICE 'index % was built to replace an index that no longer exists', part.index
      USING HINT = 'Drop it, or rename it.';
  END LOOP;

  PERFORM set_config('search_path', callers_path, true);
END
$$;
