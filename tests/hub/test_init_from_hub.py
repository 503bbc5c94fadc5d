import pytest
from making import rows
from remote_data import card, parquet, records
from running import mixlake

from mixlake import Lake
from mixlake.recipe.model import DEFAULT_TOKENIZER


@pytest.mark.slow
def test_init_takes_a_hub_id_and_its_config(hub, tmp_path, tokenizer_path):
    configs = [{"config_name": name, "data_files": f"{name}/*.parquet"} for name in ("en", "de")]
    files = {"en/a.parquet": parquet(records(30)), "de/a.parquet": parquet(records(20, 1))}
    hub.commit("me/web", files | {"README.md": card(*configs)})
    assert "de" in mixlake("init", "me/web", cwd=tmp_path, code=2).stderr
    assert 'text in "text"' in mixlake("init", "me/web:de", cwd=tmp_path).stderr
    recipe = tmp_path / "lake/recipe.toml"
    recipe.write_text(recipe.read_text().replace(DEFAULT_TOKENIZER, str(tokenizer_path)))
    mixlake("build", cwd=tmp_path)
    assert rows(Lake(tmp_path / "lake"), "SELECT source, count(*) FROM documents GROUP BY 1") == [("web__de", 20)]
