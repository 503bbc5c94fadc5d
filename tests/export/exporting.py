"""The lake that the export tests share, and ways to export it.

Run as a script, it exports with little memory and is killed part of the way: LAKE FORMAT OUT MOMENT.
"""

import os
import signal
import sys
import time
from contextlib import contextmanager
from itertools import count
from unittest import mock

from mixlake import Lake
from mixlake.catalog.views import open_views
from mixlake.export import exporter
from mixlake.workers.resources import Resources

EOS = 0  # <|endoftext|> in the default tokenizer
MIX = {"shard_tokens": 6_000, "val_stride": 6, "val_shard_tokens": 2_500}


def planned(lake, split="train", columns="tokens"):
    """The plan's documents in order, as the lake's views give them."""
    query = f"""SELECT {columns} FROM plan JOIN kept USING (source, ordinal)
                WHERE split = '{split}' ORDER BY shard, position"""
    found = [tuple(row.values()) for row in lake.sql(query).to_pylist()]
    return found if "," in columns else [value for (value,) in found]


@contextmanager
def cramped(path, room=40_000, workers=1, progress=None):
    """The lake, with so few bytes for tokens that a test's mix is larger than memory. DuckDB keeps its own."""

    class Little(Resources):
        working_memory = room

    def roomy_views(tables, _, **options):
        return open_views(tables, Resources.resolve(workers), **options)

    lake = Lake(path, progress=progress)
    lake._resources = Little(workers, 10**10)
    with mock.patch.object(exporter, "open_views", roomy_views):
        yield lake


def _export_until_killed(path, format, out, moment):
    """`moment` is the number of the rename before which to die, or "writing" for when some shards are recorded."""
    renames, shards, replace = count(1), count(1), os.replace

    def replace_or_die(*paths):
        if str(next(renames)) == moment:
            os.kill(os.getpid(), signal.SIGKILL)
        replace(*paths)

    def watch(event):
        if moment == "writing" and event.text == "write shards" and event.done:
            if next(shards) > 1:
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(1.1)  # finished shards are recorded once a second

    os.replace = replace_or_die
    with cramped(path, progress=watch) as lake:
        lake.export(format, out, overwrite=True)


if __name__ == "__main__":
    from mixlake.workers.startup import import_arrow_alone

    import_arrow_alone()
    _export_until_killed(*sys.argv[1:])
