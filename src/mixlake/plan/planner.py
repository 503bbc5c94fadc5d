"""Make the plan from the verdicts, unless the lake already has this one."""

from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from mixlake.catalog import tables
from mixlake.catalog.model import Catalog, Plan
from mixlake.catalog.store import Writer, add_file, is_intact
from mixlake.catalog.views import open_views, view_over
from mixlake.errors import EmptyMixError
from mixlake.plan.quotas import Supply, quotas
from mixlake.recipe.fields import table_of
from mixlake.recipe.model import Recipe
from mixlake.runtime.database import run
from mixlake.runtime.files import digest_of
from mixlake.runtime.progress import Progress
from mixlake.runtime.resources import Resources
from mixlake.verdicts.masks import apply_masks, copy_masks, masks_digest

_QUOTA = pa.schema(
    [
        ("rank", pa.int32()),
        ("source", pa.string()),
        *((name, pa.int64()) for name in ("budget", "kept_tokens", "trainable", "epochs", "val_allowance")),
        *((name, pa.float64()) for name in ("share", "train_allowance")),
    ]
)


def plan_identity(recipe: Recipe, catalog: Catalog) -> str:
    weights = [(source.weight, source.max_epochs) for source in recipe.sources[: len(catalog.verdicts)]]
    masks = masks_digest(catalog.masks) if catalog.exclude_dir else None
    return digest_of([each.identity for each in catalog.verdicts], table_of(recipe.mix), weights, masks)


def make_plan(writer: Writer, recipe: Recipe, resources: Resources, progress: Progress) -> None:
    catalog, lake, mix = writer.catalog, writer.lake, recipe.mix
    sources = recipe.sources[: len(catalog.verdicts)]
    copy_masks(writer, [source.name for source in sources], progress)
    identity, old = plan_identity(recipe, catalog), catalog.plan
    if (
        old
        and old.identity == identity
        and all(is_intact(lake, each) for each in (old.table, old.mix, old.masked) if each)
    ):
        writer.commit(milestone=True)
        return
    assert catalog.tokenizer
    catalog.plan = None
    with progress.step("plan"), open_views(lake, catalog, resources, writer.scratch) as db:
        masked = apply_masks(writer, db, progress)
        if masked:
            db.execute(view_over("internal.masked_files", lake, [masked], tables.MASKED))
        supplies = {rank: Supply(*rest) for rank, *rest in run(db, "plan/supply", val_stride=mix.val_stride).fetchall()}
        rows, tokens = quotas(sources, supplies, mix, progress)
        db.from_arrow(pa.Table.from_pylist(rows, _QUOTA)).create("quota")
        content = run(db, "plan/streams", **table_of(mix) | {"tokens": tokens}).fetchall()[0][0]
        train_tokens, val_documents = run(db, "plan/sizes").fetchall()[0]
        if mix.val_stride and mix.val_tokens and not val_documents:
            progress.warn("the validation split is empty: no document is held out, or val_tokens admits none")
        if not train_tokens:
            raise EmptyMixError("the mix would be empty: max_epochs admits no whole document", "raise max_epochs")

        def copy(name: str) -> Callable[[Path], object]:
            return lambda path: run(db, name, path=str(path))

        catalog.plan = Plan(
            identity=identity,
            digest=digest_of(catalog.tokenizer.sha256, content, masks_digest(catalog.masks)),
            table=add_file(lake, "plan/shards", copy("plan/shards")),
            mix=add_file(lake, "plan/mix", copy("plan/mix")),
            masked=masked,
        )
    writer.commit(milestone=True)
