"""fastText models, whole and damaged."""

import random

import fasttext
import pytest

from mixlake import SourceError, UsageError
from mixlake.text.fasttext import labels, probabilities


@pytest.mark.parametrize("quantised", [None, {}, {"qout": True}, {"qout": True, "qnorm": True}])
def test_a_whole_model_is_run_and_a_cut_one_refused(tmp_path, quantised):
    (tmp_path / "train.txt").write_text("".join(f"__label__{number} word{number}\n" for number in range(300)))
    model = fasttext.train_supervised(str(tmp_path / "train.txt"), dim=4, epoch=20, lr=1, thread=1, verbose=0)
    if quantised is not None:
        model.quantize(**quantised)
    model.save_model(str(path := tmp_path / "model.bin"))
    expected = dict(zip(*model.predict("word7 word8", k=-1), strict=True))["__label__7"]
    assert probabilities(["word7\nword8"], path, "__label__7").tolist() == [pytest.approx(expected)]
    assert probabilities(["</s> word7\t</s>\nword8"], path, "7").tolist() == [pytest.approx(expected)]
    with pytest.raises(UsageError, match='did you mean "__label__17"'):
        probabilities([], path, "_label__17")

    whole = path.read_bytes()
    for size in (0, 100, len(whole) - 4, *random.Random(0).sample(range(len(whole)), 20)):
        (cut := tmp_path / f"{size}.bin").write_bytes(whole[:size])
        with pytest.raises(SourceError, match="cut short"):
            labels(cut)
