"""One rank of a training run, in an environment with PyTorch: EXPORT FOLDER START_METHOD, with RANK and WORLD_SIZE set.

It writes the batches and cursors that it was given to FOLDER, as JSON.
"""

import json
import os
import sys
from itertools import islice
from pathlib import Path

import torch

from mixlake import ShardReader


def listed(steps):
    return [(batch.tolist(), cursor) for batch, cursor in steps]


if __name__ == "__main__":
    export, folder, start_method = sys.argv[1:]
    reader, workers = ShardReader(export), {"num_workers": 2, "multiprocessing_context": start_method}
    found = {"by the environment": listed(reader.loader(2, 16))}
    rank, world_size = int(os.environ.pop("RANK")), int(os.environ.pop("WORLD_SIZE"))
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=world_size)
    first = listed(islice(reader.loader(2, 16, **workers), 7))  # stops while the workers have read ahead
    found["resumed"] = first + listed(reader.loader(2, 16, first[-1][1], **workers))
    found["by hand"] = listed(reader.loader(2, 16, rank=rank, world_size=world_size))
    Path(folder, f"{rank}.json").write_text(json.dumps(found))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
