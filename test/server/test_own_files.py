"""The benchmark reads users' files as docs/your-data.md says, or names what is wrong with them."""

import argparse
import shutil
from pathlib import Path

import numpy as np
import pytest

from bench.cli import data_options, search_options
from bench.database import peers
from bench.datasets.sources import load_dataset
from bench.harness.benchmark import start_benchmark
from bench.system import host
from scripts.command_line import UserError

pytestmark = pytest.mark.usefixtures("worker_pass")

# Every format holds these exactly. They are distinct, and none is zero.
VECTORS = np.random.default_rng(0).integers(1, 256, (200, 6)).astype(np.float32)
QUERIES = VECTORS[:7, ::-1]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(*words):
    parser = argparse.ArgumentParser()
    data_options.add(parser)
    parser.add_argument("--type")
    options = parser.parse_args(words)
    data_options.check(parser, options)
    return load_dataset(options)


def load_file(name, *words, metric="l2"):
    return load("--dataset", name, "--metric", metric, *words)


def ordered(*parts):
    return sorted(np.concatenate(parts).tolist())


def write_vecs(name, vectors, element):
    with Path(name).open("wb") as file:
        for vector in vectors:
            file.write(len(vector).to_bytes(4, "little") + vector.astype(element).tobytes())


def write_hdf5(name, distance=None, **arrays):
    with pytest.importorskip("h5py").File(name, "w") as file:
        file.update(arrays)
        if distance is not None:
            file.attrs["distance"] = distance


def write_parquet(name, **columns):
    table = pytest.importorskip("pyarrow").table(columns)
    pytest.importorskip("pyarrow.parquet").write_table(table, name, row_group_size=64)


def write(name, vectors):
    match name.rpartition(".")[2].lower():
        case "npy":
            np.save("new.npy", np.asfortranarray(vectors, ">f8"))
            shutil.move("new.npy", name)
        case "npz":
            texts = np.array([{"a": 1}], object)
            np.savez_compressed("new.npz", emb=vectors, ids=np.arange(9), texts=texts)
            shutil.move("new.npz", name)
        case "fvecs":
            write_vecs(name, vectors, "<f4")
        case "bvecs":
            write_vecs(name, vectors, "u1")
        case "hdf5" | "h5":
            write_hdf5(name, **{"group/embeddings": vectors})
        case "parquet":
            write_parquet(name, id=range(len(vectors)), **{"the.vector": list(vectors)})


SUFFIXES = ["npy", "npz", "fvecs", "bvecs", "hdf5", "h5", "parquet"]


@pytest.mark.parametrize("suffix", [*SUFFIXES, *map(str.upper, SUFFIXES)])
def test_every_format_gives_rows_and_queries(suffix):
    write(f"rows.{suffix}", VECTORS)
    write(f"queries.{suffix}", QUERIES)
    held = load_file(f"rows.{suffix}")
    assert (len(held.rows), len(held.queries)) == (190, 10)
    assert ordered(held.rows, held.queries) == ordered(VECTORS)

    real = load_file(f"rows.{suffix}", "--query-file", f"queries.{suffix}", "--rows", "150")
    assert np.array_equal(real.rows, VECTORS[:150])
    assert ordered(real.queries) == ordered(QUERIES)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_damaged_file_is_refused(suffix, tmp_path):
    path = tmp_path / f"rows.{suffix}"
    write(path.name, VECTORS)
    for contents in (path.read_bytes()[:-45], b"", b"0.5,0.25\n" * 50):
        path.write_bytes(contents)
        with pytest.raises(UserError, match=path.name):
            load_file(path.name)


@pytest.mark.parametrize(
    ("vectors", "words", "rows", "queries"),
    [
        (3000, [], 2850, 150),
        (12_000, [], 11_400, 600),
        (300_000, [], 290_000, 10_000),
        (12_000, ["--queries", "2000"], 10_000, 2000),
        (12_000, ["--rows", "1000"], 1000, 50),
    ],
)
def test_a_share_is_held_out_and_printed_first(vectors, words, rows, queries, capsys):
    np.save("mine.npy", 1 + np.arange(vectors)[:, None])
    dataset = load_file("mine.npy", *words, metric="ip")
    assert ordered(dataset.rows, dataset.queries) == [[1 + n] for n in range(rows + queries)]
    first = capsys.readouterr().out.splitlines()[0]
    assert first.endswith(f"{rows:,} rows of 1 dimensions, {queries:,} queries, metric ip")


@pytest.mark.parametrize("words", [["--queries", "101"], ["--rows", "200"]])
def test_asking_for_more_than_there_is_fails(words):
    np.save("mine.npy", VECTORS)
    with pytest.raises(UserError, match="has 200 vectors, too few"):
        load_file("mine.npy", *words)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_metric_that_the_file_does_not_state_is_asked_for(suffix):
    write(f"mine-angular.{suffix}", VECTORS)
    with pytest.raises(UserError, match="does not state its metric; give --metric"):
        load("--dataset", f"mine-angular.{suffix}")


def test_a_file_of_ann_benchmarks_has_its_queries_and_metric(capsys):
    arrays = {"train": VECTORS, "test": QUERIES, "neighbors": np.zeros((7, 3), int)}
    write_hdf5("set.hdf5", np.bytes_("Angular"), **arrays)
    dataset = load("--dataset", "set.hdf5")
    assert dataset.metric == "cosine"
    assert np.array_equal(dataset.rows, VECTORS)
    assert ordered(dataset.queries) == ordered(QUERIES)
    assert load_file("set.hdf5").metric == "l2"
    assert "is meant for angular" in capsys.readouterr().out
    write_hdf5("set.hdf5", "jaccard", **arrays)
    with pytest.raises(UserError, match="is meant for jaccard"):
        load("--dataset", "set.hdf5")


@pytest.mark.parametrize("suffix", ["npy", "npz", "fvecs", "hdf5", "parquet"])
@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e30, 0])
def test_an_invalid_vector_is_named_by_its_row(suffix, value):
    vectors = VECTORS.copy()
    vectors[[3, 170]] = value
    write(f"bad.{suffix}", vectors)
    np.save("good.npy", VECTORS)
    for words in ([f"bad.{suffix}"], ["good.npy", "--query-file", f"bad.{suffix}"]):
        with pytest.raises(UserError, match=rf"bad.{suffix} has .*: row 3 \(.*\), row 170 \("):
            load_file(*words, metric="cosine")
    dataset = load_file(f"bad.{suffix}", "--skip-invalid", metric="cosine")
    assert ordered(dataset.rows, dataset.queries) == ordered(np.delete(VECTORS, [3, 170], axis=0))


def test_a_zero_vector_is_named_and_kept_where_it_has_a_distance(capsys):
    np.save("mine.npy", np.insert(VECTORS, 5, 0, axis=0))
    dataset = load_file("mine.npy")
    assert len(dataset.rows) + len(dataset.queries) == 201
    assert "zeros, kept: row 5 " in capsys.readouterr().out


def test_one_of_several_arrays_must_be_chosen():
    np.savez("mine.npz", base=VECTORS, asked=QUERIES, short=QUERIES[:, :2])
    with pytest.raises(UserError, match="'base', 'asked', 'short'; choose with --column"):
        load_file("mine.npz")
    words = "mine.npz", "--column", "base", "--query-file", "mine.npz", "--query-column"
    assert ordered(load_file(*words, "asked").queries) == ordered(QUERIES)
    with pytest.raises(UserError, match=r"has 6 dimensions, and the queries .* have 2"):
        load_file(*words, "short")


@pytest.mark.parametrize("layout", ["fixed", "large", "half", "bytes", "tensor"])
def test_parquet_lists_of_any_layout_are_read(layout):
    pa = pytest.importorskip("pyarrow")
    columns = {
        "fixed": pa.FixedSizeListArray.from_arrays(VECTORS.ravel(), 6),
        "large": pa.array(VECTORS.tolist(), pa.large_list(pa.float64())),
        "half": pa.array(list(VECTORS.astype(np.float16))),
        "bytes": pa.array(list(VECTORS.astype(np.uint8))),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(VECTORS),
    }
    write_parquet("mine.parquet", **columns)
    dataset = load_file("mine.parquet", "--column", layout)
    assert ordered(dataset.rows, dataset.queries) == ordered(VECTORS)


def test_a_folder_of_parquet_files_names_a_row_within_its_file(tmp_path, capsys):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/_SUCCESS").touch()
    write_parquet("parts/a.parquet", emb=[None, *VECTORS[:100].tolist()])
    write_parquet("parts/b.parquet", emb=[*VECTORS[100:].tolist(), None])
    dataset = load_file("parts")
    assert ordered(dataset.rows, dataset.queries) == ordered(VECTORS)
    assert ": 2 NULL" in capsys.readouterr().out
    for odd, problem in (([1.0] * 5 + [None], "has NaN, NULL"), ([1.0], "has 1 dimensions")):
        write_parquet("parts/c.parquet", emb=[None, [1.0] * 6, odd])
        with pytest.raises(UserError, match=problem) as caught:
            load_file("parts")
        assert "row 2 (counting from 0) of parts/c.parquet" in str(caught.value)


@pytest.mark.parametrize("brackets", ["[]", "{}"])
def test_parquet_vectors_that_were_exported_as_text_are_read(brackets):
    texts = [f"{brackets[0]}{', '.join(map(str, row))}{brackets[1]}" for row in VECTORS.tolist()]
    others = {"title": ["[draft] a"] * 300, "metadata": ['{"a": 1}'] * 300, "tags": ["[]"] * 300}
    write_parquet("rows.parquet", emb=[None] * 100 + texts, **others)
    dataset = load_file("rows.parquet")
    assert ordered(dataset.rows, dataset.queries) == ordered(VECTORS)

    write_parquet("rows.parquet", emb=texts, input_ids=[[1, 2, 3]] * 200)
    with pytest.raises(UserError, match="in 'emb', 'input_ids'; choose with --column"):
        load_file("rows.parquet")
    for bad in ("[1,2,3,4,5,x]", "[1,2,3,4,5,66", "[1,2,3,4,5,NaN]", "[1,2]", ""):
        write_parquet("rows.parquet", emb=[None, *texts[:76], bad, *texts[76:]])
        with pytest.raises(UserError, match=r"row 77 \("):
            load_file("rows.parquet")


def test_a_folders_leftovers_and_query_file_are_not_taken_for_rows():
    for folder in ("_temporary/0", ".ipynb_checkpoints", "_tenant=1"):
        Path(".data", folder).mkdir(parents=True)
        write_parquet(f".data/{folder}/part-0.parquet", emb=list(VECTORS))
    write_parquet(".data/test.parquet", emb=list(QUERIES))
    dataset = load_file(".data", "--query-file", str(Path(".data/test.parquet").resolve()))
    assert ordered(dataset.rows) == ordered(VECTORS)
    Path(".data/_delta_log").mkdir()
    with pytest.raises(UserError, match="is a Delta table"):
        load_file(".data")


def test_queries_that_are_also_rows_are_counted(capsys):
    np.save("rows.npy", VECTORS)
    np.save("twice.npy", np.repeat(VECTORS[:2], 100, axis=0))
    np.save("queries.npy", np.concatenate([QUERIES, VECTORS[:3]]))
    load_file("rows.npy")
    assert "also among the rows" not in capsys.readouterr().out
    load_file("rows.npy", "--query-file", "queries.npy")
    assert "3 of the queries are also among the rows" in capsys.readouterr().out
    load_file("twice.npy")
    assert "10 of the queries are also among the rows" in capsys.readouterr().out


@pytest.mark.parametrize(("dimensions", "helps"), [(3072, True), (4096, False)])
def test_vectors_too_wide_for_hnsw_are_pointed_to_halfvec_if_that_helps(dimensions, helps):
    np.save("wide.npy", np.ones((20, dimensions)))
    reason = peers.skip_reason("hnsw", load_file("wide.npy"), "vector", 10)
    assert ("--type halfvec" in reason) == helps


def test_other_contents_are_not_taken_for_vectors():
    write_vecs("truth.fvecs", VECTORS, "<i4")
    write_vecs("floats.bvecs", VECTORS, "<f4")
    np.save("flat.npy", VECTORS.ravel())
    np.save("wide.npy", np.ones((2, 16_001)))
    with Path("appended.npy").open("wb") as file:
        np.save(file, VECTORS)
        np.save(file, VECTORS)
    write_parquet("texts.parquet", emb=["one, two"])
    for name, problem in {
        "truth.fvecs": "holds integers",
        "floats.bvecs": "is not a .bvecs file",
        "appended.npy": "more bytes than its array",
        "flat.npy": "two-dimensional",
        "wide.npy": "16,001 dimensions",
        "texts.parquet": r"no column of lists of numbers.*'emb' \(string\)",
    }.items():
        with pytest.raises(UserError, match=problem):
            load_file(name)


def test_more_rows_than_memory_holds_are_refused(monkeypatch):
    np.save("mine.npy", VECTORS)
    monkeypatch.setattr(host, "memory_bytes", lambda: VECTORS.nbytes)
    with pytest.raises(UserError, match="take fewer with --rows"):
        load_file("mine.npy")
    assert len(load_file("mine.npy", "--rows", "80").rows) == 80


def test_a_folders_query_file_gives_rows_only_from_another_column():
    Path("set").mkdir()
    write_parquet("set/train.parquet", emb=list(VECTORS[7:]))
    write_parquet("set/valid.parquet", emb=list(VECTORS[:7]), asked=list(QUERIES))
    words = "set", "--query-file", "set/valid.parquet", "--query-column"
    assert ordered(load_file(*words, "emb").rows) == ordered(VECTORS[7:])
    assert ordered(load_file(*words, "asked", "--column", "emb").rows) == ordered(VECTORS)


def test_linked_subfolders_are_read_once():
    for folder, vectors in (("set", VECTORS[:50]), ("elsewhere", VECTORS[50:])):
        Path(folder).mkdir()
        write_parquet(f"{folder}/part.parquet", emb=list(vectors))
    for link, target in (("more", "../elsewhere"), ("again", "../elsewhere"), ("loop", ".")):
        Path("set", link).symlink_to(target)
    dataset = load_file("set")
    assert ordered(dataset.rows, dataset.queries) == ordered(VECTORS)
    Path("set/broken").symlink_to("../missing")
    with pytest.raises(UserError, match="set/broken"):
        load_file("set")


@pytest.mark.parametrize("folder", ["lake", "lake/delta/day=1"])
def test_a_folder_above_or_inside_a_delta_table_is_refused(folder):
    Path("lake/delta/_delta_log").mkdir(parents=True)
    Path("lake/delta/day=1").mkdir()
    write_parquet("lake/delta/day=1/part.parquet", emb=list(VECTORS))
    with pytest.raises(UserError, match="lake/delta is a Delta table"):
        load_file(folder)


def test_an_array_of_rows_is_not_taken_for_the_queries():
    np.savez("mine.npz", train=VECTORS, queries=QUERIES)
    words = "mine.npz", "--query-file", "mine.npz"
    with pytest.raises(UserError, match="'train', 'queries'; choose with --query-column"):
        load_file(*words)
    assert ordered(load_file(*words, "--query-column", "queries").queries) == ordered(QUERIES)
    np.savez("mine.npz", train=VECTORS, test=QUERIES)
    assert ordered(load_file(*words).queries) == ordered(QUERIES)


def test_too_few_rows_to_train_an_index_are_refused(pytestconfig, monkeypatch):
    np.save("mine.npy", VECTORS)
    words = ["--dataset=mine.npy", "--metric=l2", "--output=out.json", "--device=cpu"]
    words += [f"{name}={pytestconfig.getoption(name)}" for name in ("--pg-config", "--build-dir")]
    monkeypatch.setattr("sys.argv", ["search", *words])
    options = search_options.parse("search", None)
    with pytest.raises(UserError, match="190 rows are too few"), start_benchmark(options):
        pass


@pytest.mark.parametrize("layout", ["newline", "dictionary", "view"])
def test_parquet_text_of_any_layout_is_read_beside_files_with_no_vector(layout):
    pa = pytest.importorskip("pyarrow")
    if layout == "view" and int(pa.__version__.split(".")[0]) < 21:
        pytest.skip("needs a pyarrow that writes string_view to Parquet")
    texts = [*map(str, VECTORS.tolist()), None]
    Path("parts").mkdir()
    match layout:
        case "newline":
            write_parquet("parts/b.parquet", emb=[text and f"{text}\n" for text in texts])
        case "dictionary":
            write_parquet("parts/b.parquet", emb=pa.array(texts).dictionary_encode())
        case "view":
            write_parquet("parts/b.parquet", emb=pa.array(texts, pa.string_view()))
    write_parquet("parts/a.parquet", emb=pa.array([], pa.string()))
    write_parquet("parts/c.parquet", emb=pa.array([None], pa.string()))
    write_parquet("parts/d.parquet", emb=[None])
    dataset = load_file("parts")
    assert ordered(dataset.rows, dataset.queries) == ordered(VECTORS)


@pytest.mark.parametrize("values", [[None, [], [1.0]], [None, "", "[1]"]])
def test_an_empty_first_vector_in_parquet_is_named_by_its_row(values):
    write_parquet("rows.parquet", emb=values)
    with pytest.raises(UserError, match=r"row 1 \("):
        load_file("rows.parquet")


def test_a_value_too_large_for_halfvec_is_named_by_its_row():
    np.save("mine.npy", np.insert(VECTORS, [3, 3], [[65_519], [-65_520]], axis=0))
    assert len(load_file("mine.npy", "--type", "vector").rows) == 192
    with pytest.raises(UserError, match=r"too large for halfvec.*: row 4 \(counting from 0\);"):
        load_file("mine.npy", "--type", "halfvec")
