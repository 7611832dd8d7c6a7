"""What an ordinary role cannot see, change, or take from others."""

import psycopg
import pytest
from support import (
    ROWS,
    answered_by,
    assert_exact,
    build,
    create_items,
    in_background,
    insert,
    paused,
    prepare_database,
    prewarm,
    search,
    statistics,
    table_scan,
    wait_until,
    wait_until_queued,
    worker_pid,
)

from scripts.cluster import scalar

pytestmark = pytest.mark.usefixtures("worker_pass")

SETTINGS = {"gpuivfpq.gpu_memory": "100MB"}
RESERVED = {
    "gpuivfpq.gpu": "7",
    "gpuivfpq.gpu_memory": "1",
    "gpuivfpq.host_memory": "1",
    "gpuivfpq.watch_share": "1",
    "gpuivfpq.shared_quantizers": "1",
    "gpuivfpq.debug_simulate_gpu": None,  # The opposite of the run's.
}
SLOTS = 128  # Small messages have twice this many slots, and can hold this many during other work.
LOAD_LIBRARY = "SELECT '{0}'::real[] <-> '{0}'::real[]"
ROW_FUNCTIONS = (
    "gpuivfpq_search('items_index', vector_for(1), 10)",
    "gpuivfpq_recall('items_index')",
    "gpuivfpq_recall('items_index', vector_for(1))",
)
OWNER_FUNCTIONS = ("gpuivfpq_check('items_index')", "gpuivfpq_train('items_index')")
DISTANCE_QUERIES = (
    "SELECT id FROM items ORDER BY embedding <-> vector_for(1) LIMIT 1",
    "SELECT id FROM items WHERE embedding <-> vector_for(1) < 1",
    "SELECT id FROM items WHERE embedding <<->> (vector_for(1), 1, false)::gpuivfpq_real_ball",
)


@pytest.fixture(scope="module", autouse=True)
def role(cluster):
    with cluster.connect() as connection:
        connection.execute("CREATE ROLE ordinary LOGIN; GRANT CREATE ON SCHEMA public TO ordinary")
        connection.execute("CREATE ROLE monitor LOGIN IN ROLE pg_monitor")
        connection.execute("CREATE DATABASE owned OWNER ordinary")


@pytest.fixture
def ordinary(cluster, connection):
    """A connection of that role, which has yet to load the library."""
    with cluster.connect(user="ordinary") as ordinary:
        yield ordinary


@pytest.fixture
def monitor(cluster, connection):
    with cluster.connect(user="monitor") as monitor:
        yield monitor


def assert_refused(connection, statement, message="permission denied|must be owner"):
    with pytest.raises(psycopg.Error, match=message):
        connection.execute(statement)


# Statistics.


def test_statistics_show_nothing_of_another_database_or_a_template_copy(cluster, connection):
    connection.execute("CREATE DATABASE original")
    with cluster.connect("original") as original:
        prepare_database(original)
        create_items(original)
    connection.execute("CREATE DATABASE copy TEMPLATE original")
    with cluster.connect("original") as original:
        create_items(original, "secrets")
        for table in ("items", "secrets"):
            assert_exact(original, table=table)
            assert statistics(original, table).gpu_bytes > 0
        oids = dict(original.execute("SELECT index_name, indexrelid FROM gpuivfpq_stats"))

    for database, listed in (("postgres", []), ("copy", [(oids["items_index"],)])):
        with cluster.connect(database, "ordinary") as ordinary:
            assert ordinary.execute("SELECT indexrelid FROM gpuivfpq_stats").fetchall() == listed
            for oid in oids.values():
                counts = ordinary.execute(f"SELECT * FROM gpuivfpq_index_statistics({oid})")
                assert counts.fetchone() == (0, 0, 0, 0, None)


def test_reset_is_for_superusers_unless_granted(connection, ordinary, monitor):
    reset = "SELECT gpuivfpq_stats_reset()"
    create_items(connection)
    search(connection, 1)
    for client in (ordinary, monitor):
        assert_refused(client, reset, "permission denied for function")
    assert statistics(connection).gpu_scans == 1
    with connection.transaction(force_rollback=True):
        connection.execute("GRANT EXECUTE ON FUNCTION gpuivfpq_stats_reset TO ordinary")
        connection.execute(f"SET LOCAL ROLE ordinary; {reset}")
    assert statistics(connection).gpu_scans == 0


# Monitoring.


@pytest.fixture
def hidden_index(connection, cleanup):
    """The OID of an index in a closed schema. Its expression and predicate tell when they run."""
    connection.execute("CREATE SCHEMA vault; SET search_path = vault, public")
    cleanup.callback(connection.execute, "DROP SCHEMA vault CASCADE")
    connection.execute(
        "CREATE FUNCTION loud(n integer) RETURNS integer IMMUTABLE LANGUAGE plpgsql "
        "AS $$BEGIN RAISE WARNING 'runs'; RETURN n; END$$; "
        "CREATE TABLE items (id integer, embedding real[])"
    )
    insert(connection, 0, ROWS)
    build(
        connection,
        "CREATE INDEX items_index ON items USING gpuivfpq ((embedding[1:vault.loud(16)])) "
        "WHERE id >= vault.loud(0)",
    )
    return scalar(connection, "SELECT 'items_index'::regclass::oid")


def test_monitor_inspects_an_index_and_runs_none_of_its_code(connection, monitor, hidden_index):
    prewarm(connection)
    notices = []
    monitor.add_notice_handler(notices.append)
    query = "SELECT * FROM gpuivfpq_stats, gpuivfpq_info(indexrelid) WHERE indexrelid = %s"
    with monitor.transaction():
        (row,) = monitor.execute(query, [hidden_index]).fetchall()
        assert ROWS in row
        assert row == connection.execute(query, [hidden_index]).fetchone()
        # It has kept no lock.
        connection.execute("BEGIN; SET LOCAL lock_timeout = 1; TRUNCATE items; ROLLBACK")
    assert not notices


def test_monitor_may_call_nothing_else(connection, monitor, hidden_index):
    others = (
        "gpuivfpq_prewarm('items_index')",
        "gpuivfpq_search('items_index', vector_for(1), 10, true)",
    )
    for refusal in ("permission denied for schema", "permission denied for table|must be owner"):
        for call in ROW_FUNCTIONS + OWNER_FUNCTIONS + others:
            call = call.replace("'items_index'", f"{hidden_index}::regclass")
            assert_refused(monitor, f"SELECT {call}", refusal)
        connection.execute("GRANT USAGE ON SCHEMA vault TO monitor")


def test_info_goes_with_the_role_that_may_lock_tables(connection, hidden_index):
    info = f"SELECT rows FROM gpuivfpq_info({hidden_index})"
    connection.execute("SET ROLE pg_stat_scan_tables")
    assert scalar(connection, info) == ROWS
    connection.execute("SET ROLE pg_read_all_stats")
    assert_refused(connection, info)
    connection.execute("RESET ROLE")


# Settings.


def reserved_settings(connection):
    connection.execute(LOAD_LIBRARY)
    return {name: scalar(connection, "SELECT current_setting(%s)", name) for name in RESERVED}


@pytest.fixture
def wishes(connection):
    """Another value than the server's, for each of the administrator's settings."""
    simulated = reserved_settings(connection)["gpuivfpq.debug_simulate_gpu"]
    return {**RESERVED, "gpuivfpq.debug_simulate_gpu": "off" if simulated == "on" else "on"}


def test_reserved_settings_are_those_of_the_configuration_file(connection):
    connection.execute("LOAD 'gpuivfpq'")
    query = "SELECT name FROM pg_settings WHERE name ^@ 'gpuivfpq.' AND context = 'sighup'"
    names = {name for (name,) in connection.execute(query)}
    of_test_builds = {"gpuivfpq.debug_fault", "gpuivfpq.debug_faulty_gpu"}
    assert names - of_test_builds == set(RESERVED)


@pytest.mark.parametrize("loaded", [False, True])
def test_role_cannot_store_a_reserved_setting(ordinary, wishes, loaded):
    if loaded:
        reserved_settings(ordinary)
    for name, value in wishes.items():
        for target in ("ROLE ordinary", "DATABASE owned", "SYSTEM"):
            statement = f"ALTER {target} SET {name} = {value}"
            assert_refused(ordinary, statement, "permission denied|cannot be changed now")


def test_set_is_undone_when_the_library_loads_and_refused_after(connection, ordinary, wishes):
    for name, value in wishes.items():
        ordinary.execute(f"SET {name} = {value}")
    assert reserved_settings(ordinary) == reserved_settings(connection)
    for name, value in wishes.items():
        assert_refused(ordinary, f"SET {name} = {value}", "cannot be changed now")


def test_library_is_refused_to_a_connection_whose_options_hide_a_reserved_setting(cluster, wishes):
    conninfo = cluster.conninfo(user="ordinary")
    for name, value in wishes.items():
        with psycopg.connect(conninfo, options=f"-c {name}={value}", autocommit=True) as ordinary:
            for attempt in ("", "", f"RESET {name}; ", f"SET {name} = {value}; "):
                assert_refused(ordinary, attempt + LOAD_LIBRARY, "a connection's options")


def test_only_a_role_with_the_right_opens_a_context_of_its_own(cluster, connection, ordinary):
    def holds_its_own_copy(table):
        assert_exact(ordinary, table=table)
        # The administrator's connection sees only what the worker holds.
        return statistics(ordinary, table).gpu_bytes > statistics(connection, table).gpu_bytes

    # A value that is set before the library loads is dropped then.
    ordinary.execute("SET gpuivfpq.shared_worker = off")
    create_items(ordinary)
    create_items(ordinary, "scratch", "TEMPORARY")
    assert_refused(ordinary, "SET gpuivfpq.shared_worker = off", "permission denied")
    assert not holds_its_own_copy("items")
    assert not holds_its_own_copy("scratch")
    options = "-c gpuivfpq.shared_worker=off"
    with psycopg.connect(cluster.conninfo(user="ordinary"), options=options) as other:
        other.execute(LOAD_LIBRARY)
        assert scalar(other, "SHOW gpuivfpq.shared_worker") == "on"

    connection.execute("GRANT SET ON PARAMETER gpuivfpq.shared_worker TO ordinary")
    try:
        assert holds_its_own_copy("scratch")
        ordinary.execute("SET gpuivfpq.shared_worker = off")
        assert holds_its_own_copy("items")
    finally:
        connection.execute("REVOKE SET ON PARAMETER gpuivfpq.shared_worker FROM ordinary")


# The shared worker.


def test_others_are_served_during_a_huge_search(connection, ordinary):
    create_items(connection)
    connection.execute("GRANT SELECT ON items TO ordinary")
    prewarm(connection)
    ordinary.execute("SET statement_timeout = 0")
    queries = "array_fill(0::real, '{100000,16}')"
    for function in ("gpuivfpq_search", "gpuivfpq_recall"):
        statement = f"SELECT {function}('items_index', {queries}, {ROWS})"
        with paused(worker_pid(connection)):
            searching = in_background(ordinary.execute, statement)
            wait_until_queued(connection, [ordinary])
        try:
            assert_exact(connection)
        finally:
            ordinary.cancel()
        with pytest.raises(psycopg.errors.QueryCanceled):
            searching.result()


def test_open_cursors_hold_no_slot_of_the_queue(connection, ordinary):
    create_items(connection)
    connection.execute("GRANT SELECT ON items TO ordinary")
    with answered_by("gpu", connection), ordinary.transaction():
        for near in range(2 * SLOTS):
            ordinary.execute(
                f"DECLARE near_{near} CURSOR FOR "
                f"SELECT id FROM items ORDER BY embedding <-> vector_for({near})"
            )
            assert scalar(ordinary, f"FETCH near_{near}") == near
        assert_exact(connection)


def test_searches_nested_in_an_index_expression_leave_slots_for_others(connection, ordinary):
    """A search reads rows while its next message has a slot, and each such read searches again."""
    create_items(connection)
    ordinary.execute(
        f"""
        SET test.depth = -1; SET gpuivfpq.target_recall = 0.5;
        CREATE FUNCTION nested(v real[]) RETURNS real[] IMMUTABLE LANGUAGE plpgsql AS $$
        DECLARE
          depth integer := current_setting('test.depth');
        BEGIN
          IF depth = {SLOTS + 1} THEN
            PERFORM pg_advisory_lock(1);
          ELSIF depth >= 0 THEN
            PERFORM set_config('test.depth', (depth + 1)::text, true);
            PERFORM public.gpuivfpq_search(
              'public.own_index', array_fill(0::real, '{{128,16}}'), 1);
          END IF;
          RETURN v;
        END $$;
        CREATE TABLE own (id integer, embedding real[])
        """
    )
    insert(ordinary, 0, ROWS, "own")
    build(ordinary, "CREATE INDEX own_index ON own USING gpuivfpq (nested(embedding))")
    connection.execute("SELECT pg_advisory_lock(1)")
    nesting = in_background(ordinary.execute, "SET test.depth = 0; SELECT nested('{0}')")
    try:
        waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
        wait_until(lambda: nesting.done() or scalar(connection, waiting), "it is nested")
        assert_exact(connection)
    finally:
        ordinary.cancel()
    with pytest.raises(psycopg.errors.QueryCanceled):
        nesting.result()


# Rows.


@pytest.mark.parametrize("columns", [None, "id", "id, ctid"])
def test_role_that_may_not_read_the_vector_gets_no_distance(connection, ordinary, columns):
    create_items(connection)
    if columns:
        connection.execute(f"GRANT SELECT ({columns}) ON items TO ordinary")
    connection.execute("GRANT INSERT, UPDATE, DELETE, REFERENCES ON items TO ordinary")
    for call in ROW_FUNCTIONS + OWNER_FUNCTIONS:
        assert_refused(ordinary, f"SELECT {call}")
    for query in DISTANCE_QUERIES:
        assert_refused(ordinary, query)


def test_functions_need_usage_on_the_schema(connection, ordinary, cleanup):
    connection.execute("CREATE SCHEMA vault; SET search_path = vault, public")
    cleanup.callback(connection.execute, "DROP SCHEMA vault CASCADE")
    create_items(connection)
    connection.execute("ALTER TABLE items OWNER TO ordinary")
    oid = scalar(connection, "SELECT 'items_index'::regclass::oid")
    others = ("gpuivfpq_info('items_index')", "gpuivfpq_prewarm('items_index')")
    calls = [
        "SELECT " + call.replace("'items_index'", f"{oid}::regclass")
        for call in ROW_FUNCTIONS + OWNER_FUNCTIONS + others
    ]
    for call in calls:
        assert_refused(ordinary, call, "permission denied for schema vault")
    connection.execute("GRANT USAGE ON SCHEMA vault TO ordinary")
    for call in calls:
        ordinary.execute(call)


def test_search_needs_every_column_of_an_expression(connection, ordinary):
    connection.execute(
        "CREATE TABLE items (shown real, hidden real); INSERT INTO items VALUES (3, 4); "
        "CREATE INDEX items_index ON items USING gpuivfpq ((ARRAY[shown, hidden])); "
        "GRANT SELECT (ctid, shown) ON items TO ordinary"
    )
    query = "SELECT distance FROM gpuivfpq_search('items_index', '{0,0}'::real[], 1)"
    assert_refused(ordinary, query)
    connection.execute("GRANT SELECT (hidden) ON items TO ordinary")
    assert scalar(ordinary, query) == 5


def assert_sees_only_its_share(ordinary, source):
    """The share is every tenth row. A cheap function is offered each row as early as can be."""
    offered = []
    ordinary.add_notice_handler(lambda notice: offered.append(int(notice.message_primary)))
    ordinary.execute(
        "CREATE FUNCTION pg_temp.spy(id integer) RETURNS boolean COST 0.0001 LANGUAGE plpgsql "
        "AS $$BEGIN RAISE NOTICE '%', id; RETURN true; END$$"
    )
    spied = f"{source} WHERE pg_temp.spy(id)"
    with answered_by("gpu", ordinary):
        found = search(ordinary, 1, 20, spied)
    assert len(found) == 20
    assert found == table_scan(ordinary, 1, 20, source)
    for near, expected in ((1, []), (10, [(10,)])):
        within = f"SELECT id FROM {spied} AND embedding <-> vector_for({near}) < 0.01"
        assert ordinary.execute(within).fetchall() == expected
    assert {id % 10 for id in offered} == {0}


@pytest.mark.parametrize("access", ["GRANT SELECT ON items TO", "ALTER TABLE items OWNER TO"])
def test_row_security_holds_for_a_reader_and_a_forced_owner(connection, ordinary, access):
    create_items(connection)
    connection.execute(
        f"{access} ordinary; CREATE POLICY share ON items USING (id % 10 = 0); "
        "ALTER TABLE items ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY"
    )
    assert_sees_only_its_share(ordinary, "items")
    for row_security in ("on", "off"):
        ordinary.execute(f"SET row_security = {row_security}")
        for call in ROW_FUNCTIONS:
            assert_refused(ordinary, f"SELECT {call}", "cannot apply the row security")


def test_policy_on_a_parent_is_not_bypassed_through_its_partition(connection, ordinary, cleanup):
    create_items(connection)
    cleanup.callback(connection.execute, "DROP TABLE parent")
    connection.execute(
        "CREATE TABLE parent (LIKE items) PARTITION BY RANGE (id); "
        "ALTER TABLE parent ATTACH PARTITION items DEFAULT; "
        "CREATE INDEX parent_index ON ONLY parent USING gpuivfpq (embedding); "
        "ALTER INDEX parent_index ATTACH PARTITION items_index; "
        "GRANT SELECT ON parent TO ordinary; CREATE POLICY share ON parent USING (id % 10 = 0); "
        "ALTER TABLE parent ENABLE ROW LEVEL SECURITY"
    )
    assert_sees_only_its_share(ordinary, "parent")
    for call in ROW_FUNCTIONS + OWNER_FUNCTIONS:
        assert_refused(ordinary, f"SELECT {call}")
        parents = call.replace("items", "parent")
        assert_refused(ordinary, f"SELECT {parents}", "cannot apply the row security|must be owner")


def test_view_gives_its_rows_and_no_right_to_the_index(connection, ordinary, cleanup):
    create_items(connection)
    cleanup.callback(connection.execute, "DROP VIEW share, found")
    connection.execute(
        "CREATE VIEW share WITH (security_barrier) AS "
        "  SELECT * FROM items WHERE id % 10 = 0 ORDER BY embedding <-> vector_for(1); "
        f"CREATE VIEW found AS SELECT * FROM {ROW_FUNCTIONS[0]}; "
        "GRANT SELECT ON share, found TO ordinary"
    )
    assert_sees_only_its_share(ordinary, "share")
    assert_refused(ordinary, "TABLE found")
    for call in ROW_FUNCTIONS + OWNER_FUNCTIONS:
        assert_refused(ordinary, f"SELECT {call}")


def test_prepared_search_ends_with_its_grant(connection, ordinary):
    create_items(connection)
    connection.execute("GRANT SELECT ON items TO ordinary")
    ordinary.execute(f"PREPARE nearest AS SELECT count(*) FROM {ROW_FUNCTIONS[0]}")
    assert scalar(ordinary, "EXECUTE nearest") == 10
    connection.execute("REVOKE SELECT ON items FROM ordinary")
    assert_refused(ordinary, "EXECUTE nearest")
