"""A publication's dataset card: the configs that `datasets` reads, and the funnel, mix and recipe for people."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mixlake.catalog.snapshots import Tables
from mixlake.hub.published_rows import SPLITS, published_attributes
from mixlake.inspect.summary import FunnelRow, MixRow
from mixlake.messages.quantities import counted, show_count
from mixlake.recipe.model import Recipe, Source, with_sources
from mixlake.recipe.portable import ELSEWHERE, NOT_SHOWN, portable_path, shown_settings
from mixlake.text.controls import harmless

_SIZES = ("n<1K", "1K<n<10K", "10K<n<100K", "100K<n<1M", "1M<n<10M", "10M<n<100M", "100M<n<1B", "1B<n<10B")
_COLUMNS = {
    "`source`, `ordinal`": "The row's identity. Ordinals follow the order in which the source was read.",
    "`text`": "The text that was tokenised.",
    "`tokens`, `n_tokens`": "Token ids, with no special tokens added, and their number. `dropped` has no ids.",
    "`n_chars`, `truncated`": "The length of the whole text with its whitespace collapsed, and whether a limit cut it.",
    "`hash`, `key`": "What duplicates are found by. `hash` is a uint64, as `0x` and 16 hex digits.",
    "`file`, `row`": "Where in the source the row was.",
    "`score`, `meta`": "The source's own score, and the columns that the recipe keeps, as JSON.",
    "`reason`, `detail`": "Why the row was dropped.",
    "`duplicate_of_source`, `duplicate_of_ordinal`": "The kept document that a duplicate repeats.",
}


@dataclass(frozen=True)
class Contents:
    """What a publication has turned out to hold."""

    rows: Mapping[str, Mapping[str, int]]  # by source, then by split
    funnel: list[FunnelRow]
    mix: list[MixRow]
    text: bool
    previews: bool
    export_format: str | None


def card(name: str, tables: Tables, contents: Contents) -> str:
    """The README.md for the repo `name`."""
    recipe = with_sources(tables.recipe, [each for each in tables.recipe.sources if each.name in contents.rows])
    kept = [row for row in contents.funnel if row["reason"] == "kept"]
    documents, tokens = sum(row["documents"] for row in kept), sum(row["tokens"] or 0 for row in kept)
    stride, pin = not tables.snapshot.val_from and recipe.mix.val_stride, tables.tokenizer
    sections = [
        "\n".join(_metadata(contents.rows)),
        f"# {name.partition('/')[2]}",
        f"{counted(documents, 'document')} ({show_count(tokens)} tokens) kept from "
        f"{counted(len(contents.rows), 'source')} by mixlake, with every dropped row and the reason for it. "
        f"The tokenizer is {_code(pin.id)} ({pin.vocab_size:,} ids, sha256 `{pin.sha256}`).",
        "```python\nfrom datasets import load_dataset\n\n"
        f'rows = load_dataset("{name}", split="train", streaming=True)\n```',
        "Each source is a config, and `default` has them all. `train` and `validation` hold each kept document once, "
        "in reading order: they are neither shuffled nor weighted. "
        + (f"About one document in {stride} is held out, by its hash. " if stride else "")
        + "A split with no rows is left out.",
        "## Sources",
        _table(
            ["source", "origin", "license", *SPLITS],
            (
                [source.name, _origin(source, tables), source.license and _code(source.license)]
                + [contents.rows[source.name].get(each, 0) for each in SPLITS]
                for source in recipe.sources
            ),
        ),
        "Each source's own licence and terms apply to its rows.",
        "## Funnel",
        _table(list(contents.funnel[0]), (list(row.values()) for row in contents.funnel)),
        "## Mix",
        _table(list(contents.mix[0]), (list(row.values()) for row in contents.mix)),
        _pools(tables) if recipe.pools or recipe.phases else None,
        contents.export_format
        and f"`export/` holds this mix as shards in the format `{contents.export_format}`, with their manifest.",
        "## Columns",
        _table(
            ["column", "meaning"], (list(each) for each in _COLUMNS.items() if contents.text or each[0] != "`text`")
        ),
        "A chat's `text` is its rendering by the chat template, with the template's special tokens. `loss_tokens` has "
        "the start and the end of each span of its `tokens` that has loss, and `n_loss_tokens` counts those tokens. "
        "A document that is no chat has null in `loss_tokens`, and loss on every token." * tables.recipe.has_masks,
        (attributes := ", ".join(f"`{each}`" for each in published_attributes(tables, contents.text)))
        and f"Kept documents also have the recipe's attributes: {attributes}.",
        "A dropped row shows its source, ordinal, reason and sizes."
        + " Unless that could give unwanted text away, it also shows its key and its first 200 characters."
        * contents.previews,
        "## Recipe",
        "````toml\n" + "\n".join(_recipe_lines(recipe)) + "\n````",
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _pools(tables: Tables) -> str:
    """The table of pools. Names are set as code, since with `by` they hold a column's values, which may be any text."""
    assert tables.plan.pools
    rows = pq.read_table(pa.BufferReader(tables.lake.read(tables.plan.pools))).to_pylist()
    return _table(list(rows[0]), (list((row | {"pool": _code(row["pool"])}).values()) for row in rows))


def _metadata(rows: Mapping[str, Mapping[str, int]]) -> Iterator[str]:
    """The YAML header. Names are quoted, since a source may be called `2024` or `no`."""
    total = sum(sum(counts.values()) for counts in rows.values())
    size = _SIZES[min(len(_SIZES) - 1, max(0, len(str(total)) - 3))]
    yield from ("---", "task_categories: [text-generation]", "tags: [mixlake]", f'size_categories: ["{size}"]')
    yield "configs:"
    for config, sources in (("default", list(rows)), *((name, [name]) for name in rows if rows[name])):
        yield from (f'- config_name: "{config}"', "  data_files:")
        for split in SPLITS:
            if paths := [f'    - "data/{name}/{split}-*.parquet"' for name in sources if split in rows[name]]:
                yield from (f"  - split: {split}", "    path:", *paths)
    yield "---"


def _origin(source: Source, tables: Tables) -> str:
    if source.origin:
        return _code(source.origin)
    if not source.hub:
        paths = (portable_path(path).removeprefix(f"{ELSEWHERE}/") for path in source.path or ())
        return ", ".join(_code(path) for path in paths)
    commit = tables.snapshot.stages[source.name].commit
    facts = {"config": source.config, "split": source.split[0] if source.split else "train", "commit": commit}
    link = f"[{source.hub}](https://huggingface.co/datasets/{source.hub})"
    return ", ".join([link, *(f"{fact} {_code(value)}" for fact, value in facts.items() if value)])


def _code(text: str) -> str:
    """`text` as a Markdown code span that it cannot break out of: on one line, and between enough backticks."""
    line = harmless(text).replace("\n", " ")
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"`{line}`" if fence == "`" else f"{fence} {line} {fence}"


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *([_cell(value) for value in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: object) -> str:
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:.3f}"
    return "" if value is None else str(value).replace("|", "\\|").replace("\n", " ")


def _recipe_lines(recipe: Recipe) -> Iterator[str]:
    """The recipe as TOML, with only the keys that differ from their defaults."""
    for key, value in shown_settings(recipe).items():
        if isinstance(value, dict | list):
            for table in [value] if isinstance(value, dict) else value:
                yield from ("", f"[{key}]" if isinstance(value, dict) else f"[[{key}]]", *map(_line, table.items()))
        else:
            yield _line((key, value))


def _line(setting: tuple[str, Any]) -> str:
    key, value = setting
    return f"# {key} is set, but not shown" if value == NOT_SHOWN else f"{key} = {_toml(value)}"


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{json.dumps(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(_toml, value))}]" if isinstance(value, list) else json.dumps(value, ensure_ascii=False)
