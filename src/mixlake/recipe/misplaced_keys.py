"""Where in a recipe a key belongs, for the message about one that stands elsewhere."""

from mixlake.recipe.attributes import KINDS, Filter
from mixlake.recipe.clean import Clean
from mixlake.recipe.fields import keys_of
from mixlake.recipe.mixing import Mix, Phase, Pool
from mixlake.recipe.model import Benchmark, Contamination, Dedup, Exclude, Source

_KEYS = {
    "no heading, at the top of the file": ["tokenizer", "extends"],
    **{f"[{kind.__name__.lower()}]": keys_of(kind) for kind in (Clean, Dedup, Contamination, Mix)},
    **{f"[[{kind.__name__.lower()}]]": keys_of(kind) for kind in (Source, Benchmark, Exclude, Filter, Pool, Phase)},
    "[[attribute]]": [key for kind in KINDS.values() for key in keys_of(kind)],
}


def headings_for(key: str, where: str) -> list[str]:
    """The headings of the tables that take `key`; none if `where` is one of those tables already."""
    headings = [heading for heading, keys in _KEYS.items() if key in keys]
    return [] if where.startswith(tuple(headings)) else headings
