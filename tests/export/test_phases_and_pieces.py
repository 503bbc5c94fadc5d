"""Every format, the reader and `verify` on a mix with phases, long documents and attributes."""

import datasets
import pyarrow.parquet as pq
import pytest
from decoding import FORMATS, TOKEN_FORMATS, decoded, manifest_in, table
from exporting import EOS, cramped
from making import build, contents, documents, rows
from running import hub_tokenizer
from test_export_options import ids_of, problems
from test_verify_export import edited

from mixlake import ShardReader
from mixlake.cli.main import main
from mixlake.errors import StaleError

BOOKS = [
    {"text": "\n\n".join(f"{row['text']} «Où?» 🙂" for row in documents(12, seed)) + "没有空格的文字" * 40}
    for seed in range(10, 22)
]
SOURCES = {"web": {"rows": documents(150)}, "books": {"rows": [*BOOKS, {"text": "no"}, *documents(5, 9)]}}
RECIPE = {
    "clean": {"min_chars": 5, "min_tokens": 1, "max_tokens": 150, "long": "split"},
    "mix": {"shard_tokens": 3_000, "val_stride": 4, "val_shard_tokens": 2_500},
    "attribute": [{"name": "size", "sql": "{'kind': CASE WHEN n_chars > 1000 THEN 'long' ELSE 'short' END, 'k': 0.5}"}],
    "phase": [{"name": "stable", "tokens": 6_400}, {"name": "anneal", "tokens": 3_300, "weights": {"books": 1}}],
}


@pytest.fixture(scope="module")
def phased(tmp_path_factory, real_tokenizer):
    return build(tmp_path_factory.mktemp("phased"), SOURCES, tokenizer=str(real_tokenizer), **RECIPE)


def due(lake, split, where="true"):
    """The planned pieces' ids. A document's pieces follow each other in its `tokens`."""
    query = f"""SELECT tokens, piece, plan.n_tokens, source, ordinal FROM plan JOIN kept USING (source, ordinal)
                WHERE split = '{split}' AND {where} ORDER BY shard, position"""
    sizes = {}
    for path in (lake.path / "stage").glob("*/*.parquet"):
        for row in pq.read_table(path).to_pylist():
            sizes[row["source"], row["ordinal"]] = row.get("piece_tokens") or []
    found = []
    for tokens, piece, length, *identity in rows(lake, query):
        start = sum(sizes[tuple(identity)][:piece])
        found.append(tokens[start : start + length])
    return found


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.slow
def test_every_format_holds_the_pieces_and_starts_a_shard_with_each_phase(phased, tmp_path, real_tokenizer, format):
    manifest = phased.export(format, tmp_path, val_by="size.kind")
    for split in ("train", "val", "val/long"):
        expected = due(phased, "val", "size.kind = 'long'") if "/" in split else due(phased, split)
        assert len(expected) > 20 and max(map(len, expected)) <= 150
        if format in TOKEN_FORMATS:
            assert decoded(tmp_path, format, EOS, split) == expected
        if format in ("parquet", "jsonl", "nanochat"):
            assert ids_of(real_tokenizer, [text for (text,) in table(tmp_path, format, split, ["text"])]) == expected
    separators = sum(map(len, manifest["layout"]["separators"].values()))
    stable, anneal = (due(phased, "train", f"phase = '{name}'") for name in ("stable", "anneal"))
    first, second = (sum(len(ids) + separators for ids in each) for each in (stable, anneal))
    boundary = manifest["phases"][1]["first_shard"]
    assert manifest["phases"] == [
        {"name": "stable", "first_shard": 0, "first_token": 0, "tokens": first},
        {"name": "anneal", "first_shard": boundary, "first_token": first, "tokens": second},
    ]
    assert sum(shard["docs"] for shard in manifest["shards"][:boundary]) == len(stable)
    assert (boundary, manifest["n_shards"]) == {"megatron": (1, 2), "flat": (1, 2), "llmc": (2, 3)}.get(format, (3, 5))
    assert problems(tmp_path) == problems(tmp_path, phased) == ""
    if format in ("bin", "parquet"):
        with cramped(phased.path, 100_000, workers=3) as lake:
            lake.export(format, tmp_path / ".cramped", val_by="size.kind")
        assert contents(tmp_path / ".cramped") == contents(tmp_path)


def test_a_books_pieces_join_to_its_text_with_any_tokenizer(phased, tmp_path):
    gpt2 = hub_tokenizer("openai-community/gpt2")
    phased.export("parquet", tmp_path, columns="piece,size", tokenizer=gpt2)
    found = sorted(table(tmp_path, "parquet", "val", ["source", "ordinal", "piece", "text", "tokens", "size"]))
    assert [row[4] for row in found] == ids_of(gpt2, [row[3] for row in found])
    books = {}
    for _, ordinal, _, text, _, size in found:
        if size == {"kind": "long", "k": 0.5}:
            books[ordinal] = books.get(ordinal, "") + text
    assert books and all(text == BOOKS[ordinal - 1]["text"] for ordinal, text in books.items())
    assert problems(tmp_path, phased) == ""


def test_the_reader_and_load_dataset_start_at_a_phase(phased, tmp_path):
    reader, anneal = ShardReader(phased.path.parent / "out"), due(phased, "train", "phase = 'anneal'")
    assert list(reader.phases) == ["stable", "anneal"]
    batch, _ = next(reader.batches(1, len(anneal[0]), reader.phases["anneal"], eos=EOS))
    assert batch[0].tolist() == [*anneal[0], EOS]
    phased.export("hf", tmp_path / "hf")
    loaded = datasets.load_dataset(str(tmp_path / "hf"), "train-anneal", split="train", cache_dir=tmp_path / "cache")
    assert [ids[:-1] for ids in loaded["input_ids"]] == anneal


@pytest.mark.parametrize(
    ("format", "words"),
    [
        ("megatron", "for anneal: --train-data-path OUT/train-0001 "),
        ("llmc", "one phase's files"),
        ("hf", "train-stable"),
    ],
)
def test_a_trainer_that_shuffles_is_given_one_phase_at_a_time(phased, tmp_path, capsys, format, words):
    assert main(["export", "--lake", str(phased.path), "--format", format, "--out", str(tmp_path)]) == 0
    assert words.replace("OUT", str(tmp_path)) in capsys.readouterr().out


def test_verify_finds_phases_that_are_moved_or_lost(phased, tmp_path):
    stable, anneal = phased.export("bin", tmp_path)["phases"]
    with edited(tmp_path) as manifest:
        manifest["phases"][1]["first_shard"] -= 1
    assert "phases that do not divide" in problems(tmp_path)
    with edited(tmp_path) as manifest:
        manifest["phases"] = [stable | {"tokens": stable["tokens"] + anneal["tokens"]}]
    assert problems(tmp_path) == "" and "other phases than the lake's plan" in problems(tmp_path, phased)


def test_a_changed_attribute_is_another_export_only_where_it_is_used(tmp_path):
    def rebuilt(sql):
        return build(tmp_path, {"a": {"rows": documents(20)}}, attribute=[{"name": "n", "sql": sql}])

    lake = rebuilt("n_chars")
    for name, columns in (("plain", None), ("with", "n")):
        lake.export("jsonl", tmp_path / name, columns=columns)
    rebuilt("n_chars + 1").export("jsonl", tmp_path / "plain")
    with pytest.raises(StaleError, match="another snapshot"):
        lake.export("jsonl", tmp_path / "with", columns="n")


def test_the_manifest_names_the_run_that_a_mix_goes_on_from(tmp_path):
    sources = {"a": {"rows": documents(60)}}
    build(tmp_path, sources, mix={"tokens": 1_000})
    first = manifest_in(tmp_path / "out")
    build(tmp_path, sources, {"mix": "more", "out": tmp_path / "more"}, mix={"tokens": 1_000, "after": "default"})
    assert "after" not in first and "phases" not in first
    assert manifest_in(tmp_path / "more")["after"] == first["snapshot"]
