"""The SQL in the manual runs, and its links lead somewhere."""

import re
import subprocess

import pytest

from scripts import REPOSITORY

pytestmark = pytest.mark.usefixtures("worker_pass")

SETTINGS = {"gpuivfpq.device": "cpu"}
PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]

# What the pages take for granted.
TABLES = """
    CREATE EXTENSION vector;
    CREATE TABLE items AS
      SELECT id, ARRAY(SELECT sin(id * d) FROM generate_series(1, {0}) d)::vector({0}) embedding,
             id % 9 tenant_id, now() created_at, jsonb_build_object('lang', 'en') metadata
      FROM generate_series(1, 1100) id;
    CREATE TABLE new_items AS TABLE items LIMIT 3;
    CREATE TABLE questions AS TABLE new_items;
"""
INDEX = """
    CREATE EXTENSION gpuivfpq_vector CASCADE;
    CREATE INDEX items_embedding_idx ON items USING gpuivfpq (embedding);
"""


def sql_of(page):
    return "".join(re.findall(r"^```sql\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))


def name_of(page):
    return page.stem.lower()


@pytest.mark.usefixtures("pgvector")
@pytest.mark.parametrize("page", [page for page in PAGES if sql_of(page)], ids=name_of)
def test_sql_of_a_page_runs_in_order(cluster, connection, page):
    text = sql_of(page)
    dimensions = 3 if "vector(3)" in page.read_text() else 96
    text = text.replace("$1", f"'{[1] * dimensions}'::vector").replace("$2", "1")
    script = TABLES.format(dimensions) + ("" if "EXTENSION gpuivfpq" in text else INDEX) + text
    connection.execute(f"CREATE DATABASE {name_of(page)}")
    result = subprocess.run(
        [cluster.installation.program("psql"), "-X", "--set=ON_ERROR_STOP=1", name_of(page)],
        input=script,
        env=cluster.environment(),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            assert not anchor or anchor in anchors_of(target), (page.name, path, anchor)
