"""Masks and packed rows, from the export to the reader, `verify` and `why`."""

import hashlib
import json
import random
import shutil
from collections import Counter
from itertools import accumulate, pairwise

import numpy as np
import pyarrow.parquet as pq
import pytest
from chatting import END, chats, plain_chatml, source
from making import build, contents, documents, rows, tiny_tokenizer

from mixlake import DamageError, Lake, ShardReader, UsageError, verify
from mixlake.export.advice import advice_for
from mixlake.export.packing import count_rows, packing_of

CHATS = chats(120)
PHASES = [
    {"name": "stable", "tokens": 6000, "weights": {"web": 1}},
    {"name": "anneal", "tokens": 16_000, "weights": {"web": 1, "sft": 3}},
]


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chats")
    web = {"rows": documents(150) + documents(5, 1, (700, 900)), "max_tokens": 600}
    sources = {"web": web, "sft": source(folder, CHATS, max_epochs=2)}
    return build(folder, sources, mix={"shard_tokens": 8000, "val_stride": 10}, phase=PHASES)


def planned(lake, eos=None):
    """The ids and the mask of each train document, with `eos` where it is due."""
    of_chats = list(plain_chatml(each["messages"] for each in CHATS))
    query = """SELECT source, row, tokens[1 + before:before + plan.n_tokens] FROM (
                   SELECT *, (SELECT coalesce(sum(n), 0)::BIGINT FROM (SELECT DISTINCT piece, n_tokens AS n FROM plan o
                              WHERE (o.source, o.ordinal) = (p.source, p.ordinal) AND o.piece < p.piece)) AS before
                   FROM plan p) plan JOIN kept USING (source, ordinal) WHERE split = 'train' ORDER BY shard, position"""
    for name, row, tokens in rows(lake, query):
        ids, mask = of_chats[row - 1] if name == "sft" else (tokens, [1] * len(tokens))
        due = eos is not None and not (name == "sft" and eos == 2)
        yield [*ids, *[eos] * due], [*mask, *[int(name == "web")] * due]


def table(out):
    return [row for path in sorted(out.glob("train/*")) for row in pq.read_table(path).to_pylist()]


def labelled(ids, mask):
    return [id if has_loss else -100 for id, has_loss in zip(ids, mask, strict=True)]


@pytest.mark.parametrize(("eos", "id"), [(None, 0), (END, 2)])
def test_every_format_with_masks_has_the_planned_ones_and_one_eos(lake, tmp_path, eos, id):
    due = list(planned(lake, id))
    ids, mask = (np.concatenate(each) for each in zip(*due, strict=True))
    for format in ("hf", "olmo", "bin"):
        manifest = lake.export(format, tmp_path / format, eos=eos, val_by="source")
        assert verify(tmp_path / format, lake=lake.path).faults == [] == verify(tmp_path / format).faults
        assert manifest["total_tokens"] == len(ids) or format == "bin"
    assert [(row["input_ids"], row["labels"]) for row in table(tmp_path / "hf")] == [
        (own, labelled(own, loss)) for own, loss in due
    ]
    for suffix, dtype, values in (("npy", "<u2", ids), ("mask", bool, mask)):
        files = sorted((tmp_path / "olmo/train").glob(f"*.{suffix}"))
        assert np.array_equal(np.concatenate([np.fromfile(each, dtype) for each in files]), values)

    reader = ShardReader(tmp_path / "bin")
    assert [(reader[at].tolist(), reader.mask(at).tolist()) for at in range(len(reader))] == list(planned(lake))
    batches = list(reader.batches(3, 50, mask=True))
    assert len(batches) == (len(ids) - 1) // 150
    for at, values in enumerate((ids, mask)):
        assert np.array_equal(
            np.concatenate([each[at][:, :-1].ravel() for each in batches]), values[: 150 * len(batches)]
        )
    resumed = next(reader.batches(1, 50, batches[70][2], rank=2, world_size=3, mask=True))
    assert np.array_equal(resumed[0][0], batches[71][0][2]) and np.array_equal(resumed[1][0], batches[71][1][2])
    assert np.array_equal(next(reader.batches(3, 50, mask=False))[0], batches[0][0])
    with pytest.raises(UsageError, match="mask=True"):
        reader.batches(3, 50)


def plain_best_fit(lengths, most):
    rooms = []
    for size in sorted((min(most, each - at) for each in lengths for at in range(0, each, most)), reverse=True):
        best = min((room for room in rooms if room >= size), default=most)
        rooms = [*rooms, most] if best == most else rooms
        rooms[rooms.index(best)] -= size
    return sorted(rooms)


def test_packing_is_best_fit_longest_first_and_the_seed_only_shuffles():
    rng = random.Random(0)
    for _ in range(200):
        most = rng.randint(2, 60)
        lengths = np.array([rng.randint(0, rng.choice([5, 30, 150])) for _ in range(rng.randint(1, 80))] + [1])
        first, other = (packing_of(lengths, most, seed) for seed in (0, 1))
        for each in (first, other):
            assert sorted(each.order) == list(range(len(each.lengths)))
            sizes = np.add.reduceat(each.lengths[each.order], each.rows[:-1])
            assert sorted(most - sizes) == plain_best_fit(lengths.tolist(), most)
        assert count_rows(lengths, most) == len(sizes)
        assert len(sizes) < 15 or first.order.tolist() != other.order.tolist()


@pytest.mark.parametrize(("eos", "id"), [(None, 0), (END, 2)])
def test_packed_rows_hold_every_token_in_its_phase_and_why_finds_it(lake, tmp_path, eos, id):
    manifest = lake.export("hf", tmp_path / "a", pack=256, eos=eos)
    found, due = table(tmp_path / "a"), list(planned(lake, id))
    assert Counter(
        (tuple(row["input_ids"][low:high]), tuple(row["labels"][low:high]))
        for row in found
        for low, high in pairwise([0, *accumulate(row["seq_lengths"])])
    ) == Counter(
        (tuple(ids[at : at + 256]), tuple(labelled(ids, mask)[at : at + 256]))
        for ids, mask in due
        for at in range(0, len(ids), 256)
    )
    assert max(len(row["input_ids"]) for row in found) == 256 and manifest["lengths"]["packed_rows"] == len(found)
    assert manifest["phases"] == lake.export("hf", tmp_path / "whole", eos=eos)["phases"]
    assert "padding_free=True" in "".join(advice_for(manifest, "a"))
    assert verify(tmp_path / "a", lake=lake.path).faults == [] == verify(tmp_path / "a").faults
    Lake(lake.path, workers=1).export("hf", tmp_path / "b", pack=256, eos=eos)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")

    path = tmp_path / "a" / manifest["shards"][1]["file"]
    cells = [
        (number, *pair)
        for number, row in enumerate(pq.read_table(path).to_pylist())
        for pair in zip(row["input_ids"], row["labels"], strict=True)
    ]
    roles = set()
    for offset in range(5, len(cells), len(cells) // 8):
        answer = lake.snapshot().why(at=f"{path}:{offset}")
        at, [fate] = answer["at"], answer["documents"]
        assert at["row"] == cells[offset][0] and (at["id"] == cells[offset][1] or at["is_separator"])
        if fate["source"] == "sft" and "is_separator" not in at:
            messages = CHATS[fate["row"] - 1]["messages"]
            [(ids, _)] = plain_chatml([messages])
            assert at["turn"] == ids[: at["token"] + 1].count(1) and at["role"] == messages[at["turn"] - 1]["role"]
            assert at["has_loss"] == (cells[offset][2] != -100)
            roles.add(at["role"])
    assert roles


def test_what_would_lose_a_mask_or_divide_a_chat_is_refused(lake, tmp_path):
    for options, way_out in [
        *(({"format": name}, 'loss = "all"') for name in ("megatron", "flat", "ds", "llmc", "parquet", "nanochat")),
        ({"format": "hf", "pack": 64}, "max_tokens = 63 for sft"),
        ({"format": "hf", "tokenizer": tiny_tokenizer()}, "set tokenizer in a recipe"),
        ({"format": "bin", "pack": 64}, "--format hf"),
        ({"format": "hf", "pack": 0}, "from 2"),
        ({"format": "hf", "pack": 64, "columns": "source"}, "--columns"),
    ]:
        with pytest.raises(UsageError, match=way_out):
            lake.export(out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_chats_with_loss_on_all_go_into_any_format_with_one_eos(tmp_path):
    sources = {"sft": source(tmp_path, CHATS[:30], loss="all"), "web": {"rows": documents(20)}}
    lake = build(tmp_path, sources, mix={"val_stride": 0})
    for format in ("flat", "megatron", "ds", "llmc"):
        lake.export(format, tmp_path / format, eos=END)
        assert verify(tmp_path / format, lake=lake.path).faults == [] == verify(tmp_path / format).faults
    turns = sum(len(each["messages"]) for each in CHATS[:30])
    assert (np.fromfile(tmp_path / "flat/train.bin", "<u2") == 2).sum() == turns + 20


def test_a_changed_mask_is_found_even_with_its_checksum_mended(lake, tmp_path):
    manifest = lake.export("bin", tmp_path / "a")
    entry = manifest["shards"][1]["companions"][0]
    data = bytearray((tmp_path / "a" / entry["file"]).read_bytes())
    data[9] ^= 1
    (tmp_path / "a" / entry["file"]).write_bytes(data)
    entry["sha256"] = hashlib.sha256(data).hexdigest()
    (tmp_path / "a/manifest.json").write_text(json.dumps(manifest))
    [fault] = verify(tmp_path / "a", lake=lake.path).faults
    assert "differs from the lake's plan in 1 document" in fault["problem"]
    (shutil.copytree(tmp_path / "a", tmp_path / "b") / entry["file"]).unlink()
    with pytest.raises(DamageError, match=r"\.mask is missing"):
        ShardReader(tmp_path / "b")
    (tmp_path / "b/.mixlake-export").unlink()
    lake.export("hf", tmp_path / "b", overwrite=True)
    assert not list((tmp_path / "b").rglob("*.mask"))
