"""The benchmark reads a table of the user's database, and changes nothing there."""

import json
import subprocess
import sys

import numpy as np
import psycopg
import pytest
from test_own_files import VECTORS, load, ordered

from scripts import REPOSITORY
from scripts.cluster import scalar
from scripts.command_line import UserError

pytestmark = pytest.mark.usefixtures("worker_pass")

SETTINGS = {"gpuivfpq.device": "cpu", "enable_seqscan": "on"}


@pytest.fixture
def read(cluster):
    def read(table, *words, user="postgres"):
        return load("--database", cluster.conninfo(user=user), "--table", table, *words)

    return read


def fill(connection, column_type="real[]", key="PRIMARY KEY", vectors=VECTORS):
    connection.execute(f"CREATE TABLE items (id int {key}, embedding {column_type})")
    with connection.cursor().copy("COPY items FROM STDIN") as copy:
        for number, vector in enumerate(vectors.tolist()):
            copy.write_row((number, vector if "[]" in column_type else str(vector)))


def everything(dataset):
    return ordered(dataset.rows, dataset.queries)


@pytest.mark.parametrize("column_type", ["real[]", "float8[]", "vector", "halfvec(6)"])
def test_each_type_is_read_without_its_nulls(request, connection, read, column_type, capsys):
    if "vec" in column_type:
        request.getfixturevalue("pgvector")
        connection.execute("CREATE EXTENSION IF NOT EXISTS vector")
    fill(connection, column_type)
    connection.execute("UPDATE items SET embedding = NULL WHERE id < 20")
    dataset = read("items", "--metric", "l2")
    assert everything(dataset) == ordered(VECTORS[20:])
    assert dataset.half_precision == column_type.startswith("half")
    assert ": 20 NULL" in capsys.readouterr().out
    assert everything(read("items", "--metric", "l2", "--rows", "40")) == ordered(VECTORS[20:62])


def test_odd_names_stay_names(connection, read):
    fill(connection)
    table, column = '"My Schema"."a.b""; %s {}"', 'Em"b %(x)s {0}'
    connection.execute(
        f"""CREATE SCHEMA "My Schema"; CREATE DOMAIN "My Schema".v AS real[];
        CREATE TABLE {table} ("it's %" text PRIMARY KEY, other real[], "Em""b %(x)s {{0}}"
          "My Schema".v);
        INSERT INTO {table} SELECT id, NULL, embedding FROM items"""
    )
    assert everything(read(table, "--column", column, "--metric", "l2")) == ordered(VECTORS)
    with pytest.raises(UserError, match="choose with --column"):
        read(table, "--metric", "l2")
    with pytest.raises(UserError, match="has no table") as caught:
        read("missing", "--metric", "l2")
    assert table in str(caught.value)
    connection.execute(f"INSERT INTO {table} VALUES ('x', NULL, '{{1,1,1,1,1,NaN}}')")
    with pytest.raises(UserError, match="the row with it's % = 'x'"):
        read(table, "--column", column, "--metric", "l2")


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ("{1,1,1,1,1,NaN}", "has NaN"),
        ("{1,1,NULL,1,1,1}", "has NaN, NULL"),
        ("{0,0,0,0,0,0}", "no cosine distance"),
        ("{1,2}", "has 2 dimensions"),
        ("{}", "an empty or a nested array"),
        ("{{1,1,1},{1,1,1}}", "an empty or a nested array"),
    ],
)
def test_an_invalid_vector_is_named_by_its_key(connection, read, value, problem):
    fill(connection)
    connection.execute("UPDATE items SET embedding = %s WHERE id = 77", [value])
    with pytest.raises(UserError, match=problem) as caught:
        read("items", "--metric", "cosine")
    assert "the row with id = '77'" in str(caught.value)


def test_a_row_with_no_key_is_named_by_its_place(connection, read):
    fill(connection, key="")
    connection.execute("UPDATE items SET embedding[1] = 'Infinity' WHERE id = 77")
    connection.execute("CREATE MATERIALIZED VIEW copied AS SELECT * FROM items ORDER BY id")
    connection.execute("CREATE VIEW seen AS TABLE copied")
    place = scalar(connection, "SELECT ctid::text FROM items WHERE id = 77")
    for table, name in (("items", f"ctid = '{place}' in items"), ("seen", "row 77 (")):
        with pytest.raises(UserError) as caught:
            read(table, "--metric", "l2")
        assert name in str(caught.value)
    connection.execute("DROP MATERIALIZED VIEW copied CASCADE")


def test_the_metric_is_that_of_the_index_or_is_asked_for(connection, read):
    fill(connection)
    with pytest.raises(UserError, match="does not state its metric"):
        read("items")
    connection.execute("CREATE INDEX ON items USING gpuivfpq (embedding real_cosine_ops)")
    assert read("items").metric == "cosine"
    connection.execute("CREATE INDEX ON items USING gpuivfpq (embedding real_ip_ops)")
    with pytest.raises(UserError, match="is meant for <=> and <#>"):
        read("items")


def test_an_index_on_an_expression_of_the_column_counts(pgvector, connection, read):
    connection.execute("CREATE EXTENSION IF NOT EXISTS vector")
    fill(connection, "vector(6)")
    create = "CREATE INDEX {} ON items USING hnsw ({})".format
    connection.execute(create("halves", "(embedding::halfvec(6)) halfvec_cosine_ops"))
    assert read("items").metric == "cosine"
    connection.execute(create("old", "embedding vector_l2_ops"))
    with pytest.raises(UserError, match="is meant for <=> and <->"):
        read("items")
    connection.execute("DROP INDEX halves, old")
    connection.execute(create("units", "(l2_normalize(embedding)::vector(6)) vector_ip_ops"))
    with pytest.raises(UserError, match=r"is meant for <#> on .l2_normalize\(embedding\)"):
        read("items")


def test_an_index_on_a_partition_counts(connection, read):
    fill(connection, key="")
    connection.execute(
        """CREATE TABLE parted (embedding real[], id int) PARTITION BY RANGE (id);
        CREATE TABLE middle PARTITION OF parted DEFAULT PARTITION BY RANGE (id);
        ALTER TABLE middle ATTACH PARTITION items DEFAULT;
        CREATE INDEX ON items USING gpuivfpq (embedding real_cosine_ops)"""
    )
    assert read("parted").metric == "cosine"
    connection.execute("DROP TABLE parted")


def test_a_view_that_writes_is_stopped(connection, read):
    fill(connection)
    connection.execute("CREATE SEQUENCE reads")
    connection.execute("CREATE VIEW counted AS SELECT * FROM items WHERE nextval('reads') > 0")
    with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
        read("counted", "--metric", "l2")
    assert not scalar(connection, "SELECT is_called FROM reads")
    connection.execute("DROP VIEW counted")


def test_select_on_the_column_is_enough_and_row_security_is_told(connection, read, capsys):
    fill(connection)
    connection.execute(
        """CREATE ROLE analyst LOGIN; GRANT SELECT (embedding) ON items TO analyst;
        ALTER TABLE items ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON items USING (id < 60)"""
    )
    assert everything(read("items", "--metric", "l2", user="analyst")) == ordered(VECTORS[:60])
    assert "row security applies" in capsys.readouterr().out


def test_a_whole_run_measures_a_halfvec_table_as_halfvec(
    pytestconfig, pgvector, cluster, connection, tmp_path
):
    build_directory = pytestconfig.getoption("--build-dir")
    if not (build_directory / "bench_client").exists():
        pytest.skip("needs bench_client, which only a build with GPUIVFPQ_BENCH=ON has")
    connection.execute("CREATE EXTENSION IF NOT EXISTS vector")
    vectors = np.random.default_rng(0).standard_normal((1230, 8))
    fill(connection, "halfvec(8)", vectors=vectors[30:])
    connection.execute("CREATE INDEX ON items USING ivfflat (embedding halfvec_ip_ops)")
    np.save(tmp_path / "queries.npy", vectors[:30])
    arguments = [
        *("--pg-config", pytestconfig.getoption("--pg-config"), "--build-dir", build_directory),
        *("--table", "items", "--database", "password=secret", "--output", tmp_path / "out.json"),
        *("--query-file", tmp_path / "queries.npy", "--variant", "gpuivfpq.target_recall=1"),
        *("--device=cpu", "--clients=1", "--seconds=0.05", "--warm-up=0", "--min-recall=1"),
    ]
    result = subprocess.run(
        [sys.executable, "-m", "bench.search", *arguments],
        cwd=REPOSITORY,
        env=cluster.environment(),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "1,200 rows of 8 dimensions, 30 queries, metric ip" in result.stdout.splitlines()[0]
    saved = (tmp_path / "out.json").read_text()
    assert json.loads(saved)["dataset"]["type"] == "halfvec(8)"
    assert "secret" not in saved
    assert scalar(connection, "SELECT count(*) FROM pg_indexes WHERE tablename = 'items'") == 2
