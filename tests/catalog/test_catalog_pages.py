"""The catalog's long lists lie in pages, so that a commit writes the same few bytes however long they are."""

import random

from making import tables_of, write_jsonl
from msgspec.structs import replace

from mixlake.catalog.changes import Work, with_work
from mixlake.catalog.model import FileRead, FilesRead, Parts
from mixlake.catalog.transaction import transaction
from mixlake.storage.lake_files import LakeFiles


def test_a_paged_list_is_a_list(tmp_path):
    rng, lake, paged, plain = random.Random(0), LakeFiles(tmp_path), FilesRead(), []
    for step in range(60):
        if rng.random() < 0.3:
            count = rng.choice([0, 31, 32, 33, 64, rng.randint(0, len(plain))])
            paged, plain = paged.head(lake, count), plain[:count]
        else:
            new = [FileRead(f"{step}.{number}", "") for number in range(rng.choice([0, 1, 31, 32, 33, 100]))]
            paged, plain = paged.extended(lake, new), plain + new
        start = rng.randint(0, len(plain))
        assert (paged.count, paged.read(LakeFiles(tmp_path), start)) == (len(plain), plain[start:])
        assert paged == FilesRead().extended(lake, plain), "equal lists are equal records, whatever their history"


def test_the_catalog_does_not_grow_with_the_stage(lake):
    def size_with(count):
        with transaction(LakeFiles(lake.path)) as change:
            stage = tables_of(lake.path).snapshot.stages["web"]
            [part] = stage.parts.read(change.lake)
            longer = replace(stage, parts=Parts().extended(change.lake, (replace(part, end=n) for n in range(count))))
            change.catalog = with_work(change.lake, change.catalog, "default", Work(stages=(longer,)))
            change.commit()
        return (lake.path / "lake.json").stat().st_size

    assert size_with(3200) < 1.05 * size_with(96)


def test_a_damaged_page_is_restored_from_its_copy(lake, tokenised):
    for number in range(70):
        write_jsonl(lake.path.parent / f"many/{number:02}.jsonl", [{"text": f"note {number}"}])
    recipe = lake.path.parent / "recipe.toml"
    recipe.write_text(recipe.read_text().replace('"web.jsonl"', '"many"'))
    lake.stage()
    pages = {path: path.read_bytes() for path in lake.path.glob("catalog/page-*")}
    assert len(pages) == 2
    tokenised.clear()
    for path in pages:
        path.write_text("{}")
    assert lake.status()["stale"] == ["there is no plan yet"]
    lake.stage()
    assert tokenised == [] and {path: path.read_bytes() for path in pages} == pages
