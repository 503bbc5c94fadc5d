"""How a running task and the coordinator talk: through a scratch folder, which works on a cluster too."""

import os
import pickle
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Self, TypeVar

from mixlake.storage.files import temporary

Report = TypeVar("Report")


@dataclass(frozen=True)
class Mailbox(Generic[Report]):
    """The task posts reports and warnings. The coordinator reads them, and closes the mailbox to stop the task."""

    folder: Path

    @classmethod
    def open(cls, scratch: Path) -> Self:
        folder = temporary(scratch)
        folder.mkdir()
        return cls(folder)

    def close(self) -> None:
        # The task may add a file meanwhile, so the folder is first moved out of its reach.
        with suppress(FileNotFoundError):
            shutil.rmtree(self.folder.rename(temporary(self.folder.parent)), ignore_errors=True)

    def is_open(self) -> bool:
        return self.folder.exists()

    def post(self, report: Report) -> None:
        """Replace the previous report. It is not synced, since only a running coordinator needs it."""
        with suppress(FileNotFoundError):
            draft = temporary(self.folder)
            draft.write_bytes(pickle.dumps(report))
            os.replace(draft, self.folder / "report")

    def latest(self) -> Report | None:
        with suppress(FileNotFoundError, EOFError, pickle.UnpicklingError):  # the worker's machine may have died
            return pickle.loads((self.folder / "report").read_bytes())
        return None

    def warn(self, text: str) -> None:
        with suppress(FileNotFoundError), open(self.folder / "warnings", "ab", buffering=0) as file:
            file.write(f"{text}\n".encode(errors="replace"))

    def warnings(self) -> list[str]:
        with suppress(FileNotFoundError):
            return (self.folder / "warnings").read_text("utf-8", "replace").split("\n")[:-1]
        return []
