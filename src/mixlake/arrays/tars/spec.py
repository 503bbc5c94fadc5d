"""The keys of an `index-tars` spec."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mixlake.errors import UsageError, suggestion
from mixlake.recipe.fields import count, keys_of, parse, setting, text, texts
from mixlake.recipe.toml_files import read_toml

_INDEX_COLUMNS = ("tier", "val", "path", "offset", "size", "uid", "cell", "source", "y")


def _columns(value: Any) -> tuple[str, ...]:
    names = texts(value)
    if len(set(names)) < len(names):
        raise ValueError("a list that names each column once")
    return names


def _tiers(value: Any) -> dict[str, tuple[str, ...]]:
    if not isinstance(value, dict) or not value:
        raise ValueError('a table of lines such as train = "train/*.parquet"')
    if not all(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,119}", name) for name in value):
        raise ValueError("a table whose names can name files: letters, digits, and then also _ . or -")
    if len({name.lower() for name in value}) < len(value):
        raise ValueError("a table whose names differ by more than case")
    return {name: texts(globs) for name, globs in value.items()}


@dataclass(frozen=True, kw_only=True)
class TarSpec:
    """The SPEC file. docs/index-tars.md describes each key."""

    index_root: str = setting(text)
    data_root: str = setting(text)
    suffix: str = setting(text, ".mp3")
    uid: str = setting(text, "uid")
    source: str = setting(text, "source")
    cells: tuple[str, ...] = setting(_columns, ())
    targets: tuple[str, ...] = setting(_columns, ())
    tail_targets: tuple[str, ...] | None = setting(_columns, None)
    extra: tuple[str, ...] = setting(_columns, ())
    tiers: Mapping[str, tuple[str, ...]] = setting(_tiers)
    heldout: str = setting(text)
    stats_tier: str = setting(text)
    val_size: int = setting(count(1), 2048)
    seed: int = setting(count(), 20260928)
    folder: Path  # what the two roots are relative to

    @property
    def sidecar_folder(self) -> Path:
        return self.folder / Path(self.index_root).expanduser()

    @property
    def tar_folder(self) -> Path:
        return self.folder / Path(self.data_root).expanduser()

    @property
    def carried(self) -> list[str]:
        """The sidecars' columns that go into the index under their own names."""
        return list(dict.fromkeys((*self.targets, *self.extra)))


def load_spec(path: Path) -> TarSpec:
    """Read and check a spec."""
    table = read_toml(path, "spec")
    for key in keys_of(TarSpec):
        if isinstance(table.get("tiers"), dict) and key in table["tiers"] and key not in table:
            raise UsageError(f"{key} in {path} is under [tiers], which makes it a tier", "move it above [tiers]")
    spec = parse(TarSpec, table, str(path), folder=path.parent)
    for key, tier in (("heldout", spec.heldout), ("stats_tier", spec.stats_tier)):
        if tier not in spec.tiers:
            raise UsageError(f'{key} = "{tier}" in {path} is not in [tiers]', suggestion(tier, spec.tiers))
    for tier in spec.tiers:
        if tier.lower() == "val" and tier != spec.heldout:
            raise UsageError(f'the training tier "{tier}" in {path} would share val.npz', "rename that tier")
    for name in spec.tail_targets or ():
        if name not in spec.targets:
            raise UsageError(f'tail_targets in {path} has "{name}", which is no target', suggestion(name, spec.targets))
    for name in spec.carried:
        if name.lower() in _INDEX_COLUMNS:
            raise UsageError(
                f'"{name}" in {path} cannot be a target or an extra: the index has a column of that name',
                "leave it out, or rename it in the sidecars",
            )
    return spec
