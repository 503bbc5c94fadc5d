"""`python`: a user's function."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from mixlake.attributes.protocol import Attribute, Chunk, RowsFailed
from mixlake.attributes.python_values import array_of
from mixlake.catalog.keys import table_key
from mixlake.catalog.kinds import KindsDiffer
from mixlake.extensions.functions import FunctionFailed, UserFunction
from mixlake.storage.lake_files import LakeFiles

KINDS_ALLOWED = "a value is a number, a text, true or false, None, or a list or dict of those, of one type in every row"


@dataclass(frozen=True)
class PythonFunction(Attribute):
    code: UserFunction
    arguments: tuple[str, ...]
    version: object

    is_python_bound = is_costly = True

    @cached_property
    def key(self) -> str:
        settings = {"columns": self.arguments, "version": self.version}
        # Two lambdas have one name, so a function that has no file is told apart by its attribute's.
        return table_key(
            "python", 1, settings, self.code.digest, self.input_keys, self.code.spec[0] == "<" and self.name
        )

    @property
    def columns(self) -> list[str]:
        return [name for name in self.arguments if all(name != each.name for each in self.inputs)]

    @property
    def function(self) -> UserFunction:
        return self.code

    def check(self) -> None:
        self.code.check()

    def compute(self, lake: LakeFiles, chunk: Chunk) -> pa.RecordBatch:
        try:
            values = self.code.call([chunk.rows[name].to_pylist() for name in self.arguments], chunk.row_range)
            return chunk.with_values(array_of(values))
        except FunctionFailed as error:
            raise RowsFailed(f"{self.title}: {error.args[0]}", *error.args[1:]) from None
        except KindsDiffer as error:
            raise RowsFailed(
                f"{self.title}: the type of what {self.code.spec} returns changes {error}, on {chunk.row_range}"
                if str(error).startswith("from")
                else f"{self.title}: {self.code.spec} returned {str(error).removeprefix('to ')}, on {chunk.row_range}",
                KINDS_ALLOWED,
            ) from None
