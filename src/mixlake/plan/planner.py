"""Make the plan from a snapshot's verdicts."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from mixlake.attributes.token_hash import TokenHash
from mixlake.catalog import schemas
from mixlake.catalog.keys import masks_digest, table_key
from mixlake.catalog.model import Plan
from mixlake.catalog.snapshots import Tables
from mixlake.catalog.views import open_views, view_over
from mixlake.errors import EmptyMixError
from mixlake.plan.quotas import Supply, quotas
from mixlake.recipe.fields import non_default, table_of
from mixlake.runtime.database import run
from mixlake.runtime.progress import Progress
from mixlake.runtime.quantities import counted
from mixlake.runtime.resources import Resources
from mixlake.storage.files import digest_of
from mixlake.storage.lake_files import Stored
from mixlake.verdicts.masks import apply_masks

_QUOTA = pa.schema(
    [
        ("rank", pa.int32()),
        ("source", pa.string()),
        *((name, pa.int64()) for name in ("budget", "kept_tokens", "trainable", "epochs", "val_allowance")),
        *((name, pa.float64()) for name in ("share", "train_allowance")),
    ]
)


def plan_key(tables: Tables) -> str:
    recipe, snapshot = tables.recipe, tables.snapshot
    weights = [(source.weight, source.max_epochs) for source in recipe.sources]
    verdicts = [(each.key, each.rows) for each in snapshot.verdicts]
    return table_key("plan", 1, non_default(recipe.mix), weights, verdicts, masks_digest(snapshot.masks))


def make_plan(
    tables: Tables, resources: Resources, scratch: Path, progress: Progress
) -> tuple[Plan, Mapping[str, str]]:
    """The plan, and the catalog's `mask_subjects` with those of this snapshot's masks."""
    lake, recipe, masks = tables.lake, tables.recipe, tables.snapshot.masks
    mix, masked, subjects = recipe.mix, None, tables.catalog.mask_subjects
    with progress.step("plan"), open_views(tables, resources, scratch) as db:
        if masks:
            masked, subjects = apply_masks(lake, masks, subjects, db, progress)
            db.execute(view_over("internal.masked_files", lake, [masked], schemas.IDENTITIES))
        older = tables.attribute_files(TokenHash.key, tables.all_parts) if mix.val_stride else []
        db.execute(view_over("older_token_hashes", lake, older, schemas.TOKEN_HASHES))
        run(db, "macros")
        leaked = run(db, "plan/validation", val_stride=mix.val_stride).sql("FROM leaked ORDER BY ALL").to_arrow_table()
        if len(leaked):
            progress.note(f"{counted(len(leaked), 'document')} left out of validation, since a twin trains")
        supplies = {rank: Supply(*rest) for rank, *rest in run(db, "plan/supply", exact=recipe.dedup.exact).fetchall()}
        rows, tokens = quotas(recipe.sources, supplies, mix, progress)
        db.from_arrow(pa.Table.from_pylist(rows, _QUOTA)).create("quota")
        content = run(db, "plan/streams", **table_of(mix) | {"tokens": tokens}).fetchall()[0][0]
        train_tokens, val_documents = run(db, "plan/sizes").fetchall()[0]
        if mix.val_stride and mix.val_tokens and not val_documents:
            progress.warn("the validation split is empty: no document is held out, or val_tokens admits none")
        if not train_tokens:
            raise EmptyMixError("the mix would be empty: max_epochs admits no whole document", "raise max_epochs")

        def write(name: str) -> Stored:
            return lake.trust(lake.add(name, lambda path: run(db, name, path=str(path))))

        plan = Plan(
            key=plan_key(tables),
            digest=digest_of(tables.tokenizer.sha256, content, masks_digest(masks)),
            table=write("plan/shards"),
            mix=write("plan/mix"),
            masked=masked,
            leaked=lake.trust(lake.add("plan/leaked", partial(pq.write_table, leaked))) if len(leaked) else None,
        )
    return plan, subjects
