"""A folder with an index of its own gives the files that the index lists, or a refusal."""

import json

import pyarrow as pa
import pytest
from input_files import arrow, listed, parquet, read, texts, write

from mixlake.errors import SourceError

START = [{"protocol": {"minReaderVersion": 1}}, {"metaData": {"id": "t", "configuration": {}}}]


def commit(version, *actions):
    return {f"t/_delta_log/{version:020}.json": "\n".join(map(json.dumps, actions))}


def add(path, **more):
    return {"add": {"path": path, **more}}


@pytest.fixture
def table(tmp_path):
    """A Delta table in which `old` was rewritten as `new`."""
    names = {"p=a b/old": "old", "p=a b/new": "new", "p=c/kept": "kept", "_change_data/cdc": "change"}
    write(tmp_path, {f"t/{name}.parquet": parquet({"text": [text]}) for name, text in names.items()})
    write(tmp_path, commit(0, *START, add("p=a%20b/old.parquet"), add("p=c/kept.parquet")))
    write(tmp_path, commit(1, add("p=a%20b/new.parquet"), {"remove": {"path": "p=a%20b/old.parquet"}}))
    return tmp_path


def test_a_delta_table_gives_its_latest_version_however_it_is_named(table):
    assert texts(table, "t") == texts(table, ".") == texts(table, "t/**/*.parquet") == ["new", "kept"]
    assert texts(table, "t/p=a b") == ["new"]
    assert "passed over 2 files that the table's own index does not list" in listed(table, "t")[1][0]


def test_partition_values_that_are_only_in_the_log(tmp_path):
    values = {"a": "de", "b": "fr", "c": None}
    write(tmp_path, {f"t/x9/{name}.parquet": parquet({"text": [name]}) for name in values})
    added = (add(f"x9/{name}.parquet", partitionValues={"lang": value}) for name, value in values.items())
    write(tmp_path, commit(0, *START, *added))
    assert [row[2] for row in read(tmp_path, "t", key="lang")] == ["de", "fr", None]
    kind = pa.struct({"path": pa.string(), "partitionValues": pa.map_(pa.string(), pa.string())})
    checkpoint = {
        "add": pa.array([None, {"path": "x9/a.parquet", "partitionValues": {"lang": "it"}}], kind),
        "protocol": [{"minReaderVersion": 1}, None],
        "metaData": [{"id": "t"}, None],
    }
    write(tmp_path, {f"t/_delta_log/{1:020}.checkpoint.parquet": parquet(checkpoint)})
    assert [row[2] for row in read(tmp_path, "t", key="lang")] == ["it"]


def test_a_delta_log_that_starts_at_a_checkpoint(table):
    checkpoint = {
        "add": [None, None, {"path": "p=a%20b/old.parquet", "size": 1}, {"path": "p=c/kept.parquet", "size": 1}],
        "protocol": [{"minReaderVersion": 1}, None, None, None],
        "metaData": [None, {"id": "t"}, None, None],
    }
    (table / f"t/_delta_log/{0:020}.json").unlink()
    with pytest.raises(SourceError, match="lacks version 0"):
        listed(table, "t")
    write(table, {f"t/_delta_log/{0:020}.checkpoint.parquet": parquet(checkpoint)})
    assert texts(table, "t") == ["new", "kept"]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (commit(2, add("p=c/kept.parquet", deletionVector={"pathOrInlineDv": "x"})), "deletion vectors"),
        (commit(2, {"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}), "column mapping"),
        (commit(2, {"protocol": {"readerFeatures": ["somethingNew"]}}), "somethingNew"),
        (commit(2, add("gone.parquet")), "gone.parquet, which is missing"),
        ({f"t/_delta_log/{2:020}.json": '{"add": {"pa'}, "cannot read the index"),
        ({"i/data/a.parquet": "x", "i/metadata/snap-1.avro": "x"}, "Iceberg"),
        ({"h/a.parquet": "x", "h/.hoodie/hoodie.properties": "x"}, "Hudi"),
    ],
    ids=["vectors", "mapping", "feature", "missing", "cut", "iceberg", "hudi"],
)
def test_a_table_whose_rows_cannot_be_told_is_refused(table, files, words):
    write(table, files)
    with pytest.raises(SourceError, match=words):
        listed(table)


def test_a_saved_dataset_gives_the_files_of_its_state(tmp_path):
    for split in ("train", "dropped"):
        state = json.dumps({"_data_files": [{"filename": "data-0.arrow"}]})
        files = {"data-0.arrow": arrow({"text": [split]}), "cache-ab.arrow": arrow({"text": ["no"]})}
        write(tmp_path / "d" / split, files | {"state.json": state})
    write(tmp_path, {"d/dataset_dict.json": '{"splits": ["train"]}'})
    assert texts(tmp_path, "d") == texts(tmp_path, "d/train/*.arrow") == ["train"]
    assert texts(tmp_path, "d/train/cache-ab.arrow") == ["no"]
