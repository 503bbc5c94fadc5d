"""Inputs that change under a build, and lakes that are damaged, shared or moved."""

import os
import shutil

import pyarrow.parquet as pq
import pytest
import running
from abuse import VIEWS
from making import documents, listed_files, rows, tables_of, write_jsonl
from msgspec.structs import replace

import mixlake
from mixlake.catalog.codec import encode_catalog
from mixlake.catalog.model import Parts
from mixlake.catalog.reading import reading
from mixlake.catalog.rewriting import map_stages
from mixlake.errors import BusyError, DamageError
from mixlake.storage.lake_files import LakeFiles

pytestmark = pytest.mark.slow


def spoil(path, at=None):
    """Change one byte, and leave the size and the modification time as they were."""
    status, data = path.stat(), bytearray(path.read_bytes())
    data[at or len(data) // 3] ^= 0x10
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("name", ["small/1.jsonl", "big.jsonl.gz"])
@pytest.mark.parametrize("words", ["changed while it was being read", "has vanished"])
def test_an_input_that_changes_or_vanishes(site, undisturbed, name, words):
    path = site.own_inputs() / name
    data = path.read_bytes()
    with site.paused(at="/parts/big/", count=1):
        path.unlink() if "vanished" in words else path.write_bytes(data[: len(data) // 2])
    assert site.code == 3
    assert f"{name} {words}" in site.log
    assert tables_of(site.path).snapshot.plan is None
    path.write_bytes(data)
    assert site.build() == undisturbed


def test_a_changed_file_is_staged_again_and_a_touched_one_is_not(built, new_site, tokenised):
    inputs = built.own_inputs()
    built.build()
    assert tokenised == []
    write_jsonl(inputs / "small/2.jsonl", documents(5, seed=9))
    changed = built.build(overwrite=True)
    assert 5 <= len(tokenised) <= 21 + 21 + 5
    fresh = new_site("fresh")
    fresh.recipe = built.recipe
    assert changed == fresh.build()


@pytest.mark.parametrize("harm", [spoil, os.unlink, lambda path: os.truncate(path, 100)], ids=["byte", "gone", "cut"])
def test_a_damaged_stage_file_is_never_exported(built, undisturbed, harm):
    path = built.parts()[1].path
    harm(built.path / path)
    with pytest.raises(DamageError, match=f"{path} is damaged or missing\n.*mixlake build"):
        built.lake.export(out=built.out)
    assert not (built.out / "manifest.json").exists()
    assert built.build() == undisturbed
    assert any(path in warning for warning in built.warnings)


def test_only_the_damaged_stage_file_is_made_again(built, undisturbed, tokenised):
    part = built.parts()[1]
    spoil(built.path / part.path)
    assert built.build() == undisturbed
    assert len(tokenised) == part.rows


def test_rot_that_leaves_no_trace_in_a_files_times_is_never_exported(built, undisturbed):
    part, lake = built.parts()[1], LakeFiles(built.path)
    group = pq.read_metadata(built.path / part.path).row_group(0)
    tokens = next(each for each in map(group.column, range(group.num_columns)) if "tokens." in each.path_in_schema)
    spoil(built.path / part.path, tokens.dictionary_page_offset + tokens.total_compressed_size // 2)
    lake.trust(part)
    lake.digests.save()
    assert built.build() == undisturbed
    assert any(part.path in warning for warning in built.warnings)


def test_every_other_damaged_file_is_made_again(built, undisturbed, tokenised):
    def one_of_each_kind():
        paths = sorted(listed_files(built.path))
        return {path.partition("-")[0]: path for path in paths if not path.startswith("parts/")}

    for kind in one_of_each_kind():
        path = one_of_each_kind()[kind]
        spoil(built.path / path)
        shutil.rmtree(built.out, ignore_errors=True)
        assert built.build() == undisturbed, path
    spoil(built.path / "tokenizer.json")
    assert built.build() == undisturbed
    assert (built.path / "tokenizer.json").read_bytes() == (built.recipe.parent / "tokenizer.json").read_bytes()
    assert tokenised == []


@pytest.mark.parametrize(
    "harm",
    [
        lambda data: b"",
        lambda data: data[:500],
        lambda data: b"[" * 100_000,
        lambda data: data.replace(b'"rows": ', b'"rows": 1', 1),
    ],
    ids=["empty", "cut", "deep", "edited"],
)
def test_a_damaged_catalog_says_how_to_go_on(built, undisturbed, tokenised, harm):
    catalog = built.path / "lake.json"
    catalog.write_bytes(harm(catalog.read_bytes()))
    for command in (built.lake.status, built.build):
        with pytest.raises(DamageError, match=r"lake\.json is damaged.*\n.*delete it"):
            command()
    catalog.unlink()
    assert built.build() == undisturbed
    assert tokenised == []


@pytest.mark.parametrize("at", ["/parts/", "/verdicts/", "/plan/"])
def test_readers_see_one_consistent_lake_during_a_build(built, undisturbed, at):
    built.own_inputs()
    built.recipe.write_text(built.recipe.read_text().replace("min_chars = 1", "min_chars = 300"))
    with built.paused(at=at, count=2):
        short = rows(built.lake, "SELECT count(*) FROM kept WHERE n_chars < 300")[0][0]
        assert rows(built.lake, "SELECT count(*) FROM documents") == [(663,)]
        assert rows(built.lake, "SELECT count(*) FROM plan ANTI JOIN kept USING (source, ordinal)") == [(0,)]
        assert short == 0 or rows(built.lake, VIEWS) == undisturbed[1]
        assert built.lake.status()["stale"]
        with pytest.raises(BusyError, match="another process is writing"):
            built.build()
    assert built.code == 0, built.log
    assert rows(built.lake, "SELECT count(*) FROM kept WHERE n_chars < 300") == [(0,)]


def test_a_readers_files_outlive_a_build_that_replaces_them(built):
    built.own_inputs()
    built.recipe.write_text(built.recipe.read_text().replace("min_chars = 1", "min_chars = 300"))
    with reading(LakeFiles(built.path), None) as [tables]:
        assert built.run() == 0
        built.lake.gc()
        assert all(
            (built.path / stored.path).exists() for stored in (*tables.all_parts, *tables.snapshot.small_files())
        )
        assert built.litter()
    built.build()
    assert built.litter() == []


def test_a_reader_that_is_still_writing_its_lease_fails_no_writer(built):
    with LakeFiles(built.path).leasing(b'{"format_ver'):
        assert built.lake.gc()["bytes"] == 0


def test_a_moved_lake_needs_none_of_its_sources(site, undisturbed):
    inputs = site.own_inputs()
    site.lake.stage(site.recipe)
    site.lake.plan()
    shutil.rmtree(inputs)
    site.path = site.path.rename(site.folder / "it's [a] lake*? é=1")
    site.lake.export(out=site.out)
    assert site.result() == undisturbed


def test_a_project_moved_whole_stages_nothing_again(built, undisturbed, new_site, tokenised):
    built.own_inputs()
    built.build()
    moved = new_site("moved")
    built.folder.replace(moved.folder)
    moved.recipe = None
    assert moved.build() == undisturbed
    assert tokenised == []


def test_sweeping_spares_what_is_not_mixlakes(built):
    others = [built.path / name for name in ("notes.txt", "stage/big/part-1.parquet", "plan/mine.parquet", "x.tmp")]
    for path in others:
        path.write_text("mine")
    built.build()
    assert [path.read_text() for path in others] == ["mine"] * 4


def test_a_catalog_cannot_point_outside_its_lake(built):
    outside = replace(built.parts()[0], path="parts/big/../../../part-0-0123456789abcdef.parquet")
    catalog = map_stages(
        tables_of(built.path).catalog, lambda stage: replace(stage, parts=Parts(count=1, newest=(outside,)))
    )
    (built.path / "lake.json").write_bytes(encode_catalog(catalog))
    with pytest.raises(DamageError, match="not a lake's"):
        built.lake.sql("FROM documents")


@pytest.mark.parametrize("name", ["back\\slash [1]", "a\\b*c?{d,e}", "quo'te\" $HOME;\n é=1"])
def test_a_lake_below_a_folder_with_an_odd_name(built, undisturbed, name):
    built.path, built.out = built.folder / name / "lake", built.folder / name / "out"
    assert built.build() == undisturbed
    assert mixlake.verify(built.out, lake=built.path).ok
    assert built.lake.snapshot().why(at="0:0")["count"] == 1


def test_a_path_that_is_not_utf8_is_refused(site):
    folder = site.folder / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    for arguments in ([], ["--lake", site.path], ["--lake", folder / "lake", "--out", site.out]):
        assert "not UTF-8" in running.mixlake("build", site.recipe, *arguments, cwd=folder, code=2).stderr
    assert not list(folder.iterdir())
