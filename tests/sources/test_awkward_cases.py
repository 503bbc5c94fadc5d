"""The optional collection of files as people really save them, each with its recipe and its expected result."""

import json
import tomllib

import pytest
from making import rows
from running import SHARED

from mixlake import Lake, MixlakeError, Recipe

CASES = sorted(path.parent for path in SHARED.glob("inputs/*/expected.json"))

# Kinds of input that mixlake does not read yet. A case that starts to pass fails here until it is taken off the list.
UNSUPPORTED = {
    *("archive-tar", "archive-zip", "bench-csv-no-header", "bench-nested-lists", "csv-backslash-quotes"),
    *("datasets-cache-files", "delta-table", "init-csv-no-header", "init-id-as-text", "init-nested-text"),
    *("json-string-array", "json-wrapped-records", "text-many-documents"),
}


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, marks=pytest.mark.xfail(case.name in UNSUPPORTED, reason="unsupported", strict=True))
        for case in CASES
    ],
    ids=lambda case: case.name,
)
def test_case_gives_its_expected_result(case, tmp_path, tokenizer_path):
    expected = json.loads((case / "expected.json").read_text())
    content = {"tokenizer": str(tokenizer_path)} | tomllib.loads((case / "recipe.toml").read_text())
    lake, recipe = Lake(tmp_path / "lake"), Recipe.from_dict(content, case)
    if expected["exit"]:
        with pytest.raises(MixlakeError) as caught:
            lake.build(recipe, out=tmp_path / "out")
        assert caught.value.exit_code == expected["exit"]
        assert all(word in str(caught.value) for word in expected["mentions"]), caught.value
        return
    lake.build(recipe, out=tmp_path / "out")
    documents = rows(lake, "SELECT reason, text FROM documents ORDER BY source, ordinal")
    reasons = [reason for reason, _ in documents if reason]
    assert [text for reason, text in documents if not reason] == expected["kept"]
    assert {reason: reasons.count(reason) for reason in reasons} == expected["dropped"]
