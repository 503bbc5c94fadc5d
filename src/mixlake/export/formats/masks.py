"""The files that lie beside a shard of bare ids in a mix with chats.

`.mask` has a byte for each id, 1 where it has loss. `.ends`, in a format without separators, has a byte for each
document, 1 for a chat that ends in EOS already.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import PurePosixPath

import numpy as np

from mixlake.export.formats.base import Documents, Format, ShardContents, ShardFault, ShardFiles

MASK, ENDS = ".mask", ".ends"


@cache
def with_files_beside(format: Format, suffixes: tuple[str, ...]) -> Format:
    """`format` with these of `MASK` and `ENDS` after each shard's own files."""
    first = len(format.names("train", "0"))

    def names(split: str, number: str) -> list[str]:
        own = format.names(split, number)
        return [*own, *(str(PurePosixPath(own[0]).with_suffix(suffix)) for suffix in suffixes)]

    def write(target: ShardFiles, batches: Iterable[Documents]) -> None:
        def passing() -> Iterator[Documents]:
            for batch in batches:
                for suffix, file in zip(suffixes, files, strict=True):
                    file.write(np.ascontiguousarray(batch.mask if suffix == MASK else batch.ended, np.uint8).data)
                yield batch

        with ExitStack() as stack:
            files = [stack.enter_context(open(path, "wb")) for path in target.paths[first:]]
            format.write(replace(target, paths=target.paths[:first]), passing())

    def read(target: ShardFiles) -> ShardContents:
        with ExitStack() as stack:
            files = {}
            for index, suffix in enumerate(suffixes, first):
                due, noun = (target.tokens, "id") if suffix == MASK else (target.documents, "document")
                if target.paths[index].stat().st_size == due:
                    files[suffix] = index, stack.enter_context(open(target.paths[index], "rb"))
                else:
                    yield ShardFault(f"does not have a byte for each {noun} of its shard", index)
            for found in format.read(replace(target, paths=target.paths[:first])):
                if isinstance(found, Documents) and found.ids is not None and found.lengths is not None:
                    for suffix, (index, file) in files.items():
                        values = np.frombuffer(file.read(len(found.ids if suffix == MASK else found.lengths)), np.uint8)
                        if values.max(initial=0) > 1:
                            yield ShardFault("has a byte that is neither 0 nor 1", index)
                        found = replace(found, mask=values) if suffix == MASK else replace(found, ended=values)
                yield found

    return replace(format, names=names, write=write, read=read) if suffixes else format
