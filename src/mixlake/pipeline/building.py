"""The whole of `build`, `stage` and `plan`, around the steps that each takes."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

from mixlake.catalog.model import Catalog
from mixlake.catalog.transaction import Transaction, transaction
from mixlake.pipeline.run import Request, Run
from mixlake.progress import Progress
from mixlake.storage.lake_files import DamagedTable, LakeFiles
from mixlake.workers.executors import Workers
from mixlake.workers.resources import Resources

T = TypeVar("T")

Mirror = Callable[[Transaction], AbstractContextManager[None]]


@contextmanager
def _no_mirror(_: Transaction) -> Iterator[None]:
    yield


def run_steps(
    lake: LakeFiles,
    request: Request,
    steps: Callable[[Run], T],
    resources: Resources,
    scheduler: str | None,
    progress: Progress,
    mirror: Mirror | None = None,
) -> T:
    """Hold the lake, and take `steps` in a run. They are taken once more if they meet a damaged file."""
    if not (mirror or lake.folder.is_dir()):
        request.recipe_and_name(Catalog.new(), lake.folder)  # fails, before a folder is made for nothing
    with (
        transaction(lake) as change,
        (mirror or _no_mirror)(change),
        Workers(resources, scheduler) as workers,
        workers.sharing(lake.folder),
    ):

        def attempt() -> T:
            change.prune_attributes()
            run = Run(change, request, workers, progress)
            change.in_use = lambda: run.draft.small_files()
            with run.keeping_work():
                return steps(run)

        try:
            return attempt()
        except DamagedTable as error:  # found only on reading; the checks now see it too, and make the file again
            progress.warn(error.args[0])
            lake.digests.forget(error.path)
            return attempt()
