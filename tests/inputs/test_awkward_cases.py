"""The optional collection of files as people really save them, each with its recipe and its expected result."""

import json
import tomllib

import pytest
from making import rows
from running import SHARED

from mixlake import Lake, MixlakeError, Recipe

CASES = sorted(path.parent for path in SHARED.glob("inputs/*/expected.json"))


def built(case, lake, real_tokenizer):
    """Each row's reason and text. A case without a recipe gets the one that `init` drafts."""
    path = case / "recipe.toml" if (case / "recipe.toml").exists() else lake.init(case / "data")
    content = tomllib.loads(path.read_text())
    tokenizer = {"tokenizer": str(real_tokenizer)}
    content = tokenizer | content if path.parent == case else content | tokenizer
    lake.build(Recipe.from_dict(content, path.parent), out=lake.path.parent / "out")
    return rows(lake, "SELECT reason, text FROM documents ORDER BY source, ordinal")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
@pytest.mark.slow
def test_case_gives_its_expected_result(case, tmp_path, real_tokenizer):
    expected = json.loads((case / "expected.json").read_text())
    try:
        documents = built(case, Lake(tmp_path / "lake"), real_tokenizer)
    except MixlakeError as error:
        words = expected["mentions"] if expected["exit"] else expected["or_refused_with"]
        assert error.exit_code in ([expected["exit"]] if expected["exit"] else [2, 3])
        assert all(word in str(error) for word in words), error
        return
    reasons = [reason for reason, _ in documents if reason]
    assert not expected["exit"]
    assert [text for reason, text in documents if not reason] == expected["kept"]
    assert {reason: reasons.count(reason) for reason in reasons} == expected["dropped"]
