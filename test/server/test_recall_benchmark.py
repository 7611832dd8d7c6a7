"""The recall benchmark's queries, filters and verdicts are what docs/benchmarking.md says."""

import gzip
from pathlib import Path

import numpy as np
import pytest

from bench.database.client import blank_calls
from bench.database.search_pool import Answers
from bench.datasets import embedding, passages, query_texts
from bench.harness.recall_sampling import Sample
from bench.scenarios import recall_filters
from scripts.command_line import UserError

PACKAGED_FILES = {
    "perl/5.36.0/pod/perlfaq4.pod": b"=head2 How do I C<sort> a hash?\n\n  $x = $y ? 1 : 2;\n\n"
    b"=head1 SEE ALSO\n\nThis is a plain sentence.  Why would that\nbe so?\n",
    "doc/anarchism/html/secA1.html": b"<h2>A.1.1 What does the <b>word</b> mean?</h2>"
    b"<p>It means many things. Why would that be so?</p>",
    "wordnet/cntlist.rev": b"10%1:23:00:: 1 4\nbank%1:14:00:: 2 20\nbank%1:17:01:: 1 25\n"
    b"ice_cream%1:13:00:: 1 3\n",
    "dictd/foldoc.dict.dz": gzip.compress(
        b"daemon\n\n   <operating system> A {program} that runs in\n   the background.\n\n"
        b"   (1995-05-11)\n"
    ),
}


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (
            "questions",
            ["how do i sort a hash?", "why would that be so?", "what does the word mean?"],
        ),
        ("keywords", ["bank"]),
        ("other-subject", ["a program that runs in the background."]),
    ],
)
def test_query_texts_are_distinct_and_free_of_markup(
    tmp_path: Path, kind: str, expected: list[str]
) -> None:
    with pytest.raises(UserError, match="install the package"):
        query_texts.read(kind, tmp_path)
    for name, contents in PACKAGED_FILES.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_bytes(contents)
    assert query_texts.read(kind, tmp_path) == expected


def test_passages_are_cut_again_only_if_too_few(tmp_path: Path) -> None:
    for folder in ("dictd", "wordnet"):
        (tmp_path / folder).mkdir()
    (tmp_path / "dictd/gcide.dict.dz").write_bytes(gzip.compress(b"A tool that cuts dry wood."))
    for part_of_speech in ("noun", "verb", "adj", "adv"):
        (tmp_path / f"wordnet/data.{part_of_speech}").write_text("01 n saw | a toothed blade\n")
    whole = ["a tool that cuts dry wood", "a toothed blade"]
    assert passages.read_passages(tmp_path, 2) == whole
    assert passages.read_passages(tmp_path, 3) == [*whole, "a tool that", "cuts dry wood"]


def test_only_e5_models_get_prefixes() -> None:
    assert embedding.prefix("intfloat/e5-small-v2", "query") == "query: "
    assert embedding.prefix("models/multilingual-e5-base/", "passage") == "passage: "
    assert embedding.prefix("sentence-transformers/all-MiniLM-L6-v2", "query") == ""


@pytest.mark.parametrize("placement", [recall_filters.OTHER_TOPIC, recall_filters.NOT_OWN_TOPIC])
def test_a_filter_against_the_query_rejects_its_nearest_row(placement: str) -> None:
    random = np.random.default_rng(0)
    centres = 10 * random.standard_normal((10, 8), np.float32)
    rows = centres.repeat(400, axis=0) + random.standard_normal((4000, 8), np.float32)
    queries = rows[::20]
    columns = recall_filters.columns(rows, "l2")
    (selection,) = recall_filters.selections(rows, columns, queries, [placement], [0.1])
    groups = selection.groups
    passes = (groups.of_rows[::20] == groups.of_queries) != groups.negated
    assert not passes.any()
    assert selection.passing_rows == (3600 if groups.negated else 400)


@pytest.mark.parametrize(
    ("found", "queries", "mark"),
    [
        (9800, 10_000, ""),
        (9460, 10_000, "met?"),
        (50, 50, "met?"),
        (9440, 10_000, "below?"),
        (0, 10, "below?"),
        (9300, 10_000, "BELOW"),
    ],
)
def test_a_mark_tells_a_miss_from_noise(found: int, queries: int, mark: str) -> None:
    recalls = (np.arange(queries) < found).astype(np.float64)
    answers = Answers(blank_calls(queries, 1), queries, 0, 0)
    assert Sample(answers, recalls, k=1, target=0.95).mark == mark
