"""Pin the recipe's tokenizer in the lake."""

from pathlib import Path

from mixlake.catalog.model import TokenizerPin
from mixlake.catalog.store import TOKENIZER
from mixlake.recipe.model import Recipe
from mixlake.runtime.files import sha256_of
from mixlake.sources.tokenizer import fetch_tokenizer, local_tokenizer
from mixlake.text.tokenizer import Tokenizer


def resolve_tokenizer(
    recipe: Recipe, lake: Path, pin: TokenizerPin | None, refresh: bool
) -> tuple[TokenizerPin, bytes | None]:
    """The pin for `recipe`, and the bytes to store with it unless the lake has them already."""
    path = local_tokenizer(recipe.tokenizer, recipe.folder)
    name = tokenizer_name(recipe)
    pin = pin if pin and pin.id == name and not refresh else None
    stored = pin and (lake / TOKENIZER).exists() and sha256_of(lake / TOKENIZER) == pin.sha256
    if pin and stored and (path is None or not path.exists()):
        return pin, None
    fetched = fetch_tokenizer(recipe.tokenizer, recipe.folder, pin.commit if pin else None)
    if pin and stored and pin.sha256 == fetched.sha256 and pin.eos_id is not None:
        return pin, None
    tokenizer = Tokenizer(fetched.definition, recipe.tokenizer)
    pin = TokenizerPin(
        id=name,
        sha256=fetched.sha256,
        vocab_size=tokenizer.vocab_size(),
        eos_id=fetched.eos_id(tokenizer),
        commit=fetched.commit,
    )
    return pin, fetched.definition


def tokenizer_name(recipe: Recipe) -> str:
    """What manifests call it. An absolute path would differ between machines, so only its last step is kept."""
    path = Path(recipe.tokenizer).expanduser()
    return path.name if path.is_absolute() else recipe.tokenizer
