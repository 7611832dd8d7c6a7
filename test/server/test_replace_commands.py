"""gpuivfpq_replace_commands(), whose commands psql runs one by one, even after an error."""

from contextlib import suppress

import psycopg
import pytest
from applications import new_database, replace_indexes
from psycopg import sql
from support import Load, in_background, wait_until

from scripts.cluster import scalar

pytestmark = pytest.mark.usefixtures("pgvector", "worker_pass")

SETTINGS = {"gpuivfpq.device": "cpu", "allow_in_place_tablespaces": "on"}

COLUMNS = "(id integer, embedding vector(3), kind varchar)"
ROWS = "SELECT id, ARRAY[sin(id), cos(id), 1], chr(97 + id % 3) FROM generate_series(0, 59) id"
PLAIN = f"CREATE TABLE items {COLUMNS}; INSERT INTO items {ROWS};"
PARTITIONED = f"""
    CREATE SCHEMA archive;
    CREATE TABLE items {COLUMNS} PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (40) PARTITION BY HASH (id);
    CREATE TABLE low_0 PARTITION OF low FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE archive.low_1 PARTITION OF low FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    CREATE TABLE high (kind varchar, embedding vector(3), id integer);
    ALTER TABLE items ATTACH PARTITION high FOR VALUES FROM (40) TO (1000000);
    CREATE TABLE childless PARTITION OF items FOR VALUES FROM (-9) TO (0) PARTITION BY HASH (id);
    INSERT INTO items {ROWS};
"""
HNSW = "CREATE INDEX nearest ON items USING hnsw (embedding vector_cosine_ops)"
SEARCH = "SELECT id FROM items ORDER BY embedding <=> '[1,2,3]' LIMIT 5"

either_table = pytest.mark.parametrize("table", [PLAIN, PARTITIONED], ids=["plain", "partitioned"])


@pytest.fixture
def database(cluster):
    with new_database(cluster) as connection:
        connection.execute("CREATE EXTENSION gpuivfpq_vector CASCADE")
        yield connection


def indexes(database):
    """For each index's name, its access method and all that a replacement should keep."""
    rows = database.execute("""
        SELECT c.oid::regclass::text, amname, indisvalid, indrelid, opcname, reltablespace,
               relowner, pg_get_indexdef(c.oid, 1, false), pg_get_expr(indpred, indrelid),
               obj_description(c.oid, 'pg_class'),
               (SELECT inhparent::regclass::text FROM pg_inherits WHERE inhrelid = c.oid)
        FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am am ON am.oid = relam
        JOIN pg_opclass class ON class.oid = indclass[0] WHERE amname <> 'btree'
    """)
    return {name: tuple(rest) for name, *rest in rows}


def replaced(before):
    return {name: ("gpuivfpq", True, *rest) for name, (_, _, *rest) in before.items()}


def methods(database):
    return {name: method for name, (method, *_) in indexes(database).items()}


def commands(database, index=None):
    rows = database.execute("SELECT gpuivfpq_replace_commands(%s::regclass)", [index])
    return [command for (command,) in rows]


def assert_all_are_replaced(cluster, database, **options):
    before = indexes(database)
    assert {method for method, *_ in before.values()} & {"hnsw", "ivfflat"}
    assert replace_indexes(cluster, **options) == ""
    assert indexes(database) == replaced(before)


def wait_until_blocked(database, commands):
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query ~ %s"
    wait_until(lambda: scalar(database, waiting, f"^({commands})"), f"{commands} waits for a lock")


def build_replacements(database):
    """Runs the commands for a partitioned index, except for the last, which it returns."""
    *builds, swap = commands(database)
    for command in builds:
        database.execute(command)
    return swap


# What is replaced.


def test_each_type_and_distance_keeps_its_name_and_definition(cluster, database):
    database.execute(PLAIN + "ALTER TABLE items ADD half halfvec(3) DEFAULT '[1,2,3]'")
    for method in ("hnsw", "ivfflat"):
        for key in ("embedding vector", "half halfvec"):
            for distance in ("l2", "ip", "cosine"):
                database.execute(f"CREATE INDEX ON items USING {method} ({key}_{distance}_ops)")
    database.execute("""
        CREATE INDEX ON items USING ivfflat (embedding) WITH (lists = 3);
        CREATE INDEX ON items USING hnsw ((embedding::halfvec(3)) halfvec_ip_ops) WITH (m = 4);
        CREATE INDEX ON items USING hnsw ((subvector(embedding, 1, 2)::vector(2)) vector_l2_ops)
          WHERE kind LIKE '%s''; \\ :name' AND id > 3;
        CREATE MATERIALIZED VIEW snapshot AS TABLE items;
        CREATE INDEX ON snapshot USING hnsw (embedding vector_l2_ops);
        CREATE DOMAIN direction AS vector;
        CREATE UNLOGGED TABLE scratch (embedding vector(3), typed direction);
        CREATE INDEX ON scratch USING hnsw ((typed::vector(3)) vector_l2_ops);
        CREATE INDEX ON scratch USING hnsw (embedding vector_l2_ops);
    """)
    assert_all_are_replaced(cluster, database)
    assert commands(database) == []


@either_table
def test_a_predicate_that_postgresql_rewrites_still_serves_its_queries(cluster, database, table):
    condition = "WHERE id BETWEEN 1 AND 50 AND kind IN ('a', 'b')"
    database.execute(f"{table} {HNSW} {condition}")
    assert replace_indexes(cluster) == ""
    assert set(methods(database).values()) == {"gpuivfpq"}
    database.execute(SEARCH.replace("ORDER", f"{condition} ORDER"))
    assert scalar(database, "SELECT bool_and(cpu_scans = 1) FROM gpuivfpq_stats")


def test_a_predicates_constants_survive_the_sessions_output_formats(cluster, database):
    database.execute(f"""{PLAIN}
        ALTER TABLE items ADD score float8, ADD made timestamptz;
        {HNSW} WHERE score > '0.30000000000000004'::float8 AND made > '2024-01-02 00:00+00'
    """)
    # India's IST is read back as Israel's before PostgreSQL 18.
    formats = (
        "SET extra_float_digits = 0; SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Kolkata'"
    )
    assert_all_are_replaced(cluster, database, before=formats)


@either_table
def test_odd_names_comments_and_tablespaces_are_kept(cluster, database, table, cleanup):
    database.execute("CREATE TABLESPACE fast LOCATION ''")
    cleanup.callback(database.execute, "DROP TABLESPACE fast")
    cleanup.callback(database.execute, "DROP TABLE items")
    database.execute(table + 'ALTER TABLE items RENAME embedding TO "Order %s"')
    names = ["é" * 31 + "a", "é" * 31 + "b", "select", "A \"b\" 'c' $$ %I \\g ; -- :x\n.y"]
    for number, name in enumerate(names):
        statement = sql.SQL("""
            CREATE INDEX {0} ON items USING hnsw ("Order %s" vector_l2_ops) {2};
            COMMENT ON INDEX {0} IS {1}
        """)
        place = sql.SQL("TABLESPACE fast" if number % 2 else "")
        database.execute(statement.format(sql.Identifier(name), name, place))
    assert_all_are_replaced(cluster, database, before="SET default_tablespace = fast")


def test_a_partitioned_index_is_replaced_at_every_level(cluster, database):
    database.execute(f"""{PARTITIONED} {HNSW};
        ALTER INDEX low_0_embedding_idx RENAME TO renamed;
        COMMENT ON INDEX renamed IS 'a leaf';
        COMMENT ON INDEX low_embedding_idx IS 'a branch';
    """)
    with pytest.raises(psycopg.errors.WrongObjectType, match=r"HINT:  Replace public\.nearest"):
        commands(database, "renamed")
    assert_all_are_replaced(cluster, database, index="'nearest'")
    database.execute("CREATE TABLE later PARTITION OF items DEFAULT")
    assert methods(database)["later_embedding_idx"] == "gpuivfpq"


def test_a_foreign_partition_leaves_the_index_valid_or_names_the_obstacle(cluster, database):
    database.execute(f"""{PARTITIONED}
        CREATE FOREIGN DATA WRAPPER nothing;
        CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing;
        CREATE FOREIGN TABLE remote PARTITION OF items DEFAULT SERVER nowhere;
        {HNSW};
        CREATE INDEX trial ON high USING gpuivfpq (embedding vector_cosine_ops)
    """)
    before = indexes(database)
    assert "index public.trial is in the way" in replace_indexes(cluster)
    assert before.items() <= indexes(database).items()
    database.execute("DROP INDEX trial")
    assert replace_indexes(cluster) == ""
    del before["trial"]
    assert indexes(database) == replaced(before)


def test_a_like_index_of_the_users_own_is_not_touched(cluster, database):
    database.execute(f"""{PARTITIONED} {HNSW};
        CREATE INDEX trial ON high USING gpuivfpq (embedding vector_cosine_ops)
    """)
    assert_all_are_replaced(cluster, database)


def test_an_edited_build_adds_a_filter_column(database):
    database.execute(PLAIN + HNSW)
    for command in commands(database):
        database.execute(command.replace("_ops)", "_ops, id)"))
    assert scalar(database, "SELECT pg_get_indexdef('nearest'::regclass)").endswith(
        "USING gpuivfpq (embedding vector_cosine_ops, id)"
    )


# What is left.


def test_other_types_and_distances_are_left_with_a_notice(cluster, database):
    database.execute(f"""{PLAIN} {HNSW};
        CREATE INDEX l1 ON items USING hnsw (embedding vector_l1_ops);
        CREATE INDEX bits ON items
          USING hnsw ((binary_quantize(embedding)::bit(3)) bit_hamming_ops);
        CREATE INDEX sparse ON items USING hnsw ((embedding::sparsevec(3)) sparsevec_l2_ops);
    """)
    left = {"l1": "vector_l1_ops", "bits": "bit_hamming_ops", "sparse": "sparsevec_l2_ops"}
    assert replace_indexes(cluster).splitlines() == [
        f"NOTICE:  index public.{name} is left as it is, because gpuivfpq has no operator class "
        f"like {operator_class}"
        for name, operator_class in left.items()
    ]
    assert methods(database) == {"nearest": "gpuivfpq", **dict.fromkeys(left, "hnsw")}


def test_only_the_named_index_is_replaced(cluster, database):
    database.execute(f"{PLAIN} {HNSW}; {HNSW.replace('nearest', 'other')}")
    database.execute("CREATE INDEX by_id ON items (id)")
    assert replace_indexes(cluster, "'other'") == ""
    assert "public.other already uses gpuivfpq" in replace_indexes(cluster, "'other'")
    for relation in ("items", "by_id", "1"):
        with pytest.raises(psycopg.errors.WrongObjectType, match="not an HNSW or IVFFlat index"):
            commands(database, relation)
    assert methods(database) == {"nearest": "hnsw", "other": "gpuivfpq"}


def test_an_invalid_index_is_replaced_only_by_name(cluster, database):
    database.execute(PLAIN)
    database.execute("ALTER TABLE items ALTER embedding TYPE vector")
    database.execute("INSERT INTO items VALUES (-1, '[1]')")
    with pytest.raises(psycopg.DataError):
        database.execute(
            "CREATE INDEX CONCURRENTLY nearest ON items "
            "USING hnsw ((embedding::vector(3)) vector_l2_ops)"
        )
    database.execute("DELETE FROM items WHERE id = -1")
    assert "because it is invalid" in replace_indexes(cluster)
    assert_all_are_replaced(cluster, database, index="'nearest'")


def test_a_role_replaces_its_own_indexes_and_no_others(cluster, database, cleanup):
    database.execute("CREATE ROLE app LOGIN")
    cleanup.callback(database.execute, "DROP OWNED BY app; DROP ROLE app")
    database.execute(f"""{PLAIN} {HNSW};
        CREATE SCHEMA app AUTHORIZATION app;
        SET ROLE app;
        {PARTITIONED.replace("CREATE SCHEMA archive;", "").replace("archive.", "")} {HNSW};
        CREATE TEMPORARY TABLE items {COLUMNS}; {HNSW};
        RESET ROLE
    """)
    assert "must be owner of index public.nearest" in replace_indexes(
        cluster, "'public.nearest'", user="app"
    )
    (notice,) = replace_indexes(cluster, user="app").splitlines()
    assert "index public.nearest is left as it is, because it belongs to postgres" in notice
    left = {name for name, method in methods(database).items() if method == "hnsw"}
    assert left == {"public.nearest", "nearest"}  # The second is another session's temporary one.


@either_table
def test_the_search_path_changes_nothing_and_is_not_changed(cluster, database, table):
    database.execute(f"""{table}
        CREATE INDEX nearest ON items USING hnsw ((embedding::vector(3)) vector_l2_ops)
          WHERE lower(kind) = 'a';
        CREATE SCHEMA "Types"; ALTER EXTENSION vector SET SCHEMA "Types";
        CREATE SCHEMA "G P U"; ALTER EXTENSION gpuivfpq_vector SET SCHEMA "G P U";
        CREATE SCHEMA traps;
        CREATE TABLE traps.items (); CREATE TABLE traps.pg_class (); CREATE TABLE traps.nearest ();
    """)
    trap = "LANGUAGE plpgsql IMMUTABLE AS $$BEGIN RAISE 'trapped'; END$$"
    for function in ("lower(text)", "current_setting(text)", "set_config(text, text, boolean)"):
        database.execute(f"CREATE FUNCTION traps.{function} RETURNS text {trap}")
    for name in ("text", "oid", "name"):
        database.execute(f"""
            CREATE FUNCTION traps.equal({name}, {name}) RETURNS boolean {trap};
            CREATE OPERATOR traps.= (LEFTARG = {name}, RIGHTARG = {name}, FUNCTION = traps.equal)
        """)
    for name in ("text", "oid", "regclass", "record", "vector"):
        database.execute(f"CREATE DOMAIN traps.{name} AS integer")
    before = indexes(database)

    with cluster.connect("application") as session:
        session.execute("SET search_path = traps, pg_catalog")
        with session.transaction():
            rows = session.execute('SELECT "G P U".gpuivfpq_replace_commands()').fetchall()
            assert scalar(session, "SHOW search_path") == "traps, pg_catalog"
        for (command,) in rows:
            session.execute(command)
        assert scalar(session, "SHOW search_path") == "traps, pg_catalog"
    assert indexes(database) == replaced(before)


# Failures.


@either_table
def test_a_failed_build_keeps_the_old_index_and_can_be_repeated(cluster, database, table):
    database.execute(f"""{table}
        CREATE FUNCTION fragile(id integer) RETURNS boolean IMMUTABLE LANGUAGE plpgsql
          AS $$BEGIN
            RETURN 1 / (id - coalesce(current_setting('test.bad_row', true), '-1')::int) < 2;
          END$$;
        {HNSW} WHERE fragile(id)
    """)
    before = indexes(database)
    for _ in range(2):
        messages = replace_indexes(cluster, before="SET test.bad_row = 50")
        assert "division by zero" in messages
        assert "is kept, because its replacement was not built" in messages
        assert before.items() <= indexes(database).items()

    assert sum("CREATE INDEX" in command for command in commands(database)) == 1
    assert replace_indexes(cluster) == ""
    assert indexes(database) == replaced(before)


@pytest.mark.parametrize("name", [None, "nearest"])
@either_table
def test_any_commands_may_fail_and_a_second_run_finishes(database, table, name):
    database.execute(table + HNSW)
    before = indexes(database)
    count = len(commands(database))
    for failing in range(1, 2**count):
        for position, command in enumerate(commands(database)):
            if not failing >> position & 1:
                with suppress(psycopg.errors.ObjectNotInPrerequisiteState):
                    database.execute(command)
            now = indexes(database)
            assert {each: now[each] for each in before} in (before, replaced(before))
        for command in commands(database, name):
            database.execute(command)
        assert indexes(database) == replaced(before)
        database.execute(f"DROP INDEX nearest; {HNSW}")


def test_the_old_index_is_not_dropped_if_the_new_one_has_gone(cluster, database):
    database.execute(PLAIN + HNSW)
    for command in commands(database)[:-1]:
        database.execute(command)
    database.execute("DROP INDEX nearest")
    assert_all_are_replaced(cluster, database)


def test_stale_commands_keep_the_index_and_their_spare_build_is_reported(cluster, database):
    database.execute(PLAIN + HNSW)
    build, swap, drop = commands(database)
    assert replace_indexes(cluster) == ""
    database.execute(build)
    with pytest.raises(psycopg.errors.WrongObjectType):
        database.execute(swap)
    database.execute(drop)
    assert "to replace an index that no longer exists" in replace_indexes(cluster)
    assert methods(database)["nearest"] == "gpuivfpq"


def test_a_partition_that_arrives_meanwhile_is_not_left_without_an_index(cluster, database):
    database.execute(PARTITIONED + HNSW)
    swap = build_replacements(database)
    database.execute("CREATE TABLE later PARTITION OF items DEFAULT")
    with pytest.raises(psycopg.Error, match=r"public\.later_embedding_idx is kept"):
        database.execute(swap)
    assert replace_indexes(cluster) == ""
    assert set(methods(database).values()) == {"gpuivfpq"}


def test_a_partition_that_the_swaps_snapshot_misses_keeps_its_index(cluster, database):
    database.execute(PARTITIONED + HNSW)
    swap = build_replacements(database)
    with cluster.connect("application") as session:
        session.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
        database.execute("CREATE TABLE later PARTITION OF items DEFAULT")
        with pytest.raises(psycopg.errors.SerializationFailure):
            session.execute(swap)
        session.execute("ROLLBACK")
    isolation = "SET default_transaction_isolation = serializable"
    before = {name: rest for name, rest in indexes(database).items() if rest[0] == "hnsw"}
    assert replace_indexes(cluster, before=isolation) == ""
    assert indexes(database) == replaced(before)


# Service.


@either_table
def test_searches_and_writes_go_on_while_a_transaction_delays_it(cluster, database, table, cleanup):
    database.execute(table + HNSW)
    before = indexes(database)
    slow, reader, writer = (cleanup.enter_context(cluster.connect("application")) for _ in range(3))

    def search(_):
        assert len(reader.execute(SEARCH).fetchall()) == 5
        plan = str(reader.execute(f"EXPLAIN {SEARCH}").fetchall())
        assert "Index Scan" in plan or "Custom Scan (gpuivfpq" in plan

    # HNSW returns too few rows if its 40 nearest entries are dead, so the writes keep far away.
    def write(number):
        writer.execute(
            f"UPDATE items SET embedding = '[1,1,-{number + 9}]' WHERE id = {number % 20}"
        )

    with Load(search, write) as load:
        with slow.transaction():
            slow.execute("LOCK items IN ACCESS SHARE MODE")
            replacement = in_background(replace_indexes, cluster)
            wait_until_blocked(database, "DROP INDEX|CALL")
            load.advance(20)
            assert not replacement.done()
        assert "ERROR" not in replacement.result()
        load.advance(2)
    assert indexes(database) == replaced(before)
    distance = "embedding <=> '[1,2,3]'"
    # Only the second query reaches the rows that were written.
    for query in (SEARCH, f"SELECT {distance} FROM items ORDER BY {distance} LIMIT 60"):
        exact = query.replace(distance, f"({distance}) + 0")
        assert database.execute(query).fetchall() == database.execute(exact).fetchall()


def test_a_lock_timeout_of_the_users_ends_the_wait_for_a_partitioned_table(cluster, database):
    database.execute(PARTITIONED + HNSW)
    before = indexes(database)
    build_replacements(database)
    with database.transaction():
        database.execute("LOCK high IN ACCESS SHARE MODE")
        assert "lock timeout" in replace_indexes(cluster, before="SET lock_timeout = '10ms'")
    assert before.items() <= indexes(database).items()


def test_a_deadlock_with_a_concurrent_build_ends_one_of_the_two(cluster, database, cleanup):
    database.execute(PARTITIONED + HNSW)
    build_replacements(database)
    writer, builder = (cleanup.enter_context(cluster.connect("application")) for _ in range(2))
    builder.execute("SET deadlock_timeout = '1h'")
    with writer.transaction():
        writer.execute("LOCK high IN ROW EXCLUSIVE MODE")
        build = in_background(builder.execute, "CREATE INDEX CONCURRENTLY ON high (id)")
        wait_until_blocked(database, "CREATE INDEX")
        replacement = in_background(replace_indexes, cluster)
        wait_until_blocked(database, "CALL")
    assert "deadlock detected" in replacement.result()
    build.result()
    assert replace_indexes(cluster) == ""
    assert set(methods(database).values()) == {"gpuivfpq"}
