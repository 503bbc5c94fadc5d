"""Where in a recipe a key belongs, for the message about one that stands elsewhere."""

from dataclasses import is_dataclass

from mixlake.recipe import model
from mixlake.recipe.fields import keys_of


def homes_of(key: str) -> list[str]:
    """The headings of the tables that take `key`. Each table is a class of the model, of the same name."""
    if key in ("tokenizer", "extends"):
        return ["no heading, at the top of the file"]
    kinds = [each for each in vars(model).values() if isinstance(each, type) and is_dataclass(each)]
    names = [kind.__name__.lower() for kind in kinds if key in keys_of(kind)]
    repeated = {name for name in names if f"{name}s" in model.Recipe.__annotations__}
    return [f"[[{name}]]" if name in repeated else f"[{name}]" for name in names if name != "location"]
