"""Work out the attributes that stage files lack, on the workers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from mixlake.attributes.protocol import Attribute, chunks, passed_rows
from mixlake.catalog.model import AttributeFiles, Computed, Part, TokenizerPin
from mixlake.runtime.progress import Progress
from mixlake.runtime.workers import Workers
from mixlake.storage.lake_files import DamagedTable, LakeFiles, Stored


def compute_missing(
    lake: LakeFiles,
    known: Mapping[str, AttributeFiles],
    attributes: Sequence[Attribute],
    parts: Mapping[str, Sequence[Part]],
    tokenizer: TokenizerPin,
    workers: Workers,
    progress: Progress,
) -> Iterator[dict[str, AttributeFiles]]:
    """Yield the attributes' files, by key, each time that a stage file has been done. `parts` are by source."""
    files = {each.key: AttributeFiles() for each in attributes}
    done: dict[str, dict[str, Stored | None]] = {key: {} for key in files}
    for key in files.keys() & known.keys():
        with suppress(DamagedTable):
            files[key], done[key] = known[key], known[key].by_part(lake)

    def is_done(key: str, part: Part) -> bool:
        return part.id in done[key] and ((table := done[key][part.id]) is None or lake.is_intact(table))

    keyed = [(each.key, each) for each in attributes]
    tasks = [
        (part, lacking)
        for source, own in parts.items()
        for part in own
        if (lacking := [each for key, each in keyed if each.applies_to(source, part) and not is_done(key, part)])
    ]
    if not tasks:
        return
    size = sum(part.text_bytes for part, _ in tasks)
    with progress.step("scan", size, "B") as meter:
        # The kernels spend little time in the interpreter, so threads serve until there is much text or many cores.
        for (part, made), tables in workers.each(
            partial(_compute_part, lake, tokenizer), tasks, size * workers.count // 256
        ):
            for attribute, table in zip(made, tables, strict=True):
                files[attribute.key] = files[attribute.key].extended(
                    lake, [Computed(part.id, table and lake.trust(table))]
                )
            meter.advance(part.text_bytes)
            yield files


def _compute_part(
    lake: LakeFiles, tokenizer: TokenizerPin, task: tuple[Part, Sequence[Attribute]]
) -> list[Stored | None]:
    """The task: one stage file in, and a file out for each attribute that has a value there."""
    part, attributes = task
    found: list[list[pa.RecordBatch]] = [[] for _ in attributes]
    for rows in passed_rows(lake, part, [name for each in attributes for name in each.columns], tokenizer):
        for chunk in chunks(rows):
            for attribute, batches in zip(attributes, found, strict=True):
                batches.append(attribute.compute(lake, chunk))
    return [
        lake.add(
            "attributes/values", partial(pq.write_table, pa.Table.from_batches(batches), use_dictionary=["source"])
        )
        if any(map(len, batches))
        else None
        for batches in found
    ]
