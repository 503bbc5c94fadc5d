"""Pin the recipe's tokenizer in the lake."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from mixlake.catalog.model import SnapshotRecord, TokenizerPin
from mixlake.errors import SourceError
from mixlake.extensions.tokenizers import FetchedTokenizer, fetch_tokenizer
from mixlake.messages.progress import Progress
from mixlake.recipe.model import Recipe
from mixlake.recipe.paths import local_tokenizer
from mixlake.recipe.portable import tokenizer_name
from mixlake.storage.lake_files import LakeFiles
from mixlake.text.tokenizer import Tokenizer, load_tokenizer
from mixlake.workers.executors import Workers


def pin_is_current(pin: TokenizerPin, recipe: Recipe, recorded_name: str) -> bool:
    """Whether a pin made for `recorded_name` is the recipe's tokenizer. A file that is gone counts as unchanged."""
    path = local_tokenizer(recipe.tokenizer, recipe.folder)
    if pin.id != tokenizer_name(recipe.tokenizer):
        return False
    if path is None or not path.is_file():
        return recorded_name == recipe.tokenizer
    fetched = fetch_tokenizer(recipe.tokenizer, recipe.folder)
    return (pin.sha256, pin.eos_named) == (fetched.sha256, tuple(fetched.eos_named()))


def pinned_tokenizer(
    recipe: Recipe, own: Sequence[SnapshotRecord], others: Sequence[SnapshotRecord]
) -> TokenizerPin | None:
    """The pin that the mix's `own` snapshots, or else other mixes', have for the recipe's tokenizer."""
    path = local_tokenizer(recipe.tokenizer, recipe.folder)
    # In another mix's recipe, the name of a file that is gone may have meant another file.
    snapshots = (*own, *others) if path is None or path.is_file() else own
    pins = dict.fromkeys((each.tokenizer, each.recipe.content["tokenizer"]) for each in snapshots if each.tokenizer)
    return next((pin for pin, name in pins if pin_is_current(pin, recipe, name)), None)


def resolve_tokenizer(
    lake: LakeFiles, recipe: Recipe, old: TokenizerPin | None, workers: Workers, progress: Progress
) -> TokenizerPin:
    """The pin for `recipe`, whose file is in the lake. `old` is an earlier pin that still holds."""
    is_usable = old and lake.is_intact(old.file)
    # The Hub is asked again about a tokenizer that seems to have no EOS, in case it failed to send the configs.
    if old and is_usable and (old.eos_id is not None or not old.commit or recipe.origin.is_pulled):
        return old
    try:
        fetched = fetch_tokenizer(recipe.tokenizer, recipe.folder, old.commit if old else None)
        eos_named = fetched.eos_named()
    except SourceError:
        if old and is_usable:
            return old
        raise
    file = lake.add_bytes("tokenizers/tokenizer", fetched.definition, ".json")
    # The workers must compile it anyway, so they all start now, and the first to finish describes it.
    task = partial(_describe, lake.local(file), file.sha256, recipe.tokenizer)
    _, (vocab_size, ids) = next(workers.each(task, [eos_candidates(fetched)] * workers.count, python_bytes=1))
    return TokenizerPin(
        id=tokenizer_name(recipe.tokenizer),
        file=file,
        vocab_size=vocab_size,
        eos_id=chosen_eos(fetched, ids, progress),
        eos_named=tuple(eos_named),
        commit=fetched.commit,
    )


def _describe(path: Path, sha256: str, name: str, tokens: list[str | int]) -> tuple[int, dict[str | int, int]]:
    """The size of the vocabulary, and the ids of those `tokens` that it has."""
    tokenizer = load_tokenizer(path, sha256, name)
    size = tokenizer.vocab_size()
    return size, known_ids(tokenizer, size, tokens)


def eos_candidates(fetched: FetchedTokenizer) -> list[str | int]:
    return [token for named in fetched.eos_by_config().values() for token in named]


def known_ids(tokenizer: Tokenizer, size: int, tokens: list[str | int]) -> dict[str | int, int]:
    ids = {each: tokenizer.token_id(each) if isinstance(each, str) else each for each in tokens}
    return {each: id for each, id in ids.items() if id is not None and 0 <= id < size}


def chosen_eos(fetched: FetchedTokenizer, ids: dict[str | int, int], progress: Progress) -> int | None:
    """`ids` are those of its `eos_candidates`."""
    eos_id = next((ids[each] for each in fetched.eos_named() if each in ids), None)
    _warn_of_other_eos(fetched, ids, eos_id, progress)
    return eos_id


def _warn_of_other_eos(
    fetched: FetchedTokenizer, ids: dict[str | int, int], eos_id: int | None, progress: Progress
) -> None:
    """A chat model's configs name the end of a turn in one place, and the end of a text in another."""
    named = [(config, each) for config, tokens in fetched.eos_by_config().items() for each in tokens if each in ids]
    if eos_id is None or len({ids[each] for _, each in named}) < 2:
        return
    said = [
        (ids[each], f'"{each}" (id {ids[each]}) in {config}' if isinstance(each, str) else f"id {each} in {config}")
        for config, each in named
    ]
    taken, others = next(text for id, text in said if id == eos_id), [text for id, text in said if id != eos_id]
    progress.warn(
        f"the tokenizer's configs disagree on EOS: took {taken}, not {' or '.join(others)}; --eos chooses another"
    )
