"""Train a tiny bigram model on mixlake's shards. Run it again, and it resumes where it stopped.

mixlake demo
python export/train_example.py
python export/train_example.py
"""

import argparse
from itertools import islice
from pathlib import Path

import numpy as np

from mixlake import ShardReader

BATCH_SIZE, SEQ_LEN, WIDTH, LEARNING_RATE = 2, 32, 8, 0.5


def new_model(vocab_size: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    embed, unembed = rng.normal(0, 0.1, (2, vocab_size, WIDTH)).astype(np.float32)
    return {"embed": embed, "unembed": unembed, "bias": np.zeros(vocab_size, np.float32)}


def train_step(model: dict[str, np.ndarray], batch: np.ndarray) -> float:
    """One step of gradient descent on the cross-entropy of each next token. Returns the loss."""
    inputs, targets = batch[:, :-1].ravel(), batch[:, 1:].ravel()
    hidden, rows = model["embed"][inputs], np.arange(len(targets))
    logits = hidden @ model["unembed"].T + model["bias"]
    errors = np.exp(logits - logits.max(axis=1, keepdims=True))
    errors /= errors.sum(axis=1, keepdims=True)
    loss = -np.log(errors[rows, targets]).mean()
    errors[rows, targets] -= 1
    np.subtract.at(model["embed"], inputs, LEARNING_RATE / 4 * errors @ model["unembed"])
    model["unembed"] -= LEARNING_RATE / 4 * errors.T @ hidden
    model["bias"] -= LEARNING_RATE * errors.sum(axis=0)
    return float(loss)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shards", nargs="?", default="export/bin", help="a bin or bin32 export (default: %(default)s)")
    parser.add_argument("--steps", type=int, default=20, help="steps before it stops (default: %(default)s)")
    parser.add_argument("--checkpoint", type=Path, default="export/checkpoint.npz", help="default: %(default)s")
    options = parser.parse_args()

    reader = ShardReader(options.shards)
    if options.checkpoint.exists():
        model = dict(np.load(options.checkpoint))
        step, cursor = int(model.pop("step")), tuple(model.pop("cursor").tolist())
        print(f"resuming after step {step}, at cursor {cursor}")
    else:
        model, step, cursor = new_model(reader.vocab_size), 0, (0, 0)

    # Each document is followed by EOS, and the cursor counts those tokens too.
    for batch, after in islice(reader.batches(BATCH_SIZE, SEQ_LEN, cursor), options.steps):
        step, cursor = step + 1, after
        print(f"step {step}: loss {train_step(model, batch):.3f}")

    # The weights and the cursor go into one file, replaced at once, so that they can never disagree.
    options.checkpoint.parent.mkdir(parents=True, exist_ok=True)
    draft = options.checkpoint.with_suffix(".draft.npz")
    np.savez(draft, step=step, cursor=cursor, **model)
    draft.replace(options.checkpoint)
    print(f"stopped after step {step}, at cursor {cursor}")


if __name__ == "__main__":
    main()
