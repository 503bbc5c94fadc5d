"""Pin the recipe's tokenizer in the lake."""

from pathlib import Path

from mixlake.catalog.model import Catalog, TokenizerPin
from mixlake.catalog.store import CATALOG, TOKENIZER
from mixlake.errors import DamageError, UsageError
from mixlake.recipe.model import Recipe
from mixlake.runtime.files import sha256_of
from mixlake.sources.tokenizer import fetch_tokenizer, local_tokenizer
from mixlake.text.tokenizer import Tokenizer


def pin_holds(recipe: Recipe, catalog: Catalog) -> bool:
    """Whether the lake's tokenizer is still the recipe's. A local file that is gone is taken to be as it was."""
    pin, path = catalog.tokenizer, local_tokenizer(recipe.tokenizer, recipe.folder)
    if pin is None or pin.id != tokenizer_name(recipe):
        return False
    if path is None or not path.is_file():
        return bool(catalog.recipe and catalog.recipe.content["tokenizer"] == recipe.tokenizer)
    fetched = fetch_tokenizer(recipe.tokenizer, recipe.folder)
    is_lakes_copy = (path.parent / CATALOG).exists()  # where a pulled recipe points; it has no configs beside it
    return pin.sha256 == fetched.sha256 and (is_lakes_copy or pin.eos_named == fetched.eos_named())


def resolve_tokenizer(recipe: Recipe, lake: Path, catalog: Catalog, refresh: bool) -> tuple[TokenizerPin, bytes]:
    """The pin for `recipe`, and the tokenizer's bytes."""
    old, path = catalog.tokenizer if pin_holds(recipe, catalog) and not refresh else None, lake / TOKENIZER
    if old and path.is_file() and sha256_of(path) == old.sha256:
        return old, path.read_bytes()
    fetched = fetch_tokenizer(recipe.tokenizer, recipe.folder, old.commit if old else None)
    if catalog.tokenizer is None and path.exists() and sha256_of(path) != fetched.sha256:
        raise UsageError(
            f"{path} is not the recipe's tokenizer, and a lake keeps its own under that name",
            "move that file, or choose another folder with --lake",
        )
    tokenizer = Tokenizer(fetched.definition, recipe.tokenizer)
    pin = TokenizerPin(
        id=tokenizer_name(recipe),
        sha256=fetched.sha256,
        vocab_size=tokenizer.vocab_size(),
        eos_id=fetched.eos_id(tokenizer),
        eos_named=fetched.eos_named(),
        commit=fetched.commit,
    )
    return pin, fetched.definition


def stored_tokenizer(lake: Path, pin: TokenizerPin) -> bytes:
    path = lake / TOKENIZER
    if not path.is_file() or sha256_of(path) != pin.sha256:
        raise DamageError(f"{path} is damaged or missing", "run `mixlake build`, which fetches it again")
    return path.read_bytes()


def tokenizer_name(recipe: Recipe) -> str:
    """What manifests call it. An absolute path would differ between machines, so only its last step is kept."""
    path = Path(recipe.tokenizer).expanduser()
    return path.name if path.is_absolute() else recipe.tokenizer
