"""What `verify` found, whichever kind of folder it read."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Audit:
    dataset: str  # the folder's name, or the name that it gives itself
    faults: list[dict[str, str]] = field(default_factory=list)
    samples: int = 0
    shards: int = 0
    tokens: int | None = None
    vocab_size: int | None = None
    bytes: int = 0
    shards_sha256: str | None = None  # upper-case hex, over the shards' bytes in listed order
    extras: dict[str, Any] = field(default_factory=dict)  # figures that only some kinds have

    def fault(self, file: str, problem: str) -> None:
        entry = {"file": file, "problem": problem}
        if entry not in self.faults[-20:]:
            self.faults.append(entry)

    def to_dict(self) -> dict[str, Any]:
        return (
            {"ok": not self.faults} | {key: value for key, value in vars(self).items() if key != "extras"} | self.extras
        )
