"""Where a recipe came from, which decides what its functions and models are."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Origin:
    folder: Path = Path()
    # For a recipe that the lake recorded and no file here gives: the digest that each function and model had.
    recorded: Mapping[str, str] | None = None
