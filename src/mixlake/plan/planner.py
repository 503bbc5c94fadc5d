"""Make the plan from a snapshot's verdicts."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa

from mixlake.attributes.pieces import Pieces
from mixlake.attributes.protocol import Attribute
from mixlake.attributes.token_hash import TokenHash
from mixlake.catalog import schemas
from mixlake.catalog.keys import PLAN_VERSION, masks_digest, table_key
from mixlake.catalog.model import Plan
from mixlake.catalog.recipes import recorded_overrides
from mixlake.catalog.snapshots import Tables
from mixlake.catalog.views import open_views, view_over
from mixlake.errors import EmptyMixError
from mixlake.messages.progress import Progress
from mixlake.messages.quantities import counted
from mixlake.plan.pools import fill_pools
from mixlake.plan.quotas import (
    PhaseQuota,
    PoolSupply,
    entries_of,
    epochs_needed,
    horizons,
    max_epochs_of,
    quota_warnings,
    quotas,
)
from mixlake.plan.stream import make_stream
from mixlake.plan.validation import Divider, split_key
from mixlake.recipe.fields import non_default
from mixlake.recipe.model import Recipe
from mixlake.storage.digests import digest_of
from mixlake.storage.lake_files import Stored
from mixlake.verdicts.masks import apply_masks
from mixlake.workers.database import Connection, run
from mixlake.workers.executors import Workers


def plan_key(tables: Tables) -> str:
    recipe, snapshot = tables.recipe, tables.snapshot
    weights = [(source.weight, source.max_epochs) for source in recipe.sources]
    verdicts = [(each.key, each.rows) for each in snapshot.verdicts]
    mixing = list(map(non_default, (*recipe.pools, *recipe.phases)))
    columns = [(each.name, each.key, each.sources) for each in snapshot.columns if recipe.pools]
    inputs = (
        weights,
        verdicts,
        masks_digest(snapshot.masks),
        mixing,
        columns,
        snapshot.after,
        snapshot.val_from,
        _is_capped(tables),
    )
    return table_key("plan", PLAN_VERSION, non_default(recipe.mix), *inputs)


def _is_capped(tables: Tables) -> bool:
    """Whether `mix.tokens` comes from --merge-budget-tokens, which a mix without weights need not reach."""
    return recorded_overrides(tables.snapshot.recipe).merge_budget_tokens is not None


def plan_attributes() -> list[Attribute]:
    """Those that the planner reads."""
    return [Pieces(), TokenHash()]


def make_plan(tables: Tables, workers: Workers, scratch: Path, progress: Progress) -> tuple[Plan, Mapping[str, str]]:
    """The plan, and the catalog's `mask_subjects` with those of this snapshot's masks."""
    lake, recipe, masks = tables.lake, tables.recipe, tables.snapshot.masks
    mix, masked, subjects, resources = recipe.mix, None, tables.catalog.mask_subjects, workers.resources
    lenders = [side.plan.digest for side, _ in tables.sides[1:]]
    with progress.step("plan"), TemporaryDirectory(dir=scratch) as folder, open_views(tables, resources, scratch) as db:
        if masks:
            masked, subjects = apply_masks(lake, masks, subjects, db, progress)
            db.execute(view_over("internal.masked_files", lake, [masked], schemas.IDENTITIES))
        db.execute("SET TimeZone = 'UTC'")
        run(db, "macros")
        leaked, warnings = Divider(db, tables, Path(folder), workers, progress).divide()
        _refuse_empty(db)
        warnings += fill_pools(db, recipe.pools, list(tables.values))
        pools = _supplies(db, recipe)
        phases = quotas(recipe, pools, _is_capped(tables))
        _create_quotas(db, recipe, pools, phases)
        make_stream(db, mix, phases, Path(folder), resources.working_memory)
        if not db.execute("SELECT coalesce(sum(n_tokens), 0) FROM stream WHERE NOT held_out").fetchall()[0][0]:
            raise EmptyMixError("the mix would be empty: max_epochs admits no whole document", "raise max_epochs")
        names = {
            "sources": [source.name for source in recipe.sources],
            "phases": [phase.name for phase in phases],
            "pools": [pool.name for pool in pools],
        }

        def write(name: str) -> Stored:
            return lake.trust(lake.add(name, lambda path: run(db, name, path=str(path), **names)))

        plan = Plan(
            key=plan_key(tables),
            digest=digest_of(
                tables.tokenizer.sha256, run(db, "plan/digest").fetchall()[0][0], masks_digest(masks), *lenders
            ),
            table=write("plan/shards"),
            mix=write("plan/mix"),
            pools=write("plan/shares"),
            masked=masked,
            leaked=leaked,
            split_key=split_key(tables),
            warnings=(*warnings, *quota_warnings(recipe, pools, phases)),
        )
    return plan, subjects


def _refuse_empty(db: Connection) -> None:
    kept, trainable = db.execute("SELECT sum(kept_tokens), sum(trainable) FROM source_total").fetchall()[0]
    if kept and not trainable:
        raise EmptyMixError(
            "the mix would be empty: every kept document is held out", "raise val_stride under [mix], or set it to 0"
        )
    if not kept:
        most = run(db, "plan/commonest_drop").fetchall()
        causes = [
            f"the commonest reason is {reason}{f' ({detail})' if detail else ''}, for {counted(count, 'row')}"
            for reason, detail, count in most
        ]
        raise EmptyMixError(
            "the mix would be empty: no document is kept",
            *causes,
            'see them all with `mixlake sql "FROM funnel"`, then loosen that rule'
            if most
            else "its sources have no row",
        )


def _supplies(db: Connection, recipe: Recipe) -> list[PoolSupply]:
    limits = max_epochs_of(recipe)
    found: dict[int, list[list[Any]]] = {}
    for entry, *row in run(db, "plan/supply", exact=recipe.dedup.exact, whole_epochs=list(map(int, limits))).fetchall():
        found.setdefault(entry, []).append(row)
    return [
        PoolSupply(entry, settings, limit, *row)
        for entry, (settings, limit) in enumerate(zip(entries_of(recipe), limits, strict=True))
        for row in found.get(entry, [[]])
    ]


def _create_quotas(db: Connection, recipe: Recipe, pools: Sequence[PoolSupply], phases: Sequence[PhaseQuota]) -> None:
    """Make the tables `source`, `pool` and `quota`."""
    sizes = [phase.tokens or 1 for phase in phases]
    # A source is owed a share only where it is a pool.
    wanted = [
        None
        if recipe.pools
        else float(sum(each.shares[rank] * size for each, size in zip(phases, sizes, strict=True)) / sum(sizes))
        for rank in range(len(recipe.sources))
    ]
    tables = {
        "source": {
            "rank": pa.array(range(len(recipe.sources)), pa.int32()),
            "source": [source.name for source in recipe.sources],
            "budget": pa.array([source.tokens for source in recipe.sources], pa.int64()),
            "wanted_share": pa.array(wanted, pa.float64()),
        },
        "pool": {
            "pool": pa.array(range(len(pools)), pa.int32()),
            **{name: [getattr(pool, name) for pool in pools] for name in ("name", "entry", "value", "available")},
            "epochs": epochs_needed(pools, phases),
            "allowance": [float(pool.allowance) for pool in pools],
        },
        "quota": {
            "phase": [number for number in range(len(phases)) for _ in pools],
            "pool": [number for _ in phases for number in range(len(pools))],
            "share": [float(share) for phase in phases for share in phase.shares],
            "horizon": [tokens for phase in phases for tokens in horizons(pools, phase)],
        },
    }
    for name, columns in tables.items():
        db.from_arrow(pa.table(columns)).create(name)
