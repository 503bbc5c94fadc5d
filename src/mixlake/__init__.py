"""Build a language model's pre-training mix as Parquet tables that account for every row."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mixlake.errors import (
    BusyError,
    ContaminationError,
    DamageError,
    EmptyMixError,
    MachineError,
    MixlakeError,
    SourceError,
    StaleError,
    UsageError,
)

if TYPE_CHECKING:
    from mixlake.arrays.npz import open_npz
    from mixlake.arrays.tar_index import TarIndex
    from mixlake.export.reader import ShardReader
    from mixlake.lake import Lake
    from mixlake.messages.progress import Event
    from mixlake.recipe.model import Recipe
    from mixlake.snapshot import Snapshot
    from mixlake.verification.folders import verify

__version__ = "0.3.0"

__all__ = [
    "BusyError",
    "ContaminationError",
    "DamageError",
    "EmptyMixError",
    "Event",
    "Lake",
    "MachineError",
    "MixlakeError",
    "Recipe",
    "ShardReader",
    "Snapshot",
    "SourceError",
    "StaleError",
    "TarIndex",
    "UsageError",
    "open_npz",
    "verify",
]

# Imported on first use: a trainer that wants ShardReader should not wait for DuckDB and Arrow.
_HOMES = {
    "Event": "mixlake.messages.progress",
    "Lake": "mixlake.lake",
    "Recipe": "mixlake.recipe.model",
    "ShardReader": "mixlake.export.reader",
    "Snapshot": "mixlake.snapshot",
    "verify": "mixlake.verification.folders",
    "TarIndex": "mixlake.arrays.tar_index",
    "open_npz": "mixlake.arrays.npz",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mixlake' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
