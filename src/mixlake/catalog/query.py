"""Run a user's query on the views."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa

from mixlake.catalog.store import reading
from mixlake.catalog.views import VIEWS, open_views
from mixlake.errors import UsageError
from mixlake.runtime.resources import Resources

_BATCH_ROWS = 2048


@contextmanager
def query_batches(lake: Path, query: str, resources: Resources) -> Iterator[pa.RecordBatchReader]:
    """The result as a stream. Of several statements, the last one's."""
    try:
        with reading(lake) as catalog, open_views(lake, catalog, resources) as connection:
            connection.execute("SET python_enable_replacements = false")
            result = connection.sql(query)
            if result is None:
                yield pa.RecordBatchReader.from_batches(pa.schema([]), [])
            else:
                reader = result.to_arrow_reader(_BATCH_ROWS)
                yield pa.RecordBatchReader.from_batches(reader.schema, _batches(reader))
    except duckdb.Error as error:
        views = f"the views are: {', '.join(VIEWS)}" if isinstance(error, duckdb.CatalogException) else ""
        raise UsageError(*str(error).splitlines(), views) from None


def _batches(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    try:
        yield from reader
    except (OSError, pa.ArrowException) as error:  # how an error in mid-stream arrives
        raise duckdb.Error(str(error)) from None
