"""Whether an exclusion's `where` is true of a document, or fails on it."""

import re
from dataclasses import dataclass

import pyarrow as pa

from mixlake.attributes.protocol import Chunk
from mixlake.catalog import schemas
from mixlake.catalog.keys import table_key
from mixlake.catalog.model import Part
from mixlake.errors import UsageError, first_line
from mixlake.sources.expressions import columns_in, sandbox
from mixlake.storage.lake_files import LakeFiles


@dataclass(frozen=True)
class Caught:
    exclude: str
    where: str

    @property
    def key(self) -> str:
        return table_key("caught", 1, {"where": self.where}, self.exclude)

    @property
    def columns(self) -> list[str]:
        return [name for name in schemas.stage_schema().names if re.search(rf"\b{name}\b", self.where, re.IGNORECASE)]

    def applies_to(self, source: str, part: Part) -> bool:
        return True

    def compute(self, lake: LakeFiles, chunk: Chunk) -> pa.RecordBatch:
        import duckdb  # the workers of most builds never need it

        columns_in(self.where, "where")
        connection = sandbox()
        connection.register("stage", chunk.rows)
        try:
            caught = connection.sql(
                f"WITH tested AS (SELECT source, ordinal, TRY(({self.where}\n) IS true) AS caught FROM stage) "
                "SELECT source, ordinal, caught IS NULL AS failed FROM tested WHERE caught IS NOT false"
            ).to_arrow_table()
        except duckdb.Error as error:
            names = ", ".join(schemas.stage_schema().names[:-2])
            raise UsageError(
                f"where cannot be evaluated: {first_line(error)}", self.where, f"columns: {names}"
            ) from None
        finally:
            connection.unregister("stage")
        columns = [*(column.combine_chunks() for column in caught.columns), [self.exclude] * len(caught)]
        return pa.record_batch(columns, schemas.CAUGHT)
