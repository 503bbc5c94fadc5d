"""Check exports with datatrove and PyTorch. It runs in their environment, which cannot hold mixlake's dependencies.

Its argument is a JSON file that describes one case, and it prints what it found as JSON.
"""

import json
import sys
from pathlib import Path

import torch
from datatrove.data import Document
from datatrove.pipeline.tokens import DocumentTokenizer, MegatronDocumentTokenizer
from datatrove.utils.dataset import DatatroveFolderDataset
from torch.utils.data import DataLoader

from mixlake import ShardReader


def datatrove_writes(case, folder):
    """Have datatrove tokenise the same texts into `ds` and `megatron` files of its own."""
    shared = {"tokenizer_name_or_path": case["tokenizer"], "eos_token": case["eos"]}
    for number, texts in enumerate(case["shards"]):
        step = DocumentTokenizer(str(folder / str(number)), shuffle_documents=False, **shared)
        step.run(Document(text, "id") for text in texts)
    step = MegatronDocumentTokenizer(str(folder / "megatron"), **shared)
    step.run(Document(text, "id") for texts in case["shards"] for text in texts)


def datatrove_reads(case):
    dataset = DatatroveFolderDataset(case["ds"], 31, "*.ds", token_size=case["token_size"], return_positions=True)
    return [[dataset[at][key].tolist() for key in ("input_ids", "positions")] for at in range(len(dataset))]


def torch_loads(folder, start_method):
    reader = ShardReader(folder)
    reader[0]  # so that the parent holds a map when the workers start
    options = {"batch_size": None, "num_workers": 2, "multiprocessing_context": start_method}
    documents = [ids.tolist() for ids in DataLoader(reader, **options)]
    batches = [batch for batch, _ in reader.loader(4, 16, num_workers=2, multiprocessing_context=start_method)]
    return {"documents": documents, "inputs": torch.cat(batches)[:, :-1].flatten().tolist()}


if __name__ == "__main__":
    case = json.loads(Path(sys.argv[1]).read_text())
    datatrove_writes(case, Path(case["theirs"]))
    print(json.dumps({"windows": datatrove_reads(case)} | torch_loads(case["bin32"], case["start_method"])))
