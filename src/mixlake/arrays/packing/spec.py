"""The keys of a `pack` spec."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mixlake.arrays.schemas import child_path
from mixlake.errors import UsageError
from mixlake.recipe.fields import check_keys, choice, count, flag, keys_of, parse, setting, text
from mixlake.recipe.model import DEFAULT_TOKENIZER
from mixlake.recipe.toml_files import read_toml

EMPTY_LIST = ()
DTYPES = (
    "bool",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *(f"float{bits}" for bits in (16, 32, 64)),
)


def _fill(value: Any) -> Any:
    if not isinstance(value, int | float | str) and value != []:
        raise ValueError("a number, true or false, text in quotes, or []")
    return EMPTY_LIST if value == [] else value


def _pad(value: Any) -> Any:
    if not isinstance(value, int | float):
        raise ValueError("a number")
    return value


def _modulo(value: Any) -> int:
    # 2⁶³ is the usual way to make a hash fit int64, and one more than a count may be.
    return value if type(value) is int and 2**63 <= value < 2**64 else count(1)(value)


def _condition(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else text(value)


@dataclass(frozen=True, kw_only=True)
class Field:
    """How one field is packed. docs/pack.md describes each key."""

    dtype: str | None = setting(choice(*DTYPES), None)
    fill: float | str | tuple[()] | None = setting(_fill, None)
    tokenize: bool = setting(flag, False)
    max_tokens: int = setting(count(), 0)
    never_truncate: str | None = setting(_condition, None)
    width: int = setting(count(1, 2**31 - 1), 0)
    pad: float | None = setting(_pad, None)
    hash: bool = setting(flag, False)
    bitmask: int = setting(count(1, 2**24), 0)
    modulo: int = setting(_modulo, 0)


@dataclass(frozen=True, kw_only=True)
class PackSpec:
    """The whole --spec file."""

    tokenizer: str = setting(text, DEFAULT_TOKENIZER)
    shard_samples: int = setting(count(1), 10_000)
    fields: Mapping[str, Field] = field(default_factory=dict)
    folder: Path = Path()  # what a tokenizer's path is relative to

    def of(self, path: str) -> Field:
        return self.fields.get(path, _DEFAULT_FIELD)


_DEFAULT_FIELD = Field()


def heading(path: str) -> str:
    return f'[field."{path}"]'


def load_spec(path: Path) -> PackSpec:
    """Read and check a spec."""
    table = read_toml(path, "spec")
    check_keys(table, [*keys_of(PackSpec), "field"], str(path))
    tables = table.pop("field", {})
    if not isinstance(tables, dict) or not all(isinstance(each, dict) for each in tables.values()):
        raise UsageError(f"field in {path} must be one table for each field", f"start each like {heading('events.dt')}")
    fields: dict[str, Field] = {}
    for name, keys in _field_tables(tables, ""):
        if name in fields:
            raise UsageError(f'{path} has two tables for the field "{name}"', "make them one")
        fields[name] = _parse_field(name, keys)
    return parse(PackSpec, table, str(path), fields=fields, folder=path.parent)


def _field_tables(tables: dict[str, Any], path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Without its quotes, `[field.events.dt]` is a table within a table. It means the same field."""
    inner = {name: value for name, value in tables.items() if isinstance(value, dict)}
    if path and (len(inner) < len(tables) or not inner):
        yield path, {key: value for key, value in tables.items() if key not in inner}
    for name, table in inner.items():
        yield from _field_tables(table, child_path(path, name))


def _parse_field(path: str, table: dict[str, Any]) -> Field:
    for key in keys_of(PackSpec):
        if key in table:
            raise UsageError(f"{key} is under {heading(path)}", "move it to the top of the spec, above every table")
    each = parse(Field, table, heading(path))
    conflicts = {
        "max_tokens needs tokenize = true; width cuts other lists": each.max_tokens and not each.tokenize,
        "pad needs width": each.pad is not None and not each.width,
        "never_truncate needs max_tokens or width": each.never_truncate and not (each.max_tokens or each.width),
        "modulo would change token ids": each.modulo and each.tokenize and not each.hash,
        "a bitmask is always uint8": each.bitmask and each.dtype not in (None, "uint8"),
        "bitmask cannot go with width or tokenize": each.bitmask and (each.width or each.tokenize),
    }
    for problem, applies in conflicts.items():
        if applies:
            raise UsageError(f"in {heading(path)}, {problem}", "add or remove a key there")
    return each
