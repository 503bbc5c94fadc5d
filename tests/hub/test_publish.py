"""`publish`, read back with `datasets` from the stand-in."""

import io
import random
import re
import shutil
import tomllib

import pyarrow.parquet as pq
import pytest
from making import build, contents, documents, prose, write_jsonl, write_recipe
from running import mixlake_json
from standin import TOKEN

from mixlake import Lake, Recipe
from mixlake.errors import DamageError, SourceError, StaleError, UsageError
from mixlake.hub import published_rows
from mixlake.stage import scheduler

REPO = "me/mix"
WEB = [row | {"id": f"k{index}", "lang": "en"} for index, row in enumerate(documents(60, 1))]
SOURCES = {
    "web": {"rows": [*WEB, {"text": "short"}, {"text": None}, WEB[0]], "keep_columns": ["lang"], "min_chars": 20},
    "2024": {"rows": documents(30, 2)},  # nothing is dropped, and YAML would take its name for a number
    "copy.v-1": {"rows": [*WEB[:5], *documents(1, 3)]},
}
MIX = {"val_stride": 5}
SPLITS = {
    "train": "reason IS NULL AND split_hash % 5 <> 0",
    "validation": "reason IS NULL AND split_hash % 5 = 0",
    "dropped": "reason IS NOT NULL",
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    build(folder, SOURCES, mix=MIX)
    return folder


@pytest.fixture
def folder(built, tmp_path):
    return shutil.copytree(built, tmp_path / "copy")


def publish(folder, text=True, export=None, progress=None, **options):
    return Lake(folder / "lake", workers=1, progress=progress).publish(
        REPO, no_text=not text, with_export=export, **options
    )


def published(folder, **options):
    publish(folder, dry_run=folder / "dry", **options)
    return contents(folder / "dry")


def rows_in(files, pattern=""):
    names = [name for name in files if name.startswith("data/") and re.search(pattern, name)]
    return [row for name in names for row in pq.ParquetFile(io.BytesIO(files[name])).read().to_pylist()]


def view_rows(lake, split, source):
    shown = """left(text, 200) AS text, NULL AS tokens, NULL AS meta,""" if split == "dropped" else ""
    query = f"""SELECT * EXCLUDE (split_hash, gate, gate_detail, copies, edits, url, id, n_loss_tokens)
        REPLACE ({shown} '0x' || lpad(lower(hex(hash)), 16, '0') AS hash)
        FROM documents WHERE {SPLITS[split]} ORDER BY list_position({list(SOURCES)}, source), ordinal"""
    return [row for row in lake.sql(query).to_pylist() if source in ("default", row["source"])]


@pytest.mark.slow
def test_datasets_loads_every_config_and_split_with_the_rows_of_the_views(hub, folder):
    import datasets
    from huggingface_hub import DatasetCard

    result = mixlake_json("publish", REPO, "--previews", cwd=folder)
    assert result["private"] and hub.repos[REPO].private
    assert datasets.get_dataset_config_names(REPO) == ["default", *SOURCES]
    everything = {split: view_rows(Lake(folder / "lake"), split, "default") for split in SPLITS}
    for config in ("default", *SOURCES):
        expected = {
            split: chosen
            for split, rows in everything.items()
            if (chosen := [row for row in rows if config in ("default", row["source"])])
        }
        for streaming in (False, True):
            loaded = datasets.load_dataset(REPO, config, streaming=streaming)
            assert {split: list(rows) for split, rows in loaded.items()} == expected
    assert list(result["rows"]["2024"]) == ["train", "validation"] and result["rows"]["copy.v-1"] == {
        "dropped": 5,
        "train": 1,
    }
    stream = datasets.load_dataset(REPO, split="train", streaming=True)
    assert list(stream.filter(lambda row: True)) == everything["train"]

    card = DatasetCard(hub.repos[REPO].files["README.md"].decode())
    card.validate(repo_type="dataset")
    assert "| web | too_short | 1 | 5 |  |" in card.text
    shown = Recipe.from_dict(tomllib.loads(card.text.split("````toml")[1].split("````")[0]))
    assert shown.sources == Recipe.load(folder / "recipe.toml").sources and shown.mix.val_stride == 5


def test_a_dry_run_writes_the_same_files_and_calls_nobody(hub, folder):
    files = published(folder, export=folder / "out")
    assert hub.log == []
    publish(folder, export=folder / "out")
    assert files == {name: data for name, data in hub.repos[REPO].files.items() if not name.startswith(".")}
    assert {name.removeprefix("export/"): data for name, data in files.items() if "export/" in name} == contents(
        folder / "out"
    )
    assert not any(name.startswith("export/") for name in published(folder))
    with pytest.raises(UsageError, match="holds other files"):
        publish(folder, dry_run=folder / "out")


def test_publishing_again_uploads_what_changed_and_removes_what_is_gone(hub, folder, monkeypatch):
    monkeypatch.setattr(published_rows, "ROW_GROUP_CHARS", 3000)
    monkeypatch.setattr(published_rows, "ROW_GROUPS_PER_FILE", 2)
    publish(folder)
    repo = hub.repos[REPO]
    hub.commit(REPO, {"LICENSE": "mine"})
    assert len([name for name in repo.files if "web/train" in name]) > 4
    assert publish(folder)["files"] == 0 and len(repo.commits) == 3

    target = rows_in(repo.files, "web/train-00002")[0]
    takedown = {"name": "gone", "path": write_jsonl(folder / "gone.jsonl", [{"key": target["key"]}]).name}
    build(folder, {name: SOURCES[name] for name in ("web", "2024")}, mix=MIX, exclude=[takedown])
    hub.log.clear()
    publish(folder)
    changed = ["README.md", "data/copy.v-1/dropped-00000.parquet", "data/copy.v-1/train-00000.parquet"]
    assert repo.commits[-1].changed == [*changed, "data/web/dropped-00002.parquet", "data/web/train-00002.parquet"]
    assert len(hub.requests("/upload/")) == 2
    assert "LICENSE" in repo.files and not any("copy.v-1" in name for name in repo.files)


def test_files_depend_on_the_rows_and_not_on_how_they_were_staged(tmp_path, monkeypatch):
    monkeypatch.setattr(published_rows, "ROW_GROUP_CHARS", 300_000)
    monkeypatch.setattr(published_rows, "ROW_GROUPS_PER_FILE", 3)
    for name in ("one", "two"):
        for number in range(10):
            write_jsonl(tmp_path / name / "in" / f"{number}.jsonl", documents(350, number))
    sources = {"a": {"path": "in", "tokens": 240_000}}
    build(tmp_path / "one", sources)
    monkeypatch.setattr(scheduler, "_LARGEST_TASK", 1)
    build(tmp_path / "two", sources)
    parts = [{path.name for path in tmp_path.glob(f"{name}/lake/stage/a/*")} for name in ("one", "two")]
    assert parts[0] != parts[1]
    files = published(tmp_path / "one")
    assert files == published(tmp_path / "two")
    assert len(rows_in(files)) == len(Lake(tmp_path / "one" / "lake").sql("SELECT ordinal FROM documents")) < 3500
    metadata = pq.ParquetFile(io.BytesIO(files["data/a/train-00000.parquet"])).metadata
    assert metadata.num_row_groups == 3
    for group in map(metadata.row_group, range(3)):
        assert group.total_byte_size < 3 * 300_000 and group.column(2).has_offset_index


def test_nothing_barred_local_or_secret_is_published(hub, tmp_path):
    rng = random.Random(5)
    filler = lambda: prose(rng, 50)  # noqa: E731
    question = "Zanzibar quokkas " + prose(rng, 20)
    by_key, by_where, masked = (f"{filler()[:60]} {word} {filler()}" for word in ("Xylophone", "Yggdrasil", "Wombat"))
    cases = {
        "masked": {"text": masked, "id": "m"},
        "excluded by key": {"text": by_key, "id": "Vesuvius"},
        "excluded by where": {"text": by_where},
        "contaminated": {"text": f"{question} {filler()}"},
        "a copy of the masked row": {"text": masked},
        "near the masked row": {"text": "Also " + masked},
        "the masked row's key": {"text": "Wombat " + filler(), "id": "m"},
        "gated, with an excluded text": {"text": by_key, "lang": "Ulysses"},
        "gated, with a listed key": {"text": "Tamarind", "id": "Samovar"},
        "gated, and the start of an excluded text": {"text": by_key[:90]},
        "gated, and caught by where": {"text": "Yggdrasil"},
        "gated, and a benchmark item": {"text": question, "lang": "Ulysses"},
        "gated, and part of an item": {"text": " ".join(question.split()[:8])},
    }
    innocent = [{"text": "A harmless short row"}, *documents(20, 6, (60, 90))]
    data = write_jsonl(
        tmp_path / "private-folder" / "data.jsonl",
        [row | {"lang": row.get("lang", "en")} for row in (*cases.values(), *innocent, innocent[-1])],
    )
    with data.open("a") as file:
        file.write('{"text": "Xylophone and broken\n')
    write_jsonl(tmp_path / "masks" / "filter.json", [{"sources": {"a": {}}, "scanned_sources": ["a"]}])
    (tmp_path / "masks" / "a.u8").write_bytes(bytes([1] + [0] * 20))
    lists = [
        {
            "name": "keys",
            "path": str(write_jsonl(data.with_name("keys.jsonl"), [{"key": "Vesuvius"}, {"key": "Samovar"}])),
        },
        {"name": "words", "where": "text LIKE '%Yggdrasil%'"},
    ]
    quiz = write_jsonl(data.with_name("quiz.jsonl"), [{"q": question}])
    build(
        tmp_path,
        {"a": {"path": str(data), "min_chars": 100, "where": "lang <> 'Ulysses'", "key": "id"}},
        {"exclude_dir": tmp_path / "masks"},
        dedup={"near": 0.8},
        contamination={"ignore": ["Rutabaga is the answer"]},
        exclude=lists,
        benchmark=[{"name": "quiz", "path": str(quiz), "columns": ["q"]}],
    )
    publish(tmp_path, export=tmp_path / "out", previews=True)
    files = hub.repos[REPO].files
    everything = repr(rows_in(files)).encode() + b"".join(files.values())
    secrets = ["Zanzibar", "Xylophone", "Yggdrasil", "Wombat", "Vesuvius", "Ulysses", "Tamarind", "Samovar", "Rutabaga"]
    assert [
        secret for secret in (*secrets, TOKEN, "private-folder", str(tmp_path)) if secret.encode() in everything
    ] == []
    shown = [{key: value for key, value in row.items() if value is not None} for row in rows_in(files, "dropped")]
    reasons = ["masked", "excluded", "excluded", "contaminated", "exact_dup", "near_dup", "key_dup"]
    assert [row["reason"] for row in shown[:7]] == reasons
    assert {key for row in shown[: len(cases)] for key in row} == {"source", "ordinal", "reason", "n_chars", "n_tokens"}
    assert [row.get("text") for row in shown[len(cases) :]] == [innocent[0]["text"], innocent[-1]["text"][:200], None]


def test_a_preview_is_withheld_by_the_benchmarks_own_settings(tmp_path):
    quiz = write_jsonl(tmp_path / "quiz.jsonl", [{"q": "Zanzibar quokkas"}])
    rows = [{"text": "Zanzibar quokkas"}, {"text": "A harmless row"}, *WEB]
    benchmark = {"name": "quiz", "path": quiz.name, "columns": ["q"], "min_words": 2}
    build(tmp_path, {"a": {"rows": rows, "min_chars": 20}}, benchmark=[benchmark])
    assert [row["text"] for row in rows_in(published(tmp_path, previews=True), "dropped")] == [None, "A harmless row"]


def test_no_text_leaves_out_the_column_and_refuses_shards_of_text(folder):
    files = published(folder, text=False)
    assert all("text" not in row for row in rows_in(files)) and all(row["tokens"] for row in rows_in(files, "train"))
    Lake(folder / "lake").export("jsonl", folder / "lines")
    with pytest.raises(UsageError, match="hold the text"):
        published(folder, text=False, export=folder / "lines")


def test_a_stale_lake_and_a_stale_or_damaged_export_are_refused(hub, folder):
    (folder / "out" / "mix" / "shard-0000.bin").write_bytes(b"")
    with pytest.raises(DamageError, match=r"shard-0000\.bin"):
        publish(folder, export=folder / "out")
    write_recipe(folder, SOURCES, mix=MIX, exclude=[{"name": "new", "where": "ordinal = 7"}])
    with pytest.raises(StaleError, match="is out of date"):
        publish(folder)
    Lake(folder / "lake").plan()
    with pytest.raises(StaleError, match="another plan"):
        publish(folder, export=folder / "out")
    assert hub.repos == {}


def test_a_lake_another_dataset_and_a_public_repo_are_not_written_unasked(hub, folder):
    Lake(folder / "lake").push(REPO)
    with pytest.raises(SourceError, match="holds a pushed lake"):
        publish(folder)
    hub.create(REPO)
    with pytest.raises(UsageError, match="--public"):
        publish(folder)
    hub.commit(REPO, {"data/a/train-00000.parquet": b"theirs"})
    with pytest.raises(SourceError, match="did not publish"):
        publish(folder, public=True)
    assert len(hub.repos[REPO].commits) == 2


def test_a_signed_url_reaches_neither_a_publication_nor_a_pushed_lake(hub, tmp_path):
    hub.commit("me/files", {"a.jsonl": write_jsonl(tmp_path / "a.jsonl", WEB)})
    url = f"{hub.url}/datasets/me/files/resolve/main/a.jsonl"
    signed = url.replace("://", "://ann:Xylophone@") + "?signature=Yggdrasil"
    build(tmp_path, {"a": {"path": signed}}, {"hub_repo": "me/lake"})
    publish(tmp_path)
    for name, listing in (("me/lake", "lake.json"), (REPO, "README.md")):
        files = hub.repos[name].files
        tables = [pq.ParquetFile(io.BytesIO(data)).read() for path, data in files.items() if path.endswith(".parquet")]
        assert url.encode() in files[listing]
        assert not re.search(
            "Xylophone|Yggdrasil", files[listing].decode() + repr([each.to_pylist() for each in tables])
        )


def test_a_published_hash_is_hex_and_lists_and_tables_take_it(folder):
    kept = rows_in(published(folder), "web/train")
    assert all(re.fullmatch("0x[0-9a-f]{16}", row["hash"]) for row in kept)
    write_jsonl(folder / "gone.jsonl", [{"hash": kept[0]["hash"]}])
    write_jsonl(folder / "grades.jsonl", [{"hash": kept[1]["hash"], "grade": 3}])
    tables = {
        "exclude": [{"name": "gone", "path": "gone.jsonl"}],
        "attribute": [{"name": "grade", "path": "grades.jsonl", "on": "hash"}],
    }
    lake = build(folder, SOURCES, mix=MIX, **tables)
    found = lake.sql("SELECT key FROM documents WHERE reason = 'excluded' OR grade = 3")["key"].to_pylist()
    assert set(found) == {kept[0]["key"], kept[1]["key"]}
