"""Read a lake while a writer may be at work."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from mixlake.catalog.codec import encode_catalog, load_catalog
from mixlake.catalog.model import FORMAT_VERSION, Catalog
from mixlake.catalog.retention import only_snapshots
from mixlake.catalog.snapshots import Tables, resolve
from mixlake.catalog.upgrade import with_ids
from mixlake.storage.folders import PathLike
from mixlake.storage.lake_files import DamagedTable, LakeFiles


@contextmanager
def reading(lake: LakeFiles, *refs: PathLike | None, need_ids: bool = False) -> Iterator[list[Tables]]:
    """The snapshots that `refs` stand for. The sweep leaves their files in place until the block ends.

    The snapshot of a format 1 lake has an id only with `need_ids`, or if a reference may be that id.
    """

    def found(catalog: Catalog) -> list[Tables]:
        if need_ids or any(isinstance(ref, str) and ref not in catalog.mixes for ref in refs):
            catalog = with_ids(lake, catalog)
        return [resolve(lake, catalog, ref) for ref in refs]

    with reading_chosen(lake, found) as tables:
        yield tables


@contextmanager
def reading_chosen(lake: LakeFiles, choose: Callable[[Catalog], list[Tables]]) -> Iterator[list[Tables]]:
    """Like `reading`, for the snapshots that `choose` picks from the catalog."""
    with ExitStack() as lease, ExitStack() as everything:
        catalog = everything.enter_context(reading_everything(lake))
        tables = choose(catalog)
        if catalog.format_version == FORMAT_VERSION:  # reading a format 1 lake writes nothing in it
            with suppress(OSError):  # nor can a reader write in another user's lake
                lease.enter_context(
                    lake.leasing(encode_catalog(only_snapshots(catalog, (each.snapshot for each in tables))))
                )
                lease.enter_context(remembering_digests(lake))
                everything.close()
        yield tables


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
