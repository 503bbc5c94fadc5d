"""The document at an offset of an exported file, as `why --at` finds it."""

import random
from dataclasses import replace

import pytest
from decoding import files, joined, stored
from exporting import planned
from making import tables_of

from mixlake.catalog.views import open_views
from mixlake.errors import UsageError
from mixlake.export.places import export_holding, place_in
from mixlake.workers.resources import Resources


@pytest.mark.parametrize(
    ("format", "flags"), [("llmc", {}), ("llmc", {"bos": "<|im_start|>"}), ("flat", {"val_by": "source"}), ("bin", {})]
)
@pytest.mark.slow
def test_a_files_own_offsets_lead_to_its_ids(mixed, tmp_path, format, flags):
    manifest = mixed.export(format, tmp_path, **flags)
    tokens = {row[:2]: row[2] for split in ("train", "val") for row in planned(mixed, split, "source, ordinal, tokens")}
    reached, rng = tables_of(mixed.path, tmp_path), random.Random(0)
    sizes = {entry["file"]: entry["tokens"] for entry in manifest["shards"] + manifest["val_shards"]}
    sizes |= {entry["file"]: entry["tokens"] for entry in manifest.get("val_parts", ())}
    for split in ("train", "val", *["val/notes"] * ("val_by" in flags)):
        path = files(tmp_path, format, split)[-1]
        size = sizes[path.relative_to(tmp_path).as_posix()]
        ids = joined(stored(tmp_path, format, split))[-size:]
        assert export_holding(path) == tmp_path
        for offset in (0, rng.randrange(size), size - 1):
            tables = reached if flags or offset % 2 else replace(reached, export=None)  # its name alone is enough
            with open_views(tables, Resources.resolve(1)) as db:
                place = place_in(db, tables, str(path), offset)
            assert place.is_separator == (ids[offset] in (0, 1))
            assert place.is_separator or tokens[place.source, place.ordinal][place.token] == ids[offset]
    with open_views(reached, Resources.resolve(1)) as db, pytest.raises(UsageError, match="has no offset"):
        place_in(db, reached, str(path), size)
