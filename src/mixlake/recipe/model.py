"""The recipe's tables and keys."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from mixlake.errors import UsageError, suggestion
from mixlake.recipe import fields
from mixlake.recipe.attributes import KINDS, Declared, Filter, parse_attribute
from mixlake.recipe.clean import Clean
from mixlake.recipe.extending import MERGED_BY_NAME, resolved
from mixlake.recipe.fields import (
    choice,
    count,
    flag,
    keys_of,
    non_default,
    number,
    or_false,
    parse,
    setting,
    table_of,
    text,
    texts,
)
from mixlake.recipe.location import Location
from mixlake.recipe.mixing import MOST_EPOCHS, Mix, Phase, Pool, check_mixing
from mixlake.recipe.names import plain_name
from mixlake.recipe.origin import Origin
from mixlake.recipe.toml_files import read_toml
from mixlake.storage.folders import DEFAULT_MIX, local_path

DEFAULT_TOKENIZER = "HuggingFaceTB/SmolLM2-135M"
PLAIN = "plain"  # in place of a chat template


@dataclass(frozen=True, kw_only=True)
class Dedup:
    """`[dedup]`: which kinds of duplicate are dropped."""

    exact: bool = setting(flag, True)
    keys: str = setting(choice("auto", "global", "off"), "auto")
    near: float | Literal[False] = setting(or_false(number(0, 1, above=True)), False)


@dataclass(frozen=True, kw_only=True)
class Contamination:
    """`[contamination]`: how documents are matched against benchmarks."""

    ngram: int = setting(count(1, 200), 13)
    min_words: int = setting(count(1), 8)
    template_items: int = setting(count(1), 10)
    ignore: tuple[str, ...] = setting(texts, ())
    overlap: float | Literal[False] = setting(or_false(number(0, 1, above=True)), 0.5)


@dataclass(frozen=True, kw_only=True)
class Source(Location):
    """A `[[source]]`: files of training text, with the columns to read and the budget in tokens."""

    clean: Clean = field(default_factory=Clean)
    recipe_origin: Origin = field(default_factory=Origin, compare=False)
    tokenizer: str = field(default=DEFAULT_TOKENIZER, compare=False)  # the recipe's, which may bring the chat template
    text_sql: str | None = setting(text, None)
    sample: float | None = setting(number(0, 1), None)
    tokens: int | None = setting(count(1), None)
    key: str | Literal[False] | None = setting(or_false(text), None)
    score: str | None = setting(text, None)
    min_score: float | None = setting(number(), None)
    where: str | None = setting(text, None)
    keep_columns: tuple[str, ...] = setting(texts, ())
    weight: float | None = setting(number(0), None)
    max_epochs: float = setting(number(0, MOST_EPOCHS, above=True), 1.0)
    file_order: str = setting(choice("path", "shuffled"), "path")
    license: str | None = setting(text, None)
    origin: str | None = setting(text, None)
    url: str | None = setting(text, None)
    damaged_files: str = setting(choice("stop", "salvage"), "stop")
    messages: str | None = setting(text, None)
    tools: str | None = setting(text, None)
    chat_template: str | None = setting(text, None)
    loss: str | None = setting(choice("assistant", "last", "all"), None)
    text: str = setting(text, "text")

    @property
    def has_template(self) -> bool:
        return bool(self.messages) and self.chat_template != PLAIN

    @property
    def template_pin(self) -> str:
        """The name under which its template's digest is pinned."""
        return f'the chat template of "{self.name}"'

    @property
    def loss_on(self) -> str:
        return (self.loss or "assistant") if self.has_template else "all"


@dataclass(frozen=True, kw_only=True)
class Benchmark(Location):
    """A `[[benchmark]]`: evaluation items that no kept document may share words with."""

    columns: tuple[str, ...] = setting(texts)
    ngram: int | None = setting(count(1, 200), None)
    min_words: int | None = setting(count(1), None)
    min_matches: int = setting(count(1), 1)
    overlap: float | Literal[False] | None = setting(or_false(number(0, 1, above=True)), None)

    def matching(self, shared: Contamination) -> Contamination:
        """The `shared` settings, with those that this benchmark sets for itself."""
        own = {key: value for key, value in table_of(self).items() if key in keys_of(shared)}
        return replace(shared, **own)


@dataclass(frozen=True, kw_only=True)
class Exclude(Location):
    """An `[[exclude]]`: rows to drop, named by a list of keys, hashes or domains, or by a condition."""

    where: str | None = setting(text, None)
    key: str | None = setting(text, None)
    domains: tuple[str, ...] | None = setting(texts, None)
    erase: bool = setting(flag, False)
    twins: bool = setting(flag, True)
    sources: tuple[str, ...] | None = setting(texts, None)

    @property
    def title(self) -> str:
        return self.label

    @property
    def takes_twins(self) -> bool:
        """A blocked site's pages may be copies of good ones, so those go too only where they must be erased."""
        return self.twins and (self.erase or not self.domains)

    @property
    def located(self) -> "Exclude":
        """With `path` for its files, whichever key names them."""
        return replace(self, path=self.domains, format="text") if self.domains else self


_TABLES = {"clean": Clean, "dedup": Dedup, "contamination": Contamination, "mix": Mix}
fields.KEYS_BY_HEADING |= {
    "no heading, at the top of the file": ["tokenizer", "extends"],
    **{f"[{name}]": keys_of(kind) for name, kind in _TABLES.items()},
    **{f"[[{kind.__name__.lower()}]]": keys_of(kind) for kind in (Source, Benchmark, Exclude, Filter, Pool, Phase)},
    "[[attribute]]": [key for kind in KINDS.values() for key in keys_of(kind)],
}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A validated recipe. Make one with `Recipe.load` or `Recipe.from_dict`; its attributes are not public."""

    name: str
    tokenizer: str
    dedup: Dedup
    contamination: Contamination
    mix: Mix
    sources: tuple[Source, ...]
    benchmarks: tuple[Benchmark, ...]
    excludes: tuple[Exclude, ...]
    folder: Path
    file: Path | None = None
    attributes: tuple[Declared, ...] = ()
    filters: tuple[Filter, ...] = ()
    pools: tuple[Pool, ...] = ()
    phases: tuple[Phase, ...] = ()
    origin: Origin = field(default_factory=Origin, compare=False)
    bases: tuple[Path, ...] = field(default=(), compare=False)  # the files that it extends, the nearest first
    written: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)  # own and inherited keys
    # What it takes for keys that are not set, where that is not today's default. See `with_defaults`.
    defaults: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Recipe":
        """Read a TOML recipe. Its paths are relative to its folder."""
        file = Path(os.path.abspath(path))
        return _recipe(read_toml(Path(path), "recipe"), file.parent, file)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], folder: str | os.PathLike[str] = ".") -> "Recipe":
        """Build a recipe from what its TOML would parse to. Its paths are relative to `folder`."""
        return _recipe(data, Path(os.path.abspath(folder)), None)

    @property
    def has_masks(self) -> bool:
        return any(source.loss_on != "all" for source in self.sources)

    def to_dict(self) -> dict[str, Any]:
        """The recipe with every default filled in, as `from_dict` takes it."""
        return {
            **({} if self.name == DEFAULT_MIX else {"name": self.name}),
            "tokenizer": self.tokenizer,
            "dedup": table_of(self.dedup),
            "contamination": table_of(self.contamination),
            "mix": table_of(self.mix),
            "source": [table_of(source) | table_of(source.clean) for source in self.sources],
            "benchmark": [table_of(benchmark) for benchmark in self.benchmarks],
            "exclude": [table_of(exclude) for exclude in self.excludes],
            **{kind: list(map(table_of, entries)) for kind, entries in _optional_entries(self).items() if entries},
        }


def _optional_entries(recipe: Recipe) -> dict[str, tuple[Any, ...]]:
    return {"attribute": recipe.attributes, "filter": recipe.filters, "pool": recipe.pools, "phase": recipe.phases}


def _recipe(data: Mapping[str, Any], folder: Path, file: Path | None) -> Recipe:
    """Resolve, parse and check a recipe's keys."""
    shown = file.name if file else "the recipe"
    fields.check_keys(data, ["name", "extends", "tokenizer", *_TABLES, *MERGED_BY_NAME, "pool", "phase"], shown)
    name = data.get("name", file.stem if file and "extends" in data else DEFAULT_MIX)
    try:
        plain_name(name)
    except ValueError as error:
        raise UsageError(f"the mix's name must be {error}, not {name!r}", f"set name at the top of {shown}") from None
    data, bases = resolved(data, local_path(folder, "the recipe"), file)
    tables: dict[str, Any] = {key: parse(kind, data.get(key, {}), f"[{key}]") for key, kind in _TABLES.items()}
    tokenizer = data.get("tokenizer", DEFAULT_TOKENIZER)
    if not isinstance(tokenizer, str) or not tokenizer:
        raise UsageError(f"tokenizer in {shown} must be a Hub model or the path of a tokenizer.json, in quotes")
    del tables["clean"]  # it has been checked, and each source takes its keys
    recipe = Recipe(
        name=name,
        tokenizer=tokenizer,
        sources=_sources(data, {}, Origin(folder)),
        benchmarks=tuple(parse(Benchmark, table, where) for table, where in _entries(data, "benchmark")),
        excludes=tuple(parse(Exclude, table, where) for table, where in _entries(data, "exclude")),
        attributes=tuple(parse_attribute(table, where) for table, where in _entries(data, "attribute")),
        filters=tuple(parse(Filter, table, where) for table, where in _entries(data, "filter")),
        pools=tuple(parse(Pool, table, where) for table, where in _entries(data, "pool")),
        phases=tuple(parse(Phase, table, where) for table, where in _entries(data, "phase")),
        origin=Origin(folder),
        folder=folder,
        file=file,
        bases=bases,
        written=data,
        **tables,
    )
    if not recipe.sources:
        raise UsageError(f"{shown} has no source", "add a [[source]] with a name and a path, or run `mixlake init`")
    _check(recipe)
    return recipe


def _check(recipe: Recipe) -> None:
    """Raise UsageError for the mistakes that concern more than one key."""
    source_names = [source.name for source in recipe.sources]
    located = {"source": recipe.sources, "benchmark": recipe.benchmarks, "exclude": recipe.excludes}
    for kind, entries in (located | _optional_entries(recipe)).items():
        seen: set[str] = set()
        for entry in entries:
            if entry.name.lower() in seen:
                raise UsageError(f'{kind} "{entry.name}" is named twice', "names must differ in more than case")
            seen.add(entry.name.lower())
            if isinstance(entry, Location):
                _check_location(entry)
    check_mixing(recipe.mix, recipe.pools, recipe.phases, {source.name: source.weight for source in recipe.sources})
    limited: tuple[Declared | Filter | Exclude, ...] = (*recipe.attributes, *recipe.filters, *recipe.excludes)
    for each in limited:
        if name := next((name for name in each.sources or () if name not in source_names), None):
            raise UsageError(
                f'{each.title} names the source "{name}", which the recipe lacks', suggestion(name, source_names)
            )
    for benchmark in recipe.benchmarks:
        if not benchmark.columns:
            raise UsageError(f"{benchmark.label} lists no columns", 'name those to protect: columns = ["question"]')
    for exclude in recipe.excludes:
        if exclude.key and (exclude.where or exclude.domains):
            other = "where" if exclude.where else "domains"
            raise UsageError(f"{exclude.label} sets key, which names a list's column, and {other}", "remove key")
        if exclude.erase and exclude.where:
            raise UsageError(
                f"{exclude.label} sets erase with where, which could not tell the rows again once they are erased",
                "write their hashes to a file with `mixlake sql --out`, and name that in path",
            )


def _entries(data: Mapping[str, Any], key: str) -> list[tuple[Any, str]]:
    """Each `[[key]]` table, with what a message calls it."""
    tables = data.get(key, [])
    if not isinstance(tables, list | tuple) or not all(isinstance(table, Mapping) for table in tables):
        raise UsageError(f"each {key} must be a table of its own", f"head it [[{key}]], with double brackets")
    return [
        (table, f'[[{key}]] "{table["name"]}"' if "name" in table else f"[[{key}]] number {index}")
        for index, table in enumerate(tables, 1)
    ]


def _sources(data: Mapping[str, Any], defaults: Mapping[str, Any], origin: Origin) -> tuple[Source, ...]:
    def set_in(table: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in table.items() if value is not None}

    written = ((set_in(data.get("clean", {})) | set_in(table), where) for table, where in _entries(data, "source"))
    shared = {"recipe_origin": origin, "tokenizer": data.get("tokenizer", DEFAULT_TOKENIZER)}
    return tuple(_source({**_implied_by(table), **defaults, **table}, where, shared) for table, where in written)


def _implied_by(source: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults that follow from a source's other keys."""
    # A budget takes the head of a source, and files are often named by date or topic.
    return {
        "file_order": "shuffled" if source.get("tokens") else "path",
        "long": "cut" if source.get("max_chars") else "split",
        **({"max_tokens": 0} if source.get("messages") else {}),  # a limit would drop a chat, not divide it
    }


def _source(table: Mapping[str, Any], where: str, shared: Mapping[str, Any]) -> Source:
    clean_keys = fields.keys_of(Clean)
    fields.check_keys(table, fields.keys_of(Source) + clean_keys, where)
    clean = parse(Clean, {key: table[key] for key in clean_keys if key in table}, where)
    own = {key: value for key, value in table.items() if key not in clean_keys}
    source = parse(Source, own, where, clean=clean, **shared)
    if source.text_sql and source.text != "text":
        raise UsageError(f"{where} sets both text and text_sql", "remove one of them")
    if source.messages and (source.text_sql or source.text != "text"):
        raise UsageError(f"{where} sets both messages and {'text_sql' if source.text_sql else 'text'}", "remove one")
    for key in ("tools", "chat_template", "loss"):
        if getattr(source, key) and not source.messages:
            raise UsageError(f"{where} sets {key}, which applies only with messages", f"set messages, or remove {key}")
    if source.chat_template == PLAIN and source.loss not in (None, "all"):
        raise UsageError(f'{where} sets loss, and chat_template = "plain" has loss on all', "remove one of them")
    if source.split and len(source.split) > 1:
        raise UsageError(f"{where} lists several splits", "give each split a [[source]] of its own")
    return source


def _check_location(entry: Location) -> None:
    ways = ["path", "where", "hub", "domains"] if isinstance(entry, Exclude) else ["path", "hub"]
    if sum(bool(getattr(entry, way)) for way in ways) != 1:
        raise UsageError(f"{entry.label} must set exactly one of: {', '.join(ways)}")
    for key in ("config", "split", "revision"):
        if getattr(entry, key) and not entry.hub:
            raise UsageError(f"{entry.label} sets {key}, which applies only with hub", f"remove {key}")


def with_origin(recipe: Recipe, origin: Origin) -> Recipe:
    sources = tuple(replace(each, recipe_origin=origin) for each in recipe.sources)
    return replace(recipe, origin=origin, sources=sources)


def with_defaults(recipe: Recipe, defaults: Mapping[str, Any]) -> Recipe:
    """The recipe as written, read with the defaults that were in force when a snapshot's sources were staged."""
    if defaults == recipe.defaults:
        return recipe
    sources = _sources(recipe.written, of_sources(defaults), recipe.origin)
    matching = {key: defaults[key] for key in defaults.keys() & keys_of(Contamination)}
    contamination = parse(Contamination, matching | recipe.written.get("contamination", {}), "[contamination]")
    return replace(recipe, defaults=defaults, sources=sources, contamination=contamination)


def of_sources(defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a snapshot's defaults that shape its sources' stages, and not how benchmarks are matched."""
    return {key: value for key, value in defaults.items() if key not in keys_of(Contamination)}


def with_sources(recipe: Recipe, sources: Sequence[Source]) -> Recipe:
    return replace(recipe, sources=tuple(sources))


def settings_of(recipe: Recipe) -> dict[str, Any]:
    """What the recipe sets to other than a default, less its name, in the shape that `from_dict` takes."""
    matching = non_default(recipe.contamination)
    settings = {
        "tokenizer": None if recipe.tokenizer == DEFAULT_TOKENIZER else recipe.tokenizer,
        **{name: non_default(getattr(recipe, name)) for name in _TABLES if name != "clean"},
        "contamination": dict(each for each in matching.items() if each not in recipe.defaults.items()),
        "source": [_settings_of_source(source, recipe.defaults) for source in recipe.sources],
        "benchmark": list(map(non_default, recipe.benchmarks)),
        "exclude": list(map(non_default, recipe.excludes)),
        **{kind: list(map(non_default, entries)) for kind, entries in _optional_entries(recipe).items()},
    }
    return json.loads(json.dumps({key: value for key, value in settings.items() if value}))


def _settings_of_source(source: Source, defaults: Mapping[str, Any]) -> dict[str, Any]:
    chosen = non_default(source) | non_default(source.clean)
    implied = _implied_by(chosen) | of_sources(defaults)
    every = table_of(source) | table_of(source.clean)
    return {key: value for key, value in every.items() if (value != implied[key] if key in implied else key in chosen)}
