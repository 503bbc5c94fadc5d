"""A recipe that came from the Hub runs no code, whatever its catalog says and whatever file it was joined to."""

import pytest
from making import tables_of

from mixlake.catalog.model import Catalog
from mixlake.catalog.recipes import current_recipe, recorded_recipe
from mixlake.errors import UsageError
from mixlake.extensions.functions import user_function
from mixlake.hub.portable import portable, with_local_recipes


def test_only_this_machines_recipe_may_run(made, tmp_path):
    (tmp_path / "scorers.py").write_text("def one(texts): return [1] * len(texts)")
    lake = made(attribute=[{"name": "one", "python": "scorers.py:one"}])
    catalog = tables_of(lake.path).catalog
    assert user_function("scorers.py:one", current_recipe(catalog.mixes["default"].recipe, lake.path).origin).load()

    with_folders = with_local_recipes(catalog, tmp_path / "elsewhere", Catalog.new())
    made()
    joined = with_local_recipes(portable(catalog), lake.path, catalog)
    (tmp_path / "recipe.toml").unlink()
    records = [each.recipe for one in (with_folders, joined) for each in (*one.mixes.values(), *one.snapshots.values())]
    for record in records:
        with pytest.raises(UsageError, match="came by pull"):
            user_function("scorers.py:one", recorded_recipe(record, lake.path).origin).load()
