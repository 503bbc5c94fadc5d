import shutil

import pytest
from making import documents, open_lake, write_jsonl, write_recipe, write_tokenizer


@pytest.fixture(scope="session")
def _project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project") / "built"
    for seed, name in enumerate(("web", "books", "forums")):
        write_jsonl(folder / f"{name}.jsonl", [row | {"id": f"{name}{n}"} for n, row in enumerate(documents(60, seed))])
    write_tokenizer(folder)
    sources = {name: {"path": f"{name}.jsonl", "weight": 1} for name in ("web", "books", "forums")}
    recipe = write_recipe(folder, sources, tokenizer="tokenizer.json", mix={"shard_tokens": 2000, "val_stride": 10})
    open_lake(folder).build(recipe, out=folder / "export/bin")
    return folder.rename(folder.with_name("moved"))  # so that no copy of the lake finds this export


@pytest.fixture
def lake(_project, tmp_path, monkeypatch):
    """A lake with the mix "default" of `recipe.toml`, exported to `export/bin`. All that is in the working folder."""
    monkeypatch.chdir(shutil.copytree(_project, tmp_path / "project", symlinks=True))
    return open_lake(tmp_path / "project")
