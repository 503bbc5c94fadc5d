"""A tokenizer or a model that is not what its name says is refused as what it is."""

import pytest
from input_files import source_of, write

from mixlake.errors import SourceError
from mixlake.extensions.models import model_file
from mixlake.extensions.tokenizers import fetch_tokenizer

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def test_git_lfs_pointers(tmp_path):
    write(tmp_path, {"m/tokenizer.json": POINTER, "m.bin": POINTER})
    with pytest.raises(SourceError, match=r"tokenizer\.json is a Git LFS pointer"):
        fetch_tokenizer("m", tmp_path)
    with pytest.raises(SourceError, match=r"m\.bin is a Git LFS pointer"):
        model_file("m.bin", source_of(tmp_path, ".").recipe_origin)


@pytest.mark.parametrize("name", ["models/m", "./models/m", "models/m/tokenizer.json"])
def test_a_models_folder_with_another_kind_of_tokenizer(tmp_path, name):
    write(tmp_path, {"models/m/vocab.json": "{}", "models/m/merges.txt": ""})
    with pytest.raises(SourceError, match=r"has no tokenizer\.json, only vocab\.json, merges\.txt"):
        fetch_tokenizer(name, tmp_path)
