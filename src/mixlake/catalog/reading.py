"""Read a lake while a writer may be at work."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from mixlake.catalog.codec import encode_catalog, load_catalog
from mixlake.catalog.model import Catalog
from mixlake.catalog.retention import files_of, only_snapshots
from mixlake.catalog.snapshots import Tables, resolve
from mixlake.storage.folders import PathLike
from mixlake.storage.lake_files import DamagedTable, LakeFiles

OF_ANOTHER_SNAPSHOT = "build that snapshot's own recipe again under another name with --mix, or pull a copy of the lake"


@contextmanager
def reading(lake: LakeFiles, *refs: PathLike | None) -> Iterator[list[Tables]]:
    """The snapshots that `refs` stand for. The sweep leaves their files in place until the block ends."""
    with reading_chosen(lake, lambda catalog: [resolve(lake, catalog, ref) for ref in refs]) as tables:
        yield tables


@contextmanager
def reading_chosen(lake: LakeFiles, choose: Callable[[Catalog], list[Tables]]) -> Iterator[list[Tables]]:
    """Like `reading`, for the snapshots that `choose` picks from the catalog."""
    with ExitStack() as lease, ExitStack() as everything:
        catalog = everything.enter_context(reading_everything(lake))
        tables = choose(catalog)
        if catalog.is_upgraded:
            with suppress(OSError):  # a reader cannot write in another user's lake
                needed = (side.snapshot for each in tables for side, _ in each.sides)
                lease.enter_context(lake.leasing(encode_catalog(only_snapshots(catalog, needed))))
                lease.enter_context(remembering_digests(lake))
                everything.close()
        try:
            yield tables
        except DamagedTable as error:
            if not any(
                each.mix and error.path in files_of(lake, only_snapshots(catalog, [each.snapshot])) for each in tables
            ):
                error.args = (error.args[0], OF_ANOTHER_SNAPSHOT)
            raise


@contextmanager
def reading_everything(lake: LakeFiles) -> Iterator[Catalog]:
    """The whole catalog. No file at all is swept until the block ends."""
    lake.require()
    with lake.as_reader(create=False):
        yield load_catalog(lake) or Catalog.new()


@contextmanager
def remembering_digests(lake: LakeFiles) -> Iterator[None]:
    """Save the digests that the block computes. A file that it finds damaged is hashed again on its next use."""
    try:
        yield
    except DamagedTable as error:
        lake.digests.forget(error.path)
        raise
    finally:
        lake.digests.save()
