"""Pin the recipe's tokenizer in the lake."""

from functools import partial
from pathlib import Path

from mixlake.catalog.model import Catalog, TokenizerPin
from mixlake.catalog.store import CATALOG, TOKENIZER, Writer, holds_tokenizer
from mixlake.errors import DamageError, UsageError
from mixlake.recipe.model import Recipe
from mixlake.runtime.files import sha256_of
from mixlake.runtime.workers import Workers
from mixlake.sources.tokenizer import fetch_tokenizer, local_tokenizer
from mixlake.text.tokenizer import load_tokenizer


def pin_holds(recipe: Recipe, catalog: Catalog) -> bool:
    """Whether the lake's tokenizer is still the recipe's. A local file that is gone is taken to be as it was."""
    pin, path = catalog.tokenizer, local_tokenizer(recipe.tokenizer, recipe.folder)
    if pin is None or pin.id != tokenizer_name(recipe):
        return False
    if path is None or not path.is_file():
        return bool(catalog.recipe and catalog.recipe.content["tokenizer"] == recipe.tokenizer)
    fetched = fetch_tokenizer(recipe.tokenizer, recipe.folder)
    # A pulled recipe points at the lake's own copy, which has no configs beside it to name an EOS.
    eos_named = fetched.eos_named() or (pin.eos_named if (path.parent / CATALOG).exists() else [])
    return (pin.sha256, pin.eos_named) == (fetched.sha256, eos_named)


def resolve_tokenizer(recipe: Recipe, writer: Writer, refresh: bool, workers: Workers) -> tuple[TokenizerPin, bytes]:
    """The pin for `recipe`, and the tokenizer's bytes."""
    catalog, lake = writer.catalog, writer.lake
    old, path = catalog.tokenizer if pin_holds(recipe, catalog) and not refresh else None, lake / TOKENIZER
    if old and holds_tokenizer(lake, old):
        return old, path.read_bytes()
    fetched = fetch_tokenizer(recipe.tokenizer, recipe.folder, old.commit if old else None)
    if catalog.tokenizer is None and path.exists() and sha256_of(path) != fetched.sha256:
        raise UsageError(
            f"{path} is not the recipe's tokenizer, and a lake keeps its own under that name",
            "move that file, or choose another folder with --lake",
        )
    # The workers must compile it anyway, so they all start now, and the first to finish describes it.
    draft = writer.scratch / TOKENIZER
    draft.write_bytes(fetched.definition)
    task = partial(_describe, draft, fetched.sha256, recipe.tokenizer)
    _, (vocab_size, eos_id) = next(workers.each(task, [fetched.eos_named()] * workers.count, python_bytes=1))
    pin = TokenizerPin(
        id=tokenizer_name(recipe),
        sha256=fetched.sha256,
        vocab_size=vocab_size,
        eos_id=eos_id,
        eos_named=fetched.eos_named(),
        commit=fetched.commit,
    )
    return pin, fetched.definition


def _describe(path: Path, sha256: str, name: str, eos_named: list[str | int]) -> tuple[int, int | None]:
    """The size of the vocabulary, and the EOS id: never a guess, so None if no token of the vocabulary is named."""
    tokenizer = load_tokenizer(path, sha256, name)
    size = tokenizer.vocab_size()
    ids = (tokenizer.token_id(each) if isinstance(each, str) else each for each in eos_named)
    return size, next((found for found in ids if found is not None and 0 <= found < size), None)


def stored_tokenizer(lake: Path, pin: TokenizerPin) -> bytes:
    path = lake / TOKENIZER
    if not holds_tokenizer(lake, pin):
        raise DamageError(f"{path} is damaged or missing", "run `mixlake build`, which fetches it again")
    return path.read_bytes()


def tokenizer_name(recipe: Recipe) -> str:
    """What manifests call it. An absolute path would differ between machines, so only its last step is kept."""
    path = Path(recipe.tokenizer).expanduser()
    return path.name if path.is_absolute() else recipe.tokenizer
